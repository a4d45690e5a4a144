"""lockstep's side: the benchmark program, and the machine's limits that it measures."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Run = dict[str, Any]  # One benchmark's counters.


def build_program(build: Path, target: str, needs: str) -> Path:
    options = ["-DLOCKSTEP_BUILD_BENCHMARKS=ON", "-DLOCKSTEP_BUILD_EXAMPLES=OFF"]
    for step in (
        ["-S", str(ROOT), "-B", str(build), *options],
        ["--build", str(build), "--target", target],
    ):
        if subprocess.run(["cmake", *step], stdout=subprocess.DEVNULL).returncode != 0:
            sys.exit(f"compare: the build failed; it needs {needs}")
    return (build / "bench" / target).resolve()


class Lockstep:
    """Builds the benchmark program, and runs it."""

    def __init__(self, build: Path, threads: int) -> None:
        self.program = build_program(build, "lockstep_bench", "Google Benchmark (libbenchmark-dev)")
        self.threads = threads
        self.context: dict[str, Any] = {}

    def run(self, prefix: str, threads: int | None = None) -> list[Run]:
        threads = threads or self.threads
        seconds = 0.15 if threads == 1 else 0.5  # New threads take a while to find their cores.
        flags = [f"--benchmark_filter=^{prefix}", f"--benchmark_min_time={seconds}"]
        flags += ["--benchmark_format=json", f"--threads={threads}"]
        output = subprocess.run([self.program, *flags], stdout=subprocess.PIPE, check=True).stdout
        report = json.loads(output)
        self.context = report["context"]
        return list(report["benchmarks"])


class Limits:
    """The best rates, in bytes or exponentials a second."""

    def __init__(self, lockstep: Lockstep, threads: int | None = None) -> None:
        self._sample = partial(lockstep.run, "limit/", threads)
        self._runs: list[Run] = []
        self.sample()

    def sample(self) -> None:
        """Measures again and keeps the best, since the memory's speed drifts."""
        runs = self._runs = self._runs + self._sample()

        def best(kind: str, counter: str, size: float | None = None) -> float:
            fitting = (run for run in runs if run["name"].startswith(f"limit/{kind}/"))
            return float(
                max(
                    run[counter] / run["fastest_s"]
                    for run in fitting
                    if size in (None, run["read"])
                )
            )

        *cached, large = sorted({run["read"] for run in runs if "/read/" in run["name"]})
        self._cached_read = {size: best("read", "read", size) for size in cached}
        self.read = best("read", "read", large)
        self.write = best("write", "written")
        self.copy = best("copy", "written")
        self.exp = best("exp", "exps")
        self.round_trip = 1 / best("round_trip", "trips")

    def least_seconds(self, work: Run) -> float:
        """The longest of the times that reading, writing, copying and exp would each take alone."""
        read, written = work["read"], work["written"]
        times = [read / self.read, written / self.write, min(read, written) / self.copy]
        if read + written <= max(self._cached_read):  # Then every line moves at a cache's rate.
            size = min(self._cached_read, key=lambda size: abs(size - read - written))
            times = [(read + written) / self._cached_read[size]]
        return float(max(*times, work["exps"] / self.exp))

    def __str__(self) -> str:
        return (
            f"read {self.read / 1e9:.0f} GB/s, write {self.write / 1e9:.0f}, "
            f"copy {self.copy / 1e9:.0f}; {self.exp / 1e9:.1f} exponentials a ns; "
            f"a round trip between cores {self.round_trip * 1e9:.0f} ns"
        )
