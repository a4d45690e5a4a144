"""How long the files in bench/compile take to build."""

import os
import shutil
import subprocess
import time

from .program import ROOT
from .report import table

TARGETS = {"standard_headers": None, "include_only": 2.5, "ppo_step": 10, "connect": None}


def _seconds(compiler: str, name: str) -> float:
    source = ROOT / "bench" / "compile" / f"{name}.cpp"
    began = time.perf_counter()
    subprocess.run(
        [compiler, "-std=c++20", "-O2", "-I", ROOT / "include", "-c", source, "-o", os.devnull],
        check=True,
    )
    return time.perf_counter() - began


def compare(rounds: int) -> str:
    compilers = [name for name in ("g++", "clang++") if shutil.which(name)]
    versions = [
        f"{name} {subprocess.check_output([name, '-dumpversion'], text=True).strip()}, s"
        for name in compilers
    ]

    def row(name: str, target: float | None) -> str:
        times = [min(_seconds(each, name) for _ in range(rounds)) for each in compilers]
        cells = [f"{t:.1f}" + (", missed" if target and t >= target else "") for t in times]
        return " | ".join([f"{name}.cpp", *cells, f"{target} s" if target else ""])

    heading = " | ".join(["File", *versions, "Target"])
    return table(heading, (row(*each) for each in TARGETS.items()))
