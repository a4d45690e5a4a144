"""Distillation, on the shapes and options of rl_distillation.cpp."""

from collections.abc import Callable

import torch
from torch import Tensor

from .case import Case
from .trainers import both_ways, with_gradient

BETAS = {"forward_kl": 0.0, "reverse_kl": 1.0, "jsd": 0.3}


def terms(student: Tensor, teacher: Tensor, beta: float) -> Tensor:
    """From log-probs. The mixture is made of probabilities, which is faster than `logsumexp`."""
    if beta == 0:
        return teacher.exp() * (teacher - student)
    if beta == 1:
        return student.exp() * (student - teacher)
    p, q = beta * teacher.exp(), (1 - beta) * student.exp()
    mixture = (p + q).clamp_min(1e-37).log()
    return p * (teacher - mixture) + q * (student - mixture)


def _case(divergence: Callable[..., Tensor], backward: bool, *operands: Tensor) -> Case:
    if backward:
        return with_gradient(divergence, *operands)
    return both_ways(lambda *both: (divergence(*both),), *operands)


def from_logits(beta: float, backward: bool) -> Case:
    def divergence(student: Tensor, teacher: Tensor) -> Tensor:
        return terms(student.log_softmax(1), teacher.log_softmax(1), beta).sum(1)

    return _case(divergence, backward, *(2 * torch.randn(128, 50257) for _ in range(2)))


def from_top_k(beta: float, backward: bool) -> Case:
    def divergence(student: Tensor, teacher: Tensor) -> Tensor:
        rests = [(1 - each.exp().sum(1)).clamp_min(1e-7).log() for each in (student, teacher)]
        return terms(student, teacher, beta).sum(1) + terms(rests[0], rests[1], beta)

    return _case(divergence, backward, *(torch.randn(16384, 32) / 2 - 4.5 for _ in range(2)))
