"""Pieces of Markdown as GitHub shows it."""

import re
from collections.abc import Sequence

NOTICE = "<!-- .ci/reference writes this page from the comments in {}. Edit those. -->"


def anchor(heading: str) -> str:
    return re.sub(r"[^a-z0-9_ -]", "", heading.lower()).replace(" ", "-")


def one_line(blocks: Sequence[str]) -> str:
    """For a table's cell or a list's item, where a formula must be inline code."""
    lines = []
    for block in blocks:
        if block.startswith("```"):
            lines += [f"`{' '.join(line.split())}`" for line in block.splitlines()[1:-1]]
        else:
            lines += block.splitlines()
    return " ".join(lines)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns that are empty in every row are left out."""
    used = [i for i in range(len(headings)) if any(row[i] for row in rows)]
    return "\n".join(
        "| " + " | ".join(row[i].replace("|", "\\|") for i in used) + " |"
        for row in [headings, ["---"] * len(headings), *rows]
    )


def page(blocks: Sequence[str]) -> str:
    return "\n\n".join(block for block in blocks if block) + "\n"
