"""A loss from hidden states, forward and backward: time and peak memory, over PyTorch's BLAS.

Each run has a process of its own, whose peak resident size counts every allocator.
"""

import importlib
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Shape = tuple[int, int, int]
# Tokens, vocabulary and features: the output layers of Qwen2.5-0.5B and of SmolLM2-135M.
SHAPES: dict[str, Shape] = {"large": (4096, 151936, 896), "small": (1024, 49152, 576)}
FORMS = {
    "one call": "`linear_loss`",
    "two calls": "`linear_logprobs` and `policy_loss`",
    "pytorch": "PyTorch's `cross_entropy`",
}
ROWS = 4


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def _loss(form: str, hidden: Tensor, weight: Tensor, tokens: Tensor, mask: Tensor) -> Any:
    """The sum of the live tokens' negative log-probs."""
    if form == "pytorch":
        targets = tokens.masked_fill(~mask, -100).view(-1)
        logits = hidden.flatten(0, 1) @ weight.T
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    binding = importlib.import_module("lockstep_torch")
    loss = {"advantages": torch.ones(ROWS), "mask": mask, "normalizer": 1, "objective": "reinforce"}
    if form == "one call":
        return binding.linear_loss(hidden, weight, tokens, old_logprobs=None, **loss).loss
    logprobs = binding.linear_logprobs(hidden, weight, tokens, mask=mask)[0]
    return binding.policy_loss(logprobs, old_logprobs=logprobs, **loss)


def _run(form: str, shape: Shape, masked: float, threads: int) -> tuple[float, int, float]:
    """Seconds, peak bytes beyond the operands and their gradients, and a check on the result."""
    importlib.import_module("lockstep_torch")
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    length, vocabulary, features = shape[0] // ROWS, shape[1], shape[2]
    hidden = torch.randn(ROWS, length, features, requires_grad=True)
    weight = torch.randn(vocabulary, features).mul_(0.05).requires_grad_()
    tokens = torch.randint(vocabulary, hidden.shape[:2])
    mask = (torch.arange(length) < (1 - masked) * length).expand_as(tokens)
    forget_peak()
    before, began = resident_bytes("VmRSS"), time.perf_counter()
    gradients = torch.autograd.grad(_loss(form, hidden, weight, tokens, mask), (hidden, weight))
    seconds = time.perf_counter() - began
    extra = resident_bytes("VmHWM") - before - hidden.nbytes - weight.nbytes
    return seconds, extra, sum(each.norm(dim=-1).sum().item() for each in gradients)


def compare(shape: Shape, threads: int, rounds: int) -> None:
    def alone(form: str, masked: float) -> tuple[float, int, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_run, form, shape, masked, threads).result()

    print(f"{' x '.join(map(str, shape))} in f32, {threads} thread(s)\n")
    print("| Masked | Form | Time, s | Speed over PyTorch | Over two calls | Peak, MB |")
    print("| --: | --- | --: | --: | --: | --: |")
    for masked in (0.25, 0):
        runs = [[alone(form, masked) for form in FORMS] for _ in range(rounds)]
        best = dict(zip(FORMS, map(min, zip(*runs, strict=True)), strict=True))
        for form, (seconds, extra, check) in best.items():
            if not abs(check / best["pytorch"][2] - 1) < 1e-4:
                raise RuntimeError(f"the gradients differ: {check} against {best['pytorch'][2]}")
            print(
                f"| {masked:.0%} | {FORMS[form]} | {seconds:.2f} "
                f"| {best['pytorch'][0] / seconds:.2f}x | {best['two calls'][0] / seconds:.2f}x "
                f"| {extra / 1e6:.0f} |",
                flush=True,
            )
