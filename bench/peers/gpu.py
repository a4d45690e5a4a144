"""The peers of each CUDA benchmark, and how they are timed."""

import math
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import torch

from . import copies, gpu_cases, liger, logprobs, per_token
from .case import Case, check_agreement

# These suit a CPU's caches, and on a GPU would only be thousands of small launches.
FOR_THE_CPU = {"eager/sums-chunked", "eager/by-hand", "eager/loop", "eager/lean-loop"}

Call = Callable[[], object]

PACKAGES = {"liger": "liger_kernel", "flashinfer": "flashinfer"}


def makers(name: str, shrink: int) -> tuple[Callable[[], Case], dict[str, Callable[[], Call]]]:
    """What builds PyTorch's formulations of a benchmark, and what builds each other library's."""
    operation, *details = name.split("/")
    if len(details) == 2 and details[1][0].isdigit():
        rows, vocab = map(int, details[1].split("x"))
        logits = max(rows // shrink, 1), vocab, details[0]
    table = 151936 // shrink, 4096, 32768 // shrink, details[0]
    match operation:
        case "logprobs" | "logprobs_then_grad":
            shape = *logits, operation != "logprobs"
            return partial(logprobs.logprobs, *shape), {"liger": partial(liger.logprobs, *shape)}
        case "logprobs_grad":
            return partial(gpu_cases.logprobs_grad, *logits), {}
        case "sample":
            theirs = {"flashinfer": partial(gpu_cases.flashinfer_sample, *logits)}
            return partial(gpu_cases.sample, *logits), {} if details[0] == "greedy" else {**theirs}
        case "full_kl":
            return partial(gpu_cases.full_kl, *logits), {"liger": partial(liger.full_kl, *logits)}
        case "full_kl_with_grad" | "soft_cap" | "soft_cap_grad":
            return partial(getattr(gpu_cases, operation), *logits), {}
        case "embed":
            lookup = partial(liger.embedding, *table)
            return partial(copies.embedding, False, *table), {"liger": lookup}
        case "embed_grad":
            return partial(copies.embedding, True, *table), {}
        case "embed_grad_equal":
            return partial(gpu_cases.embed_grad_equal, *table[:2], 16000 // shrink, details[0]), {}
        case "norm" | "clip" | "mean" | "adamw":
            return partial(getattr(gpu_cases, operation), details[-1], shrink), {}
        case "clip_on_device":
            return partial(gpu_cases.clip, details[-1], shrink), {}
        case "pack":
            return partial(copies.flatten, *details), {}
    return partial(getattr(per_token, operation), max(64 // shrink, 1), 1024), {}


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


def time_pytorch(
    name: str, make: Callable[[], Case], device: torch.device, kinds: Collection[str]
) -> dict[str, float]:
    least: dict[str, float] = {}
    with device:  # Only here, since a default device slows every call.
        case = make()
    forms = [form for form in case.variants.items() if form[0] not in FOR_THE_CPU]
    for form, run in forms:
        kind = form.split("/")[0]
        if kind not in kinds:
            continue
        with reported(f"{name}, {form}"):
            check_agreement(Case(dict([forms[0], (form, run)]), case.tolerance))
            least[kind] = min(seconds_each(run, device), least.get(kind, math.inf))
    return least


def time_peers(
    name: str, device: torch.device, shrink: int, peers: Collection[str]
) -> dict[str, float | str]:
    """The least seconds of each of `peers` that has the operation, or why there are none."""
    make_case, others = makers(name, shrink)
    results: dict[str, float | str] = {peer: "failed" for peer in peers if peer not in PACKAGES}
    torch.manual_seed(0)
    torch.compiler.reset()
    with reported(name):
        results |= time_pytorch(name, make_case, device, peers)
    for peer, make in others.items():
        if peer not in peers:
            continue
        if find_spec(PACKAGES[peer]) is None:
            results[peer] = "not installed"
            continue
        results[peer] = "failed"
        with reported(f"{name}, {peer}"):
            with device:
                run = make()
            results[peer] = seconds_each(run, device)
    return results
