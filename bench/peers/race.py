"""Timing both sides of a contest in turn."""

import ctypes
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from .case import check_agreement, fastest_call
from .contests import Contest
from .program import Limits, Lockstep, Run
from .report import short

HEADING = "Operation | lockstep, µs | PyTorch, µs | Its fastest form | Ratio | Of limit"


@dataclass
class Result:
    name: str
    seconds: float
    torch_seconds: float
    formulation: str
    work: Run

    @property
    def ratio(self) -> float:
        return self.torch_seconds / self.seconds

    def row(self, limits: Limits) -> str:
        share = limits.least_seconds(self.work) / self.seconds
        return (
            f"{self.name} | {short(1e6 * self.seconds)} | {short(1e6 * self.torch_seconds)} "
            f"| {self.formulation} | {self.ratio:.2f}x | {share:.0%}"
        )


def keep_freed_pages() -> None:
    """As tcmalloc would, so that temporaries cost no page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)


def prepare_torch(threads: int, build: Path) -> None:
    """Give PyTorch its best setting, or stop."""
    # A cache that another ATEN_CPU_CAPABILITY has filled gives wrong results.
    cache = build / f"inductor-{torch.backends.cpu.get_cpu_capability()}"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.resolve())
    from torch._inductor import config, cpu_vec_isa

    torch.set_num_threads(threads)
    config.compile_threads = 1  # No compiler workers beside the timings.
    keep_freed_pages()
    # Where SLEEF is a library of its own (conda), the probe for SIMD fails unless it is exported.
    maps = Path("/proc/self/maps").read_text().split()
    if sleef := next((word for word in maps if "/libsleef.so" in word), None):
        ctypes.CDLL(sleef, ctypes.RTLD_GLOBAL)
        os.environ["LD_PRELOAD"] = f"{sleef} {os.environ.get('LD_PRELOAD', '')}".strip()
    if not cpu_vec_isa.pick_vec_isa():
        sys.exit("compare: torch.compile found no SIMD, which would flatter lockstep; repair it")


def race(contest: Contest, lockstep: Lockstep, rounds: int) -> list[Result]:
    if importlib.util.find_spec(contest.needs) is None:
        print(f"Skipped {', '.join(contest.names)}: it needs {contest.needs}.", file=sys.stderr)
        return []
    torch.manual_seed(0)
    torch.compiler.reset()  # Or the shapes would add up to the recompile limit.
    case = contest.make_case()
    check_agreement(case)
    variants = case.variants
    theirs: list[tuple[float, str]] = []
    ours: dict[str, list[Run]] = {name: [] for name in contest.names}
    for _ in range(rounds):
        theirs += [(fastest_call(run, 0.2), name) for name, run in variants.items()]
        # A formulation that takes twice the best time is not run again.
        close = {name for seconds, name in theirs if seconds < 2 * min(theirs)[0]}
        variants = {name: run for name, run in variants.items() if name in close}
        for name, runs in ours.items():
            runs += lockstep.run(f"{name}/")
    for form in case.variants:
        least = min(seconds for seconds, name in theirs if name == form)
        print(f"  {form}: {short(1e6 * least)} µs", file=sys.stderr)
    results = []
    for name, runs in ours.items():
        best = min(runs, key=lambda run: run["fastest_s"])
        seconds = best["fastest_s"]
        results.append(Result(name, seconds, *min(theirs), best))
    return results
