"""What the formulations of one operation share, and how they are timed."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}

Tensors = Sequence[Tensor]
Formulation = Callable[..., Tensors]


@dataclass
class Case:
    """Formulations named "by-hand" are tuned further than trainers go, and use no autograd."""

    variants: dict[str, Formulation]
    tolerance: float = 1e-3  # Allowed disagreement, relative to the largest value.


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def check_agreement(case: Case) -> None:
    """Run each formulation once, which also compiles it. Raise if one differs from the first."""
    reference: Tensors | None = None
    for name, run in case.variants.items():
        results = run()
        reference = results if reference is None else reference
        for got, expected in zip(results, reference, strict=False):
            stride = got.numel() // 1_000_003 + 1
            a, b = (t.detach().reshape(-1)[::stride].double() for t in (got, expected))
            difference = ((a - b).abs().max() / b.abs().max().clamp_min(1e-30)).item()
            if not difference <= case.tolerance:
                raise RuntimeError(f"{name} differs from the first formulation by {difference:.2g}")


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def fastest_call(run: Formulation, seconds: float) -> float:
    """The fastest of at least two calls, so that one runs on warm caches."""
    gc.disable()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    gc.enable()
    return min(times)
