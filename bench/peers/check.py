"""What LOCKSTEP_CHECK adds to a collective and to a DDP step, beside PyTorch's own DETAIL.

Two ranks run over Gloo on loopback. Each mode has a job of its own, and the jobs take turns.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .program import ROOT
from .report import table

MODES = {
    "None": {},
    "`LOCKSTEP_CHECK=1`": {"LOCKSTEP_CHECK": "1"},
    "`LOCKSTEP_CHECK=strict`": {"LOCKSTEP_CHECK": "strict"},
    "`TORCH_DISTRIBUTED_DEBUG=DETAIL`": {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"},
}
CALLS, STEPS = 2000, 4


def _in_a_stack(depth: int, work: Callable[[], dict[str, float]]) -> dict[str, float]:
    return _in_a_stack(depth - 1, work) if depth else work()


def _time_calls() -> dict[str, float]:
    """Medians in microseconds: the caller's CPU time to start a call, and the whole call."""
    values, starts, wholes = torch.zeros(2), [], []
    for _ in range(CALLS):
        began, used = time.perf_counter(), time.thread_time()
        work: Any = dist.all_reduce(values, async_op=True)
        starts.append(time.thread_time() - used)
        work.wait()
        wholes.append(time.perf_counter() - began)
    return {"start": 1e6 * statistics.median(starts), "whole": 1e6 * statistics.median(wholes)}


def _time_steps() -> dict[str, float]:
    """The fastest step, and the CPU time of the check in a step, both in milliseconds.

    The check is far below a step's noise, so its own calls and threads are timed.
    """
    transformers = importlib.import_module("transformers")
    config = transformers.GPT2Config(n_layer=6)  # It is distilgpt2's.
    model = torch.nn.parallel.DistributedDataParallel(transformers.GPT2LMHeadModel(config))
    optimizer, ids = torch.optim.AdamW(model.parameters()), torch.randint(50257, (1, 64))
    spent = [0.0]

    def timed(original: Callable[..., Any], *args: Any) -> Any:
        began = time.thread_time()
        result = original(*args)
        spent[0] += time.thread_time() - began
        return result

    check = sys.modules["lockstep_torch.check"]
    check._patch.wrap(check._job.Job, "check", timed)
    steps = []
    for step in range(2 + STEPS):  # The first two allocate, and rebuild the buckets.
        if step == 2:
            spent[0] = -_checker_thread_seconds()
        began = time.perf_counter()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        steps.append(time.perf_counter() - began)
    return {"step": 1e3 * min(steps), "check": 1e3 * (spent[0] + _checker_thread_seconds()) / STEPS}


_TASKS = Path("/proc/self/task")
_checker_threads: set[Path] = set()


def _checker_thread_seconds() -> float:
    stats = [(each / "schedstat").read_text() for each in _checker_threads]
    return sum(int(each.split()[0]) for each in stats) / 1e9


def _run_rank(rank: int, folder: str, times_steps: bool) -> None:
    before = set(_TASKS.iterdir())
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for each in set(_TASKS.iterdir()) - before:
        if "gloo" not in (each / "comm").read_text():
            _checker_threads.add(each)
    print(json.dumps(_time_steps() if times_steps else _in_a_stack(10, _time_calls)))
    dist.destroy_process_group()


def _run_job(variables: dict[str, str], *flags: str) -> dict[str, float]:
    """Rank 0's figures. It has the most to do, since it compares the calls."""
    plain = {"LOCKSTEP_CHECK": "0", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [sys.executable, "-m", __name__, str(rank), folder, *flags],
                cwd=ROOT / "bench",
                env=os.environ | plain | variables,
                stdout=subprocess.PIPE,
            )
            for rank in range(2)
        ]
        printed = [each.communicate()[0] for each in ranks]
    if any(each.returncode for each in ranks):
        sys.exit(f"compare: the job with {variables} failed; see its output")
    figures: dict[str, float] = json.loads(printed[0])
    return figures


def compare(rounds: int) -> str:
    runs = [[_run_job(variables) for variables in MODES.values()] for _ in range(rounds)]
    starts, wholes = (
        [statistics.median(run[mode][figure] for run in runs) for mode in range(len(MODES))]
        for figure in ("start", "whole")
    )
    calls = table(
        "Mode | The caller's CPU time, µs | Added | A whole call, µs | Added",
        (
            f"{mode} | {start:.0f} | {start - starts[0]:.0f} "
            f"| {whole:.0f} | {whole - wholes[0]:.0f}"
            for mode, start, whole in zip(MODES, starts, wholes, strict=True)
        ),
    )
    step = _run_job({"LOCKSTEP_CHECK": "1"}, "steps")
    share = f"{step['step']:.0f} | {step['check']:.1f} | {step['check'] / step['step']:.2%}"
    return calls + "\n\n" + table("A DDP step, ms | The check's CPU time, ms | Share", [share])


if __name__ == "__main__":
    _run_rank(int(sys.argv[1]), sys.argv[2], "steps" in sys.argv[3:])
