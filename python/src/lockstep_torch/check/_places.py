"""Names the lines of the user's own code that led to a call."""

import os
import re
import site
import sysconfig
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType
from typing import NamedTuple

from .._call import printable

_HIDDEN, _LIBRARY, _USER, _START = range(4)
_MOST_FRAMES = 3
# Frameworks that make collectives for their callers, and the code that compilers generate.
_HIDDEN_FILES = re.compile(
    r"/(torch|lockstep_torch|accelerate|deepspeed)/|/torchinductor_|/c[a-z2-7]{50,}\.py$"
)
_INSTALLED = tuple(f"{each}/" for each in [*site.getsitepackages(), site.getusersitepackages()])
_STANDARD = sysconfig.get_path("stdlib") + "/"
_OURS = f"{Path(__file__).parent.parent}/"


class Place(NamedTuple):
    text: str  # Such as "train.py:12 (backward), from train.py:40". Empty if it has no line.
    file: str  # Of the first line.
    line: int
    may_differ: bool  # Whether other ranks rightly make the call from other lines.
    function: str = ""  # PyTorch's, if there is no line.


class _Kinds(dict[str, int]):
    def __missing__(self, file: str) -> int:
        self[file] = kind = _kind_of(file)
        return kind


_kinds = _Kinds()


def _kind_of(file: str) -> int:
    if file == f"{_STANDARD}multiprocessing/process.py":
        return _START
    if file.startswith(_OURS) or (file.startswith("<") and file not in ("<string>", "<stdin>")):
        return _HIDDEN
    _, is_installed, inside = file.replace("/dist-", "/site-").rpartition("/site-packages")
    if is_installed or file.startswith(_INSTALLED):
        return _HIDDEN if _HIDDEN_FILES.match(inside) else _LIBRARY
    if file.startswith(_STANDARD):
        return _HIDDEN
    # A user's folder may be named for a framework, but is then no package.
    found = _HIDDEN_FILES.search(file)
    is_hidden = found and (not found[1] or Path(file[: found.end()], "__init__.py").exists())
    return _HIDDEN if is_hidden else _USER


def place_of(frame: FrameType | None) -> Place:
    """Up to three lines of the user's, from `frame` outwards, and those of a library within."""
    users: list[FrameType] = []
    inner: list[FrameType] = []
    while frame is not None and len(users) < _MOST_FRAMES:
        kind = _kinds[frame.f_code.co_filename]
        if kind == _START:
            break
        if kind == _USER or not users:
            (users if kind == _USER else inner).append(frame)
        frame = frame.f_back
    return _describe(users, inner)


def _describe(users: list[FrameType], inner: list[FrameType]) -> Place:
    def line(frame: FrameType) -> str:
        return printable(f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}")

    kinds = [_kinds[each.f_code.co_filename] for each in inner]
    library = [
        each
        for each, kind in zip(inner, kinds, strict=True)
        if kind == _LIBRARY and "<locals>" not in _name(each.f_code)  # No decorator's wrapper.
    ]
    may_differ = any(_may_differ(each.f_code) for each in inner)
    shown = users or library[:_MOST_FRAMES]
    if not shown:
        return Place("", "", 0, may_differ, _public_callee(inner))
    lines = [line(each) for each in shown]
    if callee := _public_callee(inner[: kinds.index(_LIBRARY)] if library else inner):
        lines[0] += f" ({callee})"
    text = ", from ".join(lines)
    if users and library:
        text += ", through " + " and ".join(
            f"{line(each)} ({each.f_code.co_name})" for each in library[1::-1]
        )
    return Place(text, line(shown[0]).rpartition(":")[0], shown[0].f_lineno, may_differ)


def _name(code: CodeType) -> str:
    return str(getattr(code, "co_qualname", code.co_name))


def _may_differ(code: CodeType) -> bool:
    """DDP's `join` repeats other ranks' calls, compiled code has lost its lines, and
    `gather_object` has a root but starts with an all-gather."""
    is_indirect = re.search(r"/torch/(distributed/algorithms/join\.py|_dynamo/)", code.co_filename)
    return bool(is_indirect) or (code.co_name == "gather_object" and "_c10d.py" in code.co_filename)


def _public_callee(hidden: list[FrameType]) -> str:
    """The framework's function that the user called, unless that is the collective itself."""
    for frame in reversed(hidden):
        code = frame.f_code
        name = _name(code)
        is_private = code.co_name.startswith("_") and code.co_name != "__init__"
        is_collective = code.co_filename.endswith("/distributed_c10d.py") and "_object" not in name
        if code.co_filename.startswith((_OURS, _STANDARD)) or is_collective:
            continue
        if not is_private and "<" not in name and name not in ("wrapper", "call"):
            return name
    return ""


def raised_at(error: BaseException) -> str:
    """The innermost line of the user's in an exception's traceback, else the innermost of all."""
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    users = [each for each in lines if _kinds[each[0]] == _USER]
    file, line = (users or lines or [("", 0)])[-1]
    return f"{Path(file).name}:{line}"
