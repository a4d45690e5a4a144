"""Distillation from hidden states, forward and backward: time and peak memory, over PyTorch's BLAS.

PyTorch is compiled, since eager takes more of both. Each run has a process of its own, whose
peak resident size counts every allocator.
"""

import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import Tensor

from .case import compiled
from .distillation import BETAS, terms
from .linear import forget_peak, resident_bytes
from .report import table

# The output layers of Qwen2.5-0.5B and of Qwen2.5-1.5B, for 4096 tokens.
TOKENS, VOCABULARY, FEATURES, TEACHER_FEATURES = 4096, 151936, 896, 1536
HEADING = "Loss | lockstep, s | PyTorch, s | Ratio | lockstep, MB | PyTorch, MB | Share"


def _run(is_fused: bool, beta: float, threads: int) -> tuple[float, int, float]:
    """Seconds, peak bytes beyond the operands and their gradients, and a check on the result."""
    binding = importlib.import_module("lockstep_torch")
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    hidden = torch.randn(TOKENS, FEATURES, requires_grad=True)
    weight = torch.randn(VOCABULARY, FEATURES).mul_(0.05).requires_grad_()
    teacher_hidden = torch.randn(TOKENS, TEACHER_FEATURES)
    teacher_weight = torch.randn(VOCABULARY, TEACHER_FEATURES).mul_(0.05)

    def unfused() -> Tensor:
        student, teacher = hidden @ weight.T, teacher_hidden @ teacher_weight.T
        return terms(student.log_softmax(1), teacher.log_softmax(1), beta).sum()

    def fused() -> Tensor:
        teacher = {"teacher_hidden": teacher_hidden, "teacher_weight": teacher_weight}
        loss: Tensor = binding.linear_divergence_loss(hidden, weight, **teacher, beta=beta)[0]
        return loss

    loss = fused if is_fused else compiled(unfused)
    if not is_fused:
        torch.autograd.grad(loss(), (hidden, weight))
    forget_peak()
    before, began = resident_bytes("VmRSS"), time.perf_counter()
    gradients = torch.autograd.grad(loss(), (hidden, weight))
    seconds = time.perf_counter() - began
    extra = resident_bytes("VmHWM") - before - hidden.nbytes - weight.nbytes
    return seconds, extra, sum(each.norm(dim=-1).sum().item() for each in gradients)


def compare(threads: int, rounds: int, only: str) -> str:
    def alone(is_fused: bool, beta: float) -> tuple[float, int, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_run, is_fused, beta, threads).result()

    def row(name: str, beta: float) -> str:
        runs = [(alone(True, beta), alone(False, beta)) for _ in range(rounds)]
        ours, theirs = (min(side) for side in zip(*runs, strict=True))
        if not abs(ours[2] / theirs[2] - 1) < 1e-4:
            raise RuntimeError(f"the gradients differ: {ours[2]} against {theirs[2]}")
        return (
            f"{name} | {ours[0]:.1f} | {theirs[0]:.1f} | {theirs[0] / ours[0]:.2f}x "
            f"| {ours[1] / 1e6:.0f} | {theirs[1] / 1e6:.0f} | {ours[1] / theirs[1]:.1%}"
        )

    return table(HEADING, (row(name, beta) for name, beta in BETAS.items() if only in name))
