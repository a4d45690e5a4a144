"""Sampling beside llama.cpp's sampler. rl_sampling.cpp runs both sides."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from .program import Lockstep
from .report import short, table

HEADING = (
    "Filters and logits | lockstep, µs | llama.cpp's chain, µs | Ratio "
    "| With filling its array, µs | Ratio | Sets differ by"
)


def compare(build: Path, rounds: int) -> str:
    program = shutil.which("llama-cli")
    if program is None:
        print("Skipped sampling: it needs llama.cpp's llama-cli on PATH.", file=sys.stderr)
        return ""
    lockstep = Lockstep(build, 1)
    # Both sides then use the C++ library that llama.cpp was built for.
    os.environ["LD_LIBRARY_PATH"] = str(Path(program).resolve().parents[1] / "lib")
    runs = [run for _ in range(rounds) for run in lockstep.run("(llama/)?(top_k_.._)?top_p/")]

    def least(name: str, counter: str = "fastest_s") -> float:
        values = [float(run[counter]) for run in runs if run["name"].startswith(f"{name}/")]
        if not values:
            sys.exit(f"compare: libllama.so did not load from {os.environ['LD_LIBRARY_PATH']}")
        return min(values)

    def rows() -> Iterator[str]:
        names = (run["name"].removesuffix("/manual_time") for run in runs)
        for name in dict.fromkeys(name.removeprefix("llama/") for name in names):
            ours, theirs = least(name), f"llama/{name}"
            cells = (
                f"{short(1e6 * seconds)} | {seconds / ours:.1f}x"
                for seconds in (least(theirs, "chain_s"), least(theirs))
            )
            yield " | ".join([name, short(1e6 * ours), *cells, f"{least(theirs, 'apart'):.0f}"])

    return f"1 thread of {lockstep.context['lockstep_simd']}.\n\n{table(HEADING, rows())}"
