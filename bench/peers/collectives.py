"""The collectives' tables: runs collectives.cpp under each installed MPI, and Gloo."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from .program import ROOT
from .report import short, table

Run = dict[str, float]  # Each contender's median, and under "NAME min" its fastest sample.
Runs = dict[str, list[Run]]  # By case, one for each round.

# Open MPI 4 and 5 spell this differently, and each ignores the other's.
TWO_COPIES = "--mca btl_vader_single_copy_mechanism none --mca smsc ^cma,xpmem,knem"
ALGORITHM = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm"
LAUNCH = {
    "Open MPI": "--allow-run-as-root -n 2 --bind-to core "
    "--mca pml ob1 --mca btl self,vader --mca osc sm",
    "MPICH": "-n 2 -bind-to core -genv UCX_TLS self,sm",
}
SETTINGS = {
    "Open MPI": {
        "default": "",
        "two copies": TWO_COPIES,
        "two copies, doubling": f"{TWO_COPIES} {ALGORITHM} 3",
        "two copies, ring": f"{TWO_COPIES} {ALGORITHM} 4",
    },
    "MPICH": {"default": ""},
}
CASES = {
    "8": "8 B",
    "64": "64 B",
    "1024": "1 KiB",
    "65536": "64 KiB",
    "262144": "256 KiB",
    "1048576": "1 MiB",
    "8388608": "8 MiB",
    "67108864": "64 MiB",
    "coalesced": "300 tensors",
}
CROWD_CASES = ["8", "65536", "1048576"]
COMPILER = os.environ.get("CXX", "g++")


def build_if_stale(output: Path, sources: list[Path], *command: object) -> Path:
    if not output.exists() or any(s.stat().st_mtime > output.stat().st_mtime for s in sources):
        print(f"Building {output.name}", file=sys.stderr)
        output.parent.mkdir(parents=True, exist_ok=True)
        environment = {**os.environ, "OMPI_CXX": COMPILER, "MPICH_CXX": COMPILER}
        words = [*map(str, command), "-std=c++20", "-O2", "-o", str(output)]
        if subprocess.run(words, env=environment).returncode != 0:
            sys.exit(f"compare: this failed: {' '.join(words)}")
    return output.resolve()


@dataclass
class Mpi:
    name: str
    version: str
    folder: Path

    def build(self, build: Path) -> Path:
        source, headers = ROOT / "bench" / "collectives.cpp", ROOT / "include"
        output = build / f"collectives-{self.name.replace(' ', '')}-{self.version}"
        command = [self.folder / "mpicxx", source, f"-I{headers}", "-pthread", "-ldl"]
        command.append(f"-Wl,-rpath,{self.folder.parent}/lib")  # conda's MPICH leaves it out.
        return build_if_stale(output, [source, *headers.rglob("*")], *command)

    def launcher(self, setting: str = "default") -> list[object]:
        flags = f"{LAUNCH[self.name]} {SETTINGS[self.name][setting]}"
        if self.name == "Open MPI" and self.version.startswith("4."):  # 5 refuses the loopback.
            flags += " --mca oob_tcp_if_include lo"
        return [self.folder / "mpiexec", *flags.split()]


def installed_mpis() -> list[Mpi]:
    """The newest Open MPI and the newest MPICH in the folders of PATH."""
    found = []
    for folder in (Path(each).resolve() for each in os.get_exec_path()):  # Open MPI refuses /bin.
        if (folder / "mpiexec").exists() and (folder / "mpicxx").exists():
            said = subprocess.run([folder / "mpiexec", "--version"], capture_output=True, text=True)
            if match := re.search(r"(Open|HYDRA)\D*(\d+(?:\.\d+)+)", said.stdout):
                found.append(Mpi("Open MPI" if match[1] == "Open" else "MPICH", match[2], folder))
    if not found:
        sys.exit("compare: no folder in PATH has mpiexec and mpicxx; install Open MPI or MPICH")
    found.sort(key=lambda mpi: [int(part) for part in mpi.version.split(".")])
    newest = {mpi.name: mpi for mpi in found}
    return [newest[name] for name in SETTINGS if name in newest]


def build_deepspeed(build: Path) -> list[Path]:
    """The library of deepspeed.cpp, with DeepSpeed's own flags; or none, if it is not installed."""
    deepspeed, torch = map(importlib.util.find_spec, ("deepspeed", "torch"))
    if not (deepspeed and deepspeed.origin and torch and torch.origin):
        return []
    source, root = Path(__file__).with_name("deepspeed.cpp"), Path(torch.origin).parent
    # This takes the place of PyTorch's header, which would make the library need Python.
    (build / "torch").mkdir(parents=True, exist_ok=True)
    header = "#include <ATen/ATen.h>\nnamespace torch { using at::Tensor; }\n"
    (build / "torch/extension.h").write_text(header)
    headers = [build, root / "include", Path(deepspeed.origin).parent / "ops/csrc/cpu/comm"]
    flags = ["-shared", "-fPIC", "-fopenmp", *(f"-isystem{folder}" for folder in headers)]
    flags += [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltorch_cpu", "-lc10"]
    output = build / f"deepspeed-{version('deepspeed')}-torch-{version('torch')}.so"
    return [build_if_stale(output, [source], COMPILER, source, *flags)]


def record(runs: Runs, *command: object) -> Runs:
    # Freed pages stay on the heap, as in collectives.cpp.
    environment = {**os.environ, "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    environment["OMP_NUM_THREADS"] = "1"
    output = subprocess.check_output(
        [str(word) for word in command], cwd=Path(__file__).parent.parent, env=environment
    )
    for line in output.splitlines():
        run = json.loads(line)
        runs[run.pop("case")].append(run)
    return runs


def typical(runs: list[Run], name: str, over: str | None = None) -> float:
    return median(run[name] / (run[over] if over else 1) for run in runs)


def times(runs: list[Run], name: str) -> str:
    if name not in runs[0]:
        return ""
    return f"{short(typical(runs, name))} ({short(min(run[f'{name} min'] for run in runs))})"


def pair_row(races: dict[tuple[str, str], list[Run]], gloo: list[Run]) -> str:
    """One case. `races` has its runs under each MPI and setting."""
    every = [run for runs in races.values() for run in runs]
    best: dict[str, list[Run]] = {}
    for (mpi, _), runs in races.items():
        best[mpi] = min(best.get(mpi, runs), runs, key=lambda r: typical(r, "mpi", "lockstep"))
    peers = [(runs, "mpi") for runs in best.values()]
    if "deepspeed" in every[0]:
        peers.append((every, "deepspeed"))
    ratios = (
        min(typical(runs, name + kind, "lockstep" + kind) for runs, name in peers)
        for kind in ("", " min")
    )
    columns = [(every, "lockstep"), *peers, (gloo, "gloo"), (every, "bare")]
    return " | ".join([*(times(*each) for each in columns), "{:.2f}x ({:.2f}x)".format(*ratios)])


def compare_two_ranks(build: Path, rounds: int) -> str:
    mpis, deepspeed = installed_mpis(), build_deepspeed(build)
    peers = {mpi.name: mpi.version for mpi in mpis}
    if deepspeed:
        peers["DeepSpeed"] = version("deepspeed")
    setting = ", ".join(f"{name} {number}" for name, number in peers.items()) + "."
    if skipped := [name for name in (*SETTINGS, "DeepSpeed") if name not in peers]:
        setting += f" Not installed, and skipped: {', '.join(skipped)}."
    print(setting, end="\n\n")

    commands = {
        (mpi.name, name): [*mpi.launcher(name), mpi.build(build), "race", *deepspeed]
        for mpi in mpis
        for name in SETTINGS[mpi.name]
    }
    races: dict[tuple[str, str], Runs] = {key: defaultdict(list) for key in commands}
    for _ in range(rounds):
        for key, command in commands.items():
            record(races[key], *command)
    gloo = record(defaultdict(list), sys.executable, "-m", "peers.gloo", 2, *CASES)

    shared = table(
        f"Median (minimum), µs | lockstep | {' | '.join(peers)} | Gloo | Bare exchange "
        "| Speed over the best peer",
        (
            f"{name} | {pair_row({key: runs[case] for key, runs in races.items()}, gloo[case])}"
            for case, name in CASES.items()
        ),
    )
    lists = [run for runs in races.values() for run in runs["coalesced"]]
    unplanned = f"With no plan, lockstep takes {times(lists, 'unplanned')} µs for the 300 tensors."
    print(unplanned, end="\n\n")
    over_mpi = table(
        " | ".join(["Time over MPI / `MPI_Allreduce`'s", *map(", ".join, races)]),
        (
            " | ".join(
                [
                    name,
                    *(f"{typical(runs[case], 'over_mpi', 'mpi'):.2f}" for runs in races.values()),
                ]
            )
            for case, name in CASES.items()
        ),
    )
    return "\n\n".join([setting, shared, unplanned, "## Over MPI", over_mpi])


def compare_crowds(build: Path, rounds: int) -> str:
    mpi = installed_mpis()[0]
    program = mpi.build(build)
    crowds: dict[int, Runs] = {ranks: defaultdict(list) for ranks in (8, 64)}
    for _ in range(rounds):
        for ranks, runs in crowds.items():
            record(runs, program, "crowd", ranks)
    gloo = record(defaultdict(list), sys.executable, "-m", "peers.gloo", 8, *CROWD_CASES)
    text = table(
        "Median (minimum), µs | 8 ranks | Gloo, 8 ranks | 64 ranks | CPU time a rank, at 8 | At 64",
        [
            " | ".join(
                [
                    CASES[case],
                    times(crowds[8][case], "lockstep"),
                    times(gloo[case], "gloo"),
                    times(crowds[64][case], "lockstep"),
                    *(short(typical(runs[f"cost of {case}"], "cpu")) for runs in crowds.values()),
                ]
            )
            for case in CROWD_CASES
        ],
    )
    memory = " and ".join(
        f"{typical(runs['cost of 8'], 'shared') / 1024:.0f} KiB at {ranks} ranks"
        for ranks, runs in crowds.items()
    )
    idle, idle_over_mpi = (
        typical(record(defaultdict(list), *command)["idle"], "share")
        for command in ([program, "idle"], [*mpi.launcher(), program, "idle-over-mpi"])
    )
    costs = (
        f"A rank's shared memory is {memory}.\nA rank that waits for 3 s uses {idle:.1%} of a "
        f"core, or {idle_over_mpi:.1%} over {mpi.name} {mpi.version}."
    )
    print(costs)
    return f"\n\n{text}\n\n{costs}"
