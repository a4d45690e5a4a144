"""The peers of each CUDA benchmark, and how they are timed."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import torch

from . import copies, liger, logprobs, per_token
from .case import Case, check_agreement

# These suit a CPU's caches, and on a GPU would only be thousands of small launches.
FOR_THE_CPU = {"eager/sums-chunked", "eager/by-hand", "eager/loop", "eager/lean-loop"}

Call = Callable[[], object]


def makers(name: str, shrink: int) -> tuple[Callable[[], Case] | None, Callable[[], Call] | None]:
    """What builds PyTorch's formulations of a benchmark, and what builds Liger's."""
    operation, *details = name.split("/")
    if operation in ("logprobs", "logprobs_then_grad"):
        rows, vocab = map(int, details[1].split("x"))
        shape = max(rows // shrink, 1), vocab, details[0], operation != "logprobs"
        return partial(logprobs.logprobs, *shape), partial(liger.logprobs, *shape)
    if operation in ("embed", "embed_grad"):
        table = 151936 // shrink, 4096, 32768 // shrink, details[0]
        forward = operation == "embed"
        theirs = partial(liger.embedding, *table) if forward else None
        return partial(copies.embedding, not forward, *table), theirs
    if operation == "pack":
        return partial(copies.flatten, *details), None
    if operation in ("gae", "whiten", "losses"):
        return partial(getattr(per_token, operation), max(64 // shrink, 1), 1024), None
    return None, None


def seconds_each(call: Call, device: torch.device) -> float:
    """As lockstep's side: the best of several trains of calls, by the device's clock."""
    call()
    if device.type != "cuda":
        began_at = time.perf_counter()
        call()
        return time.perf_counter() - began_at
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(5):
        call()
        began.record()
        for _ in range(10):
            call()
        ended.record()
        ended.synchronize()
        times.append(float(began.elapsed_time(ended)) / 1e4)
    return min(times)


@contextmanager
def reported(what: str) -> Iterator[None]:
    """A peer may lack memory, a compiler or a function. That must not end the table."""
    try:
        yield
    except Exception as cause:
        print(f"{what}: {type(cause).__name__}: {str(cause)[:200]}", file=sys.stderr)


def time_pytorch(name: str, make: Callable[[], Case], device: torch.device) -> dict[str, float]:
    least: dict[str, float] = {}
    with device:  # Only here, since a default device slows every call.
        case = make()
    forms = [form for form in case.variants.items() if form[0] not in FOR_THE_CPU]
    for form, run in forms:
        with reported(f"{name}, {form}"):
            check_agreement(Case(dict([forms[0], (form, run)]), case.tolerance))
            kind = form.split("/")[0]
            least[kind] = min(seconds_each(run, device), least.get(kind, math.inf))
    return least


def time_peers(name: str, device: torch.device, shrink: int) -> dict[str, float | str]:
    """The least seconds for "eager", "compile" and "liger", or why there are none."""
    make_case, make_liger = makers(name, shrink)
    results: dict[str, float | str] = {}
    torch.manual_seed(0)
    torch.compiler.reset()
    if make_case is not None:
        results |= {"eager": "failed", "compile": "failed"}
        with reported(name):
            results |= time_pytorch(name, make_case, device)
    if make_liger is not None and find_spec("liger_kernel") is None:
        results["liger"] = "not installed"
    elif make_liger is not None:
        results["liger"] = "failed"
        with reported(f"{name}, Liger"):
            with device:
                run = make_liger()
            results["liger"] = seconds_each(run, device)
    return results
