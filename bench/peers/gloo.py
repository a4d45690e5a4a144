"""Time Gloo's all-reduce as collectives.cpp times lockstep's: `python -m peers.gloo RANKS CASE...`.

A case is a number of bytes, or "coalesced". The ranks meet through a file and talk over loopback.
"""

import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.multiprocessing.spawn import start_processes

SMALL_LENGTHS = [1 + i * 2654435761 % (4 << i % 11) for i in range(300)]  # As in collectives.cpp.


def alone(tensors: list[Tensor]) -> None:
    dist.all_reduce(tensors[0])


def in_one_bucket(tensors: list[Tensor]) -> None:
    bucket = _flatten_dense_tensors(tensors)
    dist.all_reduce(bucket)
    torch._foreach_copy_(tensors, _unflatten_dense_tensors(bucket, tensors))


def greatest(value: float) -> float:
    shared = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.item()


def microseconds(call: Callable[[], object]) -> tuple[float, float]:
    """The median and the minimum."""

    def sample(batch: int) -> float:
        dist.barrier()
        began = time.perf_counter()
        for _ in range(batch):
            call()
        return greatest(time.perf_counter() - began) / batch

    batch = max(1, int(2e-3 / sample(1)))
    samples: list[float] = []
    began = time.perf_counter()
    while len(samples) < 5 or greatest(time.perf_counter() - began) < 0.25:
        samples.append(sample(batch))
    return 1e6 * statistics.median(samples), 1e6 * min(samples)


def time_sum(reduce: Callable[[list[Tensor]], object], lengths: list[int]) -> tuple[float, float]:
    ranks = dist.get_world_size()
    tensors = [torch.full((length,), dist.get_rank() + 1.0) for length in lengths]
    reduce(tensors)
    for tensor in tensors:
        if not tensor.eq(ranks * (ranks + 1) // 2).all():
            raise RuntimeError("Gloo gave a wrong sum")
        tensor.zero_()
    return microseconds(partial(reduce, tensors))


def run_rank(rank: int, ranks: int, meeting: str, cases: list[str]) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, timedelta(seconds=60), world_size=ranks, rank=rank)
    for case in cases:
        if case == "coalesced":
            ways = (in_one_bucket, dist.all_reduce_coalesced)
            median, least = min(time_sum(way, SMALL_LENGTHS) for way in ways)
        else:
            median, least = time_sum(alone, [int(case) // 4])
        if rank == 0:
            print(json.dumps({"case": case, "gloo": median, "gloo min": least}), flush=True)
    dist.destroy_process_group()


def main() -> None:
    ranks = int(sys.argv[1])
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_DISTRIBUTED_DEBUG="OFF")
    with tempfile.TemporaryDirectory() as folder:
        arguments = (ranks, f"file://{folder}/meeting", sys.argv[2:])
        start_processes(run_rank, arguments, ranks, start_method="fork")


if __name__ == "__main__":
    main()
