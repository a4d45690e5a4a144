"""The plot of a run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import lockstep_torch as ls


def save_plot(history: Sequence[ls.RewardSummary], path: Path) -> None:
    """Draws reward and KL for each step. A step in which every response was empty has no point."""
    steps = [(step, summary) for step, summary in enumerate(history, start=1) if summary.rows]
    panels = {
        "Mean reward": [summary.score for _, summary in steps],
        "KL to the reference (nats a response)": [summary.kl_per_row for _, summary in steps],
    }
    figure = Figure(figsize=(9, 3), layout="constrained")
    for place, (title, values) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, 2, place, title=title, xlabel="step")
        axes.plot([step for step, _ in steps], values, marker=".")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylim(0, 1.02)
    figure.savefig(path, dpi=90)
