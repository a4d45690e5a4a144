"""The peers of each CUDA benchmark, and how they are timed."""

import time
from collections.abc import Callable
from functools import partial

import torch

from . import copies, liger, logprobs, per_token
from .case import Case, check_agreement

# These suit a CPU's caches, and on a GPU would only be thousands of small launches.
FOR_THE_CPU = {"eager/sums-chunked", "eager/by-hand", "eager/loop", "eager/lean-loop"}
FOR_THE_CPU |= {"compile/logsumexp", "compile/buckets"}  # Slow to compile, and never the fastest.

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


def seconds_each(call: Call) -> float:
    """As lockstep's side: the best of several trains of calls, by the device's clock."""
    call()
    if torch.get_default_device().type != "cuda":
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


def time_peers(name: str, shrink: int) -> dict[str, float | str]:
    """The least seconds for "eager", "compile" and "liger", or why there are none."""
    make_case, make_liger = makers(name, shrink)
    results: dict[str, float | str] = {}
    torch.manual_seed(0)
    torch.compiler.reset()
    if make_case is not None:
        try:
            case = make_case()
            case.variants = {k: run for k, run in case.variants.items() if k not in FOR_THE_CPU}
            check_agreement(case)
            times = [(seconds_each(run), form.split("/")[0]) for form, run in case.variants.items()]
            results |= {kind: seconds for seconds, kind in sorted(times, reverse=True)}
        except RuntimeError as cause:  # Such as too little memory, or no compiler for Triton.
            results["eager"] = results["compile"] = type(cause).__name__
        case = Case({})  # Its tensors make room for Liger's.
    if make_liger is not None:
        try:
            results["liger"] = seconds_each(make_liger())
        except ModuleNotFoundError:
            results["liger"] = "not installed"
        except (RuntimeError, ValueError, TypeError) as cause:
            results["liger"] = type(cause).__name__
    return results
