"""Describes the public API of `lockstep_torch`, and finds what a description has lost.

The public API is the package's `__all__`, the same names in the submodules that define them, and
the submodules' `Literal` aliases. Run this file to print the installed package's description.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

Entry = dict[str, Any]

PROTOCOLS = {"__init__", "__enter__", "__exit__", "__reduce__", "__setstate__"}
POSITIONAL = {"positional_only", "positional_or_keyword"}


def choices_of(annotation: object) -> list[str]:
    """The strings that a `Literal`, or a union with one, allows."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for each in get_args(annotation) for choice in choices_of(each)]


def describe_parameter(parameter: inspect.Parameter) -> Entry:
    entry: Entry = {"name": parameter.name, "kind": parameter.kind.name.lower()}
    if parameter.default is not parameter.empty:
        entry["default"] = parameter.default
    if choices := choices_of(parameter.annotation):
        entry["choices"] = choices
    return entry


def describe_value(value: object) -> Entry:
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        return {"kind": "function", "parameters": [describe_parameter(x) for x in parameters]}
    if get_origin(value) is Literal:
        return {"kind": "literal", "choices": choices_of(value)}
    return {"kind": "function" if callable(value) else "attribute"}


def describe_class(name: str, cls: type) -> Iterator[tuple[str, Entry]]:
    bases = [base.__name__ for base in cls.__mro__[1:] if base not in (object, BaseException)]
    entry: Entry = {"kind": "class", "bases": [x for x in bases if x[0] != "_" and x != "Generic"]}
    if issubclass(cls, tuple):
        entry["tuple_fields"] = list(vars(cls)["_fields"])
    if dataclasses.is_dataclass(cls):
        entry["frozen"] = vars(cls)["__dataclass_params__"].frozen
    yield name, entry

    members: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("lockstep_torch"):
            members |= dict.fromkeys(inspect.get_annotations(base))
            if not base.__module__.endswith("._native"):  # Attributes that methods assign.
                source = inspect.getsource(base)
                members |= dict.fromkeys(re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", source))
            members |= {member: getattr(base, member) for member in vars(base)}
    for member, value in sorted(members.items()):
        if not member.startswith("_") or member in PROTOCOLS:
            yield f"{name}.{member}", describe_value(value)


def describe(package: ModuleType) -> dict[str, Entry]:
    """An entry for each dotted name, relative to the package."""
    api: dict[str, Entry] = {}
    for name in package.__all__:
        value = getattr(package, name)
        is_class = isinstance(value, type)
        api.update(describe_class(name, value) if is_class else {name: describe_value(value)})
    for found in pkgutil.iter_modules(package.__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        api[found.name] = {"kind": "module"}
        for name, value in sorted(vars(module).items()):
            if name in package.__all__ and value is getattr(package, name):
                defined_here = getattr(value, "__module__", None) == module.__name__
                api[f"{found.name}.{name}"] = {"kind": "export", "defined_here": defined_here}
            elif get_origin(value) is Literal:
                defined_here = f"\n{name} = " in inspect.getsource(module)
                api[f"{found.name}.{name}"] = describe_value(value) | {"defined_here": defined_here}
    return api


def lost(what: str, old: Entry, new: Entry) -> Iterator[str]:
    return (f"lost {x!r} from its {what}" for x in old.get(what, []) if x not in new.get(what, []))


def parameter_breaks(old: list[Entry], new: list[Entry]) -> Iterator[str]:
    old_names, new_names = [x["name"] for x in old], [x["name"] for x in new]
    for position, was in enumerate(old):
        name = was["name"]
        if name not in new_names:
            yield f"lost the parameter {name}"
            continue
        now = new[new_names.index(name)]
        if now["kind"] not in (was["kind"], "positional_or_keyword"):
            yield f"made {name} {now['kind']}"
        if was["kind"] in POSITIONAL and new_names.index(name) != position:
            yield f"moved the parameter {name}"
        if "default" in was and now.get("default", ...) != was["default"]:
            yield f"changed the default of {name}"
        yield from (f"parameter {name} {each}" for each in lost("choices", was, now))
    for now in new:
        is_optional = "default" in now or now["kind"].startswith("var_")
        if now["name"] not in old_names and not is_optional:
            yield f"gained the required parameter {now['name']}"


def breaks(old: dict[str, Entry], new: dict[str, Entry]) -> list[str]:
    """What a program that was written for `old` could not do with `new`."""
    found = []
    for name, was in old.items():
        now = new.get(name)
        if now is None:
            found.append(f"{name} is gone")
            continue
        problems = [
            *(
                f"changed its {key}"
                for key in ("kind", "tuple_fields", "frozen")
                if was.get(key) != now.get(key)
            ),
            *lost("bases", was, now),
            *lost("choices", was, now),
        ]
        if "parameters" in was:
            problems += parameter_breaks(was["parameters"], now.get("parameters", []))
        found += [f"{name} {problem}" for problem in problems]
    return found


if __name__ == "__main__":
    api = describe(importlib.import_module("lockstep_torch"))
    # What a submodule merely imports is not pinned there.
    pinned = {name: entry for name, entry in api.items() if entry.pop("defined_here", True)}
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in pinned.items())
    print("{", ",\n".join(lines), "}", sep="\n")
