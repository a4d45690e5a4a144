"""The pages of the C++ calls, one for each layer."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from .headers import Name
from .markdown import NOTICE, anchor, one_line, page, table

TITLES = {
    "core": "Scalars, dtypes and errors",
    "tensor": "Tensors, views and operands",
    "exec": "Executors",
    "pack": "Packing and padding",
    "launch": "Launchers and hostfiles",
    "comm": "Communicators",
    "reduce": "Collectives",
    "embed": "Embeddings",
    "rl": "RL math",
    "train": "Training",
    "interop": "Other libraries",
}
# The headers outside the layers' folders.
PAGE_OF = {"conformance": "comm", "mpi": "comm", "nccl": "comm", "fwd": "core"}
# What every call has, or the compiler deduces.
NOISE = re.compile(
    r"<Space>|<typename \w+::space>|, Space(?=>)|std::|typename |\b(constexpr|constinit|inline)\b ?"
)
WRAPPER = re.compile(r"(optional|optional_operand|required_argument)<(.*?)(?:, \w+)?>(\[\d+\])?")


def layer_of(header: str) -> str:
    first = re.split(r"[/.]", header)[0]
    layer = PAGE_OF.get(first, first)
    if layer not in TITLES:
        raise SystemExit(f"{header} has no page. Add it to {__file__}.")
    return layer


def plain(type: str) -> str:
    """A type as its caller thinks of it."""
    type = NOISE.sub("", type)
    return re.sub(r"^const (.*)&$|(.*)&&$", lambda match: match[1] or match[2], type)


def is_arguments(name: Name) -> bool:
    return name.kind == "struct" and name.name.endswith(("_args", "_options"))


def signature(call: Name) -> str:
    shown = []
    for given in call.members:
        type = plain(given.type)
        if given.name in ("exec", "comm") and type in ("Exec&", "communicator&", "communicator"):
            shown.append(given.name)
        elif given.name != "site":
            name = "" if type.endswith(("_args", "_options")) else given.name
            shown.append(f"{type} {name}".strip() + (f" = {given.value}" if given.value else ""))
    deduced = set(re.findall(r"\w+", " ".join(given.type for given in call.members)))
    named = [name for name in template_of(call) if name.rstrip(".") not in deduced]
    template = f"<{', '.join(named)}>" if named else ""
    result = "" if call.type == "void" else re.sub(r".*detail::.*", "auto", plain(call.type))
    return f"{result} {call.name}{template}({', '.join(shown)})".strip()


def template_of(name: Name) -> list[str]:
    """Doxygen leaves a parameter's name at the end of its type if that is `class`."""
    return [
        (each.name or each.type.split()[-1].lstrip(".")) + ("..." if "..." in each.type else "")
        for each in name.template
        if not each.value
    ]


def is_special(member: Name, owner: str) -> bool:
    """It destroys, assigns, copies or moves; or its parameters are not for users."""
    types = [plain(each.type) for each in member.members]
    copies = member.name == owner and types == [owner]
    return copies or member.name in (f"~{owner}", "operator=") or "detail::" in " ".join(types)


def fields_of(struct: Name) -> list[Name]:
    fields = [member for member in struct.members if member.kind == "variable"]
    return [field for field in fields if not field.type.startswith("static ")]


class Pages:
    def __init__(self, root: Path, names: list[Name], common_fields: dict[str, str]) -> None:
        self.root, self.names, self.common_fields = root, names, common_fields
        # A struct of arguments is shown with the first call of its header that takes it.
        self.owners: dict[str, str] = {}
        for struct in filter(is_arguments, names):
            for name in names:
                given = name.members + [each for member in name.members for each in member.members]
                takes = any(plain(each.type) == struct.name for each in given)
                if takes and name.header == struct.header and name.kind != "struct":
                    self.owners.setdefault(struct.name, name.name)
        self.places = {name.name: self.place_of(name) for name in names}

    def has_heading(self, name: Name) -> bool:
        if name.kind in ("function", "class", "enum", "concept"):
            return True
        is_tag = not fields_of(name) and all(each.kind != "function" for each in name.members)
        return name.kind == "struct" and not is_tag and name.name not in self.owners

    def place_of(self, name: Name) -> str:
        heading = name.name if self.has_heading(name) else self.owners.get(name.name, name.header)
        return f"{layer_of(name.header)}.md#{anchor(heading)}"

    def linked(self, type: str) -> str:
        """It leads to the first of our names in it. The page defines these links at its end."""
        for name in re.findall(r"\w+", type):
            if name in self.places:
                return f"[`{type}`]" + ("" if name == type else f"[`{name}`]")
        return f"`{type}`"

    def field_row(self, field: Name, is_argument: bool) -> list[str]:
        type = plain(field.type)
        wrapper = WRAPPER.fullmatch(type)
        is_optional = wrapper is not None and wrapper[1] != "required_argument"
        shown = self.linked(wrapper[2] if wrapper else type)
        if wrapper and wrapper[3]:
            shown = f"up to {wrapper[3][1:-1]} of {shown}"
        default = f"`{plain(field.value).removeprefix(f'{type}::')}`"
        meaning = one_line(field.comment)
        if is_optional and not (is_argument and field.value == "{}"):
            shown = f"optional {shown}"
        if not is_argument:
            default = "" if field.value in ("", "{}", "0", "false") else default
        else:
            default = {"": "**required**", "{}": "none" if is_optional else "empty"}.get(
                field.value, default
            )
            meaning = meaning or self.common_fields.get(field.name, "")
        return [f"`{field.name}`", shown, default, meaning]

    def fields(self, struct: Name) -> str:
        rows = [self.field_row(field, is_arguments(struct)) for field in fields_of(struct)]
        first = f"Field of `{struct.name}`" if struct.name in self.owners else "Field"
        return table([first, "Type", "Default", "Meaning"], rows) if rows else ""

    def methods(self, owner: Name) -> str:
        items: dict[str, str] = {}  # Overloads that differ only in const have one line.
        for member in owner.members:
            call = member.name
            if member.kind == "function" and not is_special(member, owner.name):
                call = signature(member)
            elif member.kind == "enum":
                call = f"enum {call} {{{', '.join(each.name for each in member.members)}}}"
            elif member.kind != "typedef" or not member.comment:
                continue
            text = one_line(member.comment)
            key = " ".join([member.name, *(each.type for each in member.members)])
            items.setdefault(key, f"- `{call}`" + (text and f": {text}"))
        return "\n".join(items.values())

    def entry(self, overloads: list[Name]) -> Iterator[str]:
        first = overloads[0]
        yield f"### {first.name}"
        for name in overloads:
            if name.kind == "function":
                yield f"`{signature(name)}`"
            elif name.kind != "enum" and (template_of(name) or name.type):
                template = f"<{', '.join(template_of(name))}>" if template_of(name) else ""
                base = f", derived from {self.linked(name.type)}" if name.type else ""
                yield f"`{name.name}{template}`{base}"
            yield from name.comment
        if first.kind == "enum":
            rows = [[f"`{each.name}`", one_line(each.comment)] for each in first.members]
            has_comments = any(meaning for _, meaning in rows)
            yield (
                table(["Value", "Meaning"], rows) if has_comments else ", ".join(r[0] for r in rows)
            )
        elif first.kind != "function":
            yield self.fields(first)
            yield self.methods(first)
        taken = {plain(given.type) for name in overloads for given in name.members}
        for struct in filter(is_arguments, self.names):
            if self.owners.get(struct.name) == first.name:
                yield from struct.comment
                yield self.fields(struct)
            elif struct.name in taken:
                yield f"See the fields of [`{struct.name}`]."

    def short_entries(self, names: list[Name]) -> Iterator[str]:
        """Aliases, constants and tags."""
        for group, members in itertools.groupby(names, lambda name: name.group):
            rows = []
            for name in members:
                meaning = plain(name.type if name.kind == "typedef" else name.value)
                is_shown = meaning and not re.search(r"detail::|^[{\[]", meaning)
                rows.append(
                    [f"`{name.name}`", f"`{meaning}`" if is_shown else "", one_line(name.comment)]
                )
            yield group
            yield table(["Name", "Is", "Meaning"], rows)

    def introduction(self, header: str) -> Iterator[str]:
        """The comment at the top of the file, which Doxygen does not read."""
        text = (self.root / "include/lockstep" / header).read_text()
        lines = itertools.takewhile(lambda line: line.startswith("//"), text.splitlines())
        for paragraph in "\n".join(line[3:] for line in lines).split("\n\n"):
            yield paragraph.replace("\n", " ")

    def page(self, layer: str) -> str:
        names = [name for name in self.names if layer_of(name.header) == layer]
        contents, blocks = [], []
        for header, group in itertools.groupby(names, lambda name: name.header):
            inside = [name for name in group if name.name not in self.owners]
            entries: dict[str, list[Name]] = {}
            for name in filter(self.has_heading, inside):
                entries.setdefault(name.name, []).append(name)
            links = ", ".join(f"[`{name}`]" for name in entries)
            contents.append([f"[{header}](#{anchor(header)})", links])
            blocks += [f"## [{header}](../../../include/lockstep/{header})"]
            blocks += self.introduction(header)
            blocks += self.short_entries([name for name in inside if not self.has_heading(name)])
            for overloads in entries.values():
                blocks += self.entry(overloads)
        top = [f"# {TITLES[layer]}", NOTICE.format("include/lockstep")]
        top += ["[How to read this page](README.md).", table(["Header", "Has"], contents)]
        text = re.sub(r"(?<![`(])docs/([\w/-]+\.md)", r"[\g<0>](../../\1)", page([*top, *blocks]))
        used = sorted(set(re.findall(r"\[`([^`]+)`\](?!\[)", text)))
        links = "\n".join(f"[`{name}`]: {self.places[name]}" for name in used)
        return page([text.rstrip(), links.replace(f" {layer}.md#", " #")])


def cpp_pages(root: Path, names: list[Name], common_fields: dict[str, str]) -> dict[str, str]:
    pages = Pages(root, names, common_fields)
    return {f"{layer}.md": pages.page(layer) for layer in TITLES}
