"""The training layer's table. Two Python ranks take turns with the two ranks of train.cpp."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

from . import train_rivals
from .case import seconds_of
from .gloo import greatest
from .race import keep_freed_pages
from .report import short, table
from .train_rivals import SIZES, Rivals

HEADING = "Case | lockstep, ms | Beside | Its ms | lockstep's speed"


@dataclass(frozen=True)
class Line:
    case: str
    beside: str
    theirs: tuple[str, ...]  # The fastest of these contenders counts.
    ours: str = "lockstep"


@dataclass(frozen=True)
class Row:
    """A contender that `rivals` does not give is train.cpp's, if `in_program` lists it."""

    in_program: tuple[str, ...]
    lines: tuple[Line, ...]
    rivals: Callable[[Path], Rivals] = lambda _: {}
    turns: float = 1  # For each round.


ADAMW, CHECKPOINT = "Clip, AdamW and cast", "A checkpoint"
STREAMS, READS = ("stream", "stream, prefetched"), ("read 1", "read 2", "read 4")
ROWS = {
    "adamw": Row(
        ("lockstep", *STREAMS),
        (
            Line(ADAMW, "Streaming its bytes", STREAMS),
            Line(ADAMW, "PyTorch's fused AdamW, with its clip and cast", ("PyTorch",)),
            Line(ADAMW, "DeepSpeed's fused step, after `torch.dot`", ("DeepSpeed",)),
        ),
        train_rivals.adamw,
        turns=3,
    ),
    "step": Row(
        ("lockstep",),
        (Line("From gradients to new weights", "DDP with `ZeroRedundancyOptimizer`", ("DDP",)),),
        train_rivals.step,
    ),
    "sum": Row(
        ("ordered 1", "by_rank 1", "ordered 8", "by_rank 8"),
        (
            Line("The ordered sum, 1 micro-batch a rank", "`by_rank`", ("by_rank 1",), "ordered 1"),
            Line("The same with 8", "`by_rank`", ("by_rank 8",), "ordered 8"),
        ),
        turns=2,
    ),
    "digest": Row(("lockstep", *READS), (Line("The digest", "Reading its bytes", READS),), turns=4),
    "checkpoint": Row(
        ("lockstep",),
        (
            Line(CHECKPOINT, "`safetensors`, then `fsync`", ("safetensors, synced",)),
            Line(CHECKPOINT, "`safetensors` with no `fsync`", ("safetensors",)),
            Line(CHECKPOINT, "`torch.distributed.checkpoint`, which syncs", ("DCP",)),
        ),
        train_rivals.checkpoint,
        turns=0.6,
    ),
}


def ask(program: "subprocess.Popen[str] | None", contender: str) -> float:
    """Only rank 0 has the program. The other sleeps meanwhile, in the next collective."""
    if program is None or program.stdin is None or program.stdout is None:
        return 0
    print(contender, file=program.stdin, flush=True)
    return float(program.stdout.readline() or sys.exit("compare: lockstep_bench_train failed"))


def run_rank(rank: int, name: str, program: Path, work: Path, rounds: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    keep_freed_pages()
    meeting = f"file://{work}/meeting"
    dist.init_process_group("gloo", meeting, timedelta(seconds=600), world_size=2, rank=rank)
    row, folder = ROWS[name], work / "saved"
    times: dict[str, list[float]] = {}
    with ExitStack() as stack:
        ours = None
        if rank == 0:
            command = [str(word) for word in (program, name, folder, *SIZES)]
            pipe = subprocess.PIPE
            ours = stack.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            )
        rivals = row.rivals(folder)
        for _ in range(max(2, round(row.turns * rounds))):
            for each in (*row.in_program, *rivals):
                if rank == 0:
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
                dist.barrier()
                took = seconds_of(rivals[each]) if each in rivals else ask(ours, each)
                times.setdefault(each, []).append(greatest(took))
    if ours is not None:
        if ours.returncode != 0:
            sys.exit("compare: lockstep_bench_train failed")
        (work / "times").write_text(json.dumps(times))
    dist.destroy_process_group()


def lines_of(name: str, program: Path, rounds: int) -> Iterator[str]:
    # Beside the build, since /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir=program.parent) as work:
        start_processes(run_rank, (name, program, Path(work), rounds), 2, start_method="fork")
        times = json.loads(Path(work, "times").read_text())
    for line in ROWS[name].lines:
        if samples := [took for each in line.theirs for took in times.get(each, [])]:
            ours, theirs = min(times[line.ours]), min(samples)
            yield (
                f"{line.case} | {short(1e3 * ours)} | {line.beside} | {short(1e3 * theirs)} "
                f"| {theirs / ours:.2f}x"
            )


def chosen_rows(only: str) -> list[str]:
    chosen = [name for name in ROWS if any(part in name for part in only.split(","))]
    return chosen or sys.exit(f"compare: --only is {only!r}; give any of: {', '.join(ROWS)}")


def compare(program: Path, rows: list[str], rounds: int) -> str:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_DISTRIBUTED_DEBUG="OFF")
    importlib.import_module("torch._dynamo")  # Optimizers need it. Here it is imported only once.
    return table(HEADING, (line for name in rows for line in lines_of(name, program, rounds)))
