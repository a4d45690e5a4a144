"""Updates of GPT-2's weights, from an f32 trainer to a bf16 worker, beside a copy and Gloo."""

import ctypes
import importlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .case import seconds_of
from .copies import gpt2_small_shapes
from .linear import resident_bytes
from .report import short, table

Options = dict[str, bool]
# The pool's options, and the worker's.
CASES: dict[str, tuple[Options, Options]] = {
    "A whole update": ({}, {}),
    "1% changed, with `deltas`": ({"deltas": True}, {}),
    "A whole update, `staged`, without the switch": ({}, {"staged": True}),
    "A whole update over TCP on loopback": ({}, {"shared_memory": False}),
    "1% changed, over TCP": ({"deltas": True}, {"shared_memory": False}),
}
GLOO_BUCKETS = (2 << 20, 16 << 20, 64 << 20)


def _resident() -> int:
    ctypes.CDLL(None).malloc_trim(0)
    return resident_bytes("VmRSS")


def _buckets(weights: Tensor, staging: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The tensors lie end to end, which spares Gloo's side a copy for each."""
    return ((part, staging[: len(part)]) for part in weights.split(size // 2))


def _broadcast(weights: Tensor, staging: Tensor, size: int) -> None:
    """The trainer casts each bucket, and the worker receives it straight into its weights."""
    for part, bucket in _buckets(weights, staging, size):
        dist.broadcast(bucket.copy_(part) if dist.get_rank() == 0 else part, 0)
    dist.barrier()


def _start(rank: int, meeting: str, dtype: torch.dtype) -> tuple[Any, Tensor, dict[str, Tensor]]:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    shapes = [torch.Size(shape) for shape in gpt2_small_shapes()]
    flat = torch.empty(sum(shape.numel() for shape in shapes), dtype=dtype).fill_(1)
    parts = zip(flat.split([shape.numel() for shape in shapes]), shapes, strict=True)
    named = {str(place): part.view(shape) for place, (part, shape) in enumerate(parts)}
    return importlib.import_module("lockstep_torch"), flat, named


def _serve(meeting: str) -> None:
    ls, flat, named = _start(1, meeting, torch.bfloat16)
    for _, options in CASES.values():
        before = _resident()
        with ls.RolloutWorker(named, job=meeting, id=0, **options) as worker:
            while (event := worker.receive()).kind != "trainers_ended":
                if event.message == b"memory":
                    worker.send(str(_resident() - before).encode())
                elif event.kind == "message":
                    flat[::1000] = 0
                    dist.barrier()
                    _broadcast(flat, flat, int(event.message))
                    worker.send(str(int(worker.verify())).encode())
    os._exit(0)  # Gloo's threads can abort a process that exits in the ordinary way.


class _Trainer:
    def __init__(self, meeting: str) -> None:
        self.meeting = meeting
        self.ls, self.flat, self.named = _start(0, meeting, torch.float32)
        self.flat.uniform_(1, 2)
        self.size = 2 * len(self.flat)
        self.spare = torch.ones(3 * len(self.flat), dtype=torch.uint8)
        self.staging = torch.ones(max(GLOO_BUCKETS) // 2, dtype=torch.bfloat16)
        self.changed = torch.arange(0, len(self.flat) - 100, 100)
        self.changed += torch.randint_like(self.changed, 100)
        self.copies: list[float] = []
        self.broadcasts: list[float] = []

    def ask(self, pool: Any, question: bytes = b"") -> int:
        if question:
            pool.send(0, question)
        answer = pool.receive()
        if answer.kind != "message":
            raise RuntimeError(f"the worker was lost: {answer.reason}")
        return int(answer.message)

    def time_peers(self, pool: Any) -> None:
        memory = self.spare.data_ptr(), self.flat.data_ptr(), len(self.spare)
        self.copies.append(seconds_of(partial(ctypes.memmove, *memory)))
        for size in GLOO_BUCKETS:
            pool.send(0, str(size).encode())
            dist.barrier()
            self.broadcasts.append(seconds_of(partial(_broadcast, self.flat, self.staging, size)))
            if not self.ask(pool):
                raise RuntimeError("Gloo gave other weights")

    def measure(self, name: str, rounds: int) -> tuple[float, str]:
        """The fastest update's seconds, and the rest of its row."""
        before, samples = _resident(), []
        with self.ls.WorkerPool(
            self.ls.LOCAL, self.named, job=self.meeting, **CASES[name][0]
        ) as pool:
            pool.receive()
            for version in range(rounds + 1):
                self.flat[self.changed] *= -1
                began = time.perf_counter()
                sent = pool.publish(version).bytes
                samples.append(time.perf_counter() - began)
                theirs = self.ask(pool, b"memory")  # It also waits for a staged worker's switch.
                if version == 1:
                    memory = f"{(_resident() - before) / 1e6:.0f} | {theirs / 1e6:.0f}"
                if version >= 1 and len(self.copies) < rounds:  # In turn with the first case.
                    self.time_peers(pool)
        return min(samples[1:]), f"{sent / self.size:.1%} | {memory}"


def compare(rounds: int) -> str:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        meeting = f"{folder}/meeting"
        context = multiprocessing.get_context("fork")
        context.Process(target=_serve, args=(meeting,), daemon=True).start()
        trainer = _Trainer(meeting)
        measured = {name: trainer.measure(name, rounds) for name in CASES}
    copy, gloo = min(trainer.copies), min(trainer.broadcasts)
    measured["A copy with the same traffic to memory"] = copy, " | | "
    measured["`torch.distributed.broadcast` over Gloo"] = gloo, "100.0% | | "
    return table(
        "Update | ms | Of the copy's speed | Gloo's time over it | Bytes sent "
        "| Trainer's extra MB | Worker's",
        (
            f"{name} | {short(1e3 * took)} | {copy / took:.0%} | {gloo / took:.1f}x | {rest}"
            for name, (took, rest) in measured.items()
        ),
    )
