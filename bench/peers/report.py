"""Tables for the terminal and for the manual, and the chart."""

import importlib
import re
import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

from .program import ROOT


def short(number: float) -> str:
    return f"{number:.3g}" if number < 1000 else f"{number:.0f}"


def table(heading: str, rows: Iterable[str]) -> str:
    """Prints each row as it comes, and returns them all."""
    lines = [f"| {heading} |", "| --- " * (heading.count("|") + 1) + "|"]
    print(*lines, sep="\n")
    for row in rows:
        lines.append(f"| {row} |")
        print(lines[-1], flush=True)
    print()
    return "\n".join(lines)


def machine() -> str:
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    model = f" (family {facts['cpu family']}, model {facts['model']})" if "model" in facts else ""
    return f"{facts.get('model name', 'Unnamed processor')}{model}; torch {version('torch')}"


def write_block(name: str, text: str) -> None:
    """Replaces what lies between a page's `<!-- name -->` and the next `<!-- end -->`."""
    start, end = f"<!-- {name} -->\n", "<!-- end -->"
    for page in sorted((ROOT / "docs").rglob("*.md")):
        before, found, rest = page.read_text().partition(start)
        if found:
            page.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}")
            return
    sys.exit(f"compare: no page in docs has the line {start.strip()}; add it, and {end} after it")


def write_chart(ratios: Mapping[str, float]) -> None:
    """A bar for each ratio."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "lockstep", "font.size": 9}
    with importlib.import_module("matplotlib").rc_context(style):
        figure = importlib.import_module("matplotlib.figure").Figure(
            (8, 0.25 * len(ratios) + 0.8), layout="constrained"
        )
        axes = figure.subplots()
        for place, (name, ratio) in enumerate(ratios.items()):
            axes.barh(name, ratio - 1, left=1, color="#d95f02" if ratio < 1 else "#1b78b4")
            axes.text(1.06 * max(ratio, 1), place, f"{ratio:.1f}x", va="center")
        axes.set_xscale("log")
        axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
        axes.set_xlabel("Speed over PyTorch's fastest form")
        axes.invert_yaxis()
        figure.savefig(ROOT / "docs/performance/cpu.svg", metadata={"Date": None, "Creator": None})
