"""The collectives' tables: runs collectives.cpp under each of Open MPI's settings, and Gloo."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from .report import short, table

Run = dict[str, float]  # Each contender's figure.
Runs = dict[str, list[Run]]  # By case, one for each round.

MPIRUN = "mpirun --allow-run-as-root -np 2 --bind-to core"
LOOPBACK = "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
TWO_COPIES = "--mca btl_vader_single_copy_mechanism none"
ALGORITHM = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm"
SETTINGS = {
    "default": "",
    "two copies": TWO_COPIES,
    "two copies, doubling": f"{TWO_COPIES} {ALGORITHM} 3",
    "two copies, ring": f"{TWO_COPIES} {ALGORITHM} 4",
}

# Each case's name, and the least ratios over Open MPI and over Gloo.
CASES = {
    "8": ("8 B", 1.5, 500),
    "64": ("64 B", 1.5, 500),
    "1024": ("1 KiB", 1.5, 500),
    "65536": ("64 KiB", 1.2, 3),
    "262144": ("256 KiB", 1.2, 3),
    "1048576": ("1 MiB", 1.2, 3),
    "8388608": ("8 MiB", 1.2, None),
    "67108864": ("64 MiB", 2, 2),
    "coalesced": ("300 tensors", 1.3, 20),
}
CROWD_CASES = ["8", "65536", "1048576"]


def record(runs: Runs, *command: object) -> Runs:
    # Freed pages stay on the heap, as in collectives.cpp.
    environment = {**os.environ, "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    output = subprocess.check_output(
        [str(word) for word in command], cwd=Path(__file__).parent.parent, env=environment
    )
    for line in output.splitlines():
        run = json.loads(line)
        runs[run.pop("case")].append(run)
    return runs


def under_mpirun(setting: str) -> list[str]:
    return f"{MPIRUN} {LOOPBACK} {SETTINGS[setting]}".split()


def typical(runs: list[Run], name: str, over: str | None = None) -> float:
    return median(run[name] / (run[over] if over else 1) for run in runs)


def judged(ratio: float, target: float | None) -> str:
    verdict = "" if target is None else f"{target}x" + ("" if ratio >= target else ", missed")
    return f"{ratio:.{2 if ratio < 10 else 0}f}x | {verdict}"


def compare_two_ranks(program: Path, rounds: int) -> None:
    races: dict[str, Runs] = {setting: defaultdict(list) for setting in SETTINGS}
    gloo: Runs = defaultdict(list)
    for _ in range(rounds):
        for setting, runs in races.items():
            record(runs, *under_mpirun(setting), program, "race")
        record(gloo, sys.executable, "-m", "peers.gloo", 2, *CASES)
    shared, over_mpi = [], []
    for case, (name, mpi_target, gloo_target) in CASES.items():
        ratio, setting = min(
            (typical(runs[case], "mpi", "lockstep"), setting) for setting, runs in races.items()
        )
        best, default = races[setting][case], races["default"][case]
        ours, theirs = typical(best, "lockstep"), typical(gloo[case], "gloo")
        shared.append(
            f"{name} | {short(ours)} | {short(typical(best, 'mpi'))} | {setting} "
            f"| {judged(ratio, mpi_target)} | {short(theirs)} "
            f"| {judged(theirs / ours, gloo_target)}"
        )
        over_mpi.append(
            f"{name} | {short(typical(default, 'over_mpi'))} "
            f"| {typical(default, 'over_mpi', 'mpi'):.2f} | {typical(best, 'over_mpi', 'mpi'):.2f}"
        )
    table(
        "All-reduce | lockstep, µs | Open MPI, µs | Its best setting | Ratio | Target "
        "| Gloo, µs | Ratio | Target",
        shared,
    )
    unplanned = min(typical(runs["coalesced"], "mpi", "unplanned") for runs in races.values())
    print(f"From a plain list, with no plan, the 300 tensors take {unplanned:.2f}x.\n")
    table("Over MPI | µs | Of MPI_Allreduce's time, by default | At its best setting", over_mpi)


def compare_crowds(program: Path, rounds: int) -> None:
    crowds: dict[int, Runs] = {ranks: defaultdict(list) for ranks in (8, 64)}
    gloo: Runs = defaultdict(list)
    for _ in range(rounds):
        for ranks, runs in crowds.items():
            record(runs, program, "crowd", ranks)
        record(gloo, sys.executable, "-m", "peers.gloo", 8, *CROWD_CASES)
    table(
        "All-reduce | 8 ranks, µs | Gloo, µs | 64 ranks, µs | A rank's CPU time at 8, µs | At 64",
        [
            " | ".join(
                [
                    CASES[case][0],
                    short(typical(crowds[8][case], "lockstep")),
                    short(typical(gloo[case], "gloo")),
                    short(typical(crowds[64][case], "lockstep")),
                    *(short(typical(runs[f"cost of {case}"], "cpu")) for runs in crowds.values()),
                ]
            )
            for case in CROWD_CASES
        ],
    )
    for ranks, runs in crowds.items():
        kibibytes = typical(runs["cost of 8"], "shared") / 1024
        print(f"Shared memory at {ranks} ranks: {kibibytes:.0f} KiB each.")
    for name, command in (
        ("shared memory", [program, "idle"]),
        ("MPI", [*under_mpirun("default"), program, "idle-over-mpi"]),
    ):
        share = typical(record(defaultdict(list), *command)["idle"], "share")
        print(f"A rank that waits for 3 s over {name} uses {share:.2%} of a core.")
