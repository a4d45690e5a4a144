"""Finds what the code has, and the headers' comments or the pages written by hand leave out."""

import re
from collections.abc import Iterator
from pathlib import Path

from .cpp import fields_of, is_arguments
from .headers import Name

SOURCES = ["include", "python/src", "python/native"]
# Variables are named in tables and constants too, so any string that looks like one counts.
VARIABLE = re.compile(r'(?<!_macro\()"([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|RANK)"')
READS_ENVIRONMENT = re.compile(
    r"getenv|\benviron\b|environment\.hpp|read_variable|read_number|is_set"
)
ERROR = re.compile(
    r"^(?:class|struct) (?:LOCKSTEP_SHARED )?(\w+)(?: final)? : public (?:std::)?\w*error\b"
    r"|^class ([A-Z]\w*)\(\w*(?:Error|Exception|Warning)\b",
    re.MULTILINE,
)


def sources(root: Path) -> Iterator[tuple[Path, str]]:
    for folder in SOURCES:
        for path in sorted((root / folder).rglob("*")):
            if path.suffix in (".hpp", ".cuh", ".inl", ".cpp", ".cu", ".py"):
                yield path.relative_to(root), path.read_text()


def missing_from_pages(root: Path) -> Iterator[str]:
    variables, errors = {}, {}
    for path, text in sources(root):
        reads = READS_ENVIRONMENT.search(text)
        for name in VARIABLE.findall(text):
            if reads or name.startswith("LOCKSTEP_"):
                variables[name] = path
        errors.update({cpp or python: path for cpp, python in ERROR.findall(text)})
    for page, names in (("environment", variables), ("errors", errors)):
        page = f"docs/reference/{page}.md"
        rows = re.findall(r"^\|.*", (root / page).read_text(), re.MULTILINE)
        listed = set(re.findall(r"`(\w+)`", "\n".join(rows)))
        for name in sorted(names.keys() - listed):
            yield f"{names[name]} has {name}. Add it to a table of {page}."


def missing_comments(names: list[Name], common_fields: dict[str, str]) -> Iterator[str]:
    commented = {(name.header, name.name) for name in names if name.comment}
    for name in names:
        if is_arguments(name):
            bare = [f for f in fields_of(name) if not f.comment and f.name not in common_fields]
        else:
            bare = [] if (name.header, name.name) in commented else [name]
        for each in bare:
            yield f"include/lockstep/{each.header}:{each.line}: give {each.name} a /// comment."
