"""Log-probs from hidden states, forward and backward: time and peak memory, over PyTorch's BLAS.

Each run has a process of its own, whose peak resident size counts every allocator.
"""

import importlib
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

TOKENS, VOCABULARY, FEATURES = 4096, 151936, 896  # The output layer of Qwen2.5-0.5B.


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def _run(fused: bool, masked: float, threads: int) -> tuple[float, int, float]:
    """Seconds, peak bytes beyond the operands and their gradients, and a check on the result."""
    binding = importlib.import_module("lockstep_torch")
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    hidden = torch.randn(4, TOKENS // 4, FEATURES, requires_grad=True)
    weight = torch.randn(VOCABULARY, FEATURES).mul_(0.05).requires_grad_()
    tokens = torch.randint(VOCABULARY, hidden.shape[:2])
    mask = (torch.arange(TOKENS // 4) < (1 - masked) * TOKENS // 4).expand_as(tokens)
    forget_peak()
    before, began = resident_bytes("VmRSS"), time.perf_counter()
    if fused:
        loss = -binding.linear_logprobs(hidden, weight, tokens, mask=mask)[0].sum()
    else:
        targets = tokens.masked_fill(~mask, -100).view(-1)
        loss = torch.nn.functional.cross_entropy(
            hidden.view(TOKENS, -1) @ weight.T, targets, reduction="sum"
        )
    gradients = torch.autograd.grad(loss, (hidden, weight))
    seconds = time.perf_counter() - began
    extra = resident_bytes("VmHWM") - before - hidden.nbytes - weight.nbytes
    return seconds, extra, sum(each.norm(dim=-1).sum().item() for each in gradients)


def compare(threads: int, rounds: int) -> None:
    def alone(fused: bool, masked: float) -> tuple[float, int, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_run, fused, masked, threads).result()

    print(f"{TOKENS} x {VOCABULARY} x {FEATURES} in f32, {threads} thread(s)\n")
    print("| Masked | lockstep, s | PyTorch, s | Ratio | lockstep, MB | PyTorch, MB | Share |")
    print("| --: | --: | --: | --: | --: | --: | --: |")
    for masked in (0.25, 0):
        runs = [(alone(True, masked), alone(False, masked)) for _ in range(rounds)]
        ours, theirs = (min(side) for side in zip(*runs, strict=True))
        if not abs(ours[2] / theirs[2] - 1) < 1e-4:
            raise RuntimeError(f"the gradients differ: {ours[2]} against {theirs[2]}")
        print(
            f"| {masked:.0%} | {ours[0]:.1f} | {theirs[0]:.1f} | {theirs[0] / ours[0]:.2f}x "
            f"| {ours[1] / 1e6:.0f} | {theirs[1] / 1e6:.0f} | {ours[1] / theirs[1]:.1%} |",
            flush=True,
        )
