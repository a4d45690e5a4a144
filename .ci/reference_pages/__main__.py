"""Writes docs/reference/calls from the comments in the code, and checks the pages beside it."""

import argparse
import re
import sys
from pathlib import Path

from .cpp import cpp_pages
from .headers import public_names
from .omissions import missing_comments, missing_from_pages
from .python import python_page

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "docs/reference/calls"


def common_fields() -> dict[str, str]:
    """The meanings of the fields that many calls have, which the headers do not repeat."""
    section = (FOLDER / "README.md").read_text().partition("\n## Common fields\n")[2]
    return dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE))


def main() -> int:
    parser = argparse.ArgumentParser(prog=".ci/reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    only_checks = parser.parse_args().check

    names, common = public_names(ROOT), common_fields()
    pages = cpp_pages(ROOT, names, common) | {"python.md": python_page(ROOT)}
    problems = [*missing_comments(names, common), *missing_from_pages(ROOT)]
    for name, text in pages.items():
        path = FOLDER / name
        if not only_checks:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            problems.append(f"{path.relative_to(ROOT)} is stale. Run .ci/reference.")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


sys.exit(main())
