"""A list of tokens for each position, on the shapes and options of rl_lists.cpp.

PyTorch's forms of a kept set gather it, and assume what lockstep checks: that it has its token, and
no repeats.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from .case import Case, Tensors, compiled
from .trainers import both_ways

TOKENS, VOCAB, LISTED = 512, 50257, 50


def _lists() -> Tensor:
    return 1000 * torch.arange(LISTED) + torch.randint(1000, (TOKENS, LISTED))


def _case(
    forms: Sequence[Callable[..., Tensor]], trained: Tensors, others: Tensors, backward: bool
) -> Case:
    def run(function: Callable[..., Tensor]) -> Tensors:
        value = function(*trained, *others)
        if not backward:
            return (value,)
        return (value, *torch.autograd.grad(value, trained, torch.ones_like(value)))

    for each in trained:
        each.requires_grad_(backward)
    return Case(
        {
            f"{way}/{form.__name__}": partial(run, prepare(form))
            for form in forms
            for way, prepare in (("eager", lambda plain: plain), ("compile", compiled))
        }
    )


def _over_set(gathered: Tensor, kept: Tensor, tokens: Tensor) -> Tensor:
    logprobs = gathered.masked_fill(kept < 0, -torch.inf).log_softmax(1)
    return torch.where(kept == tokens[:, None], logprobs, 0).sum(1)


def kept_logprobs(backward: bool) -> Case:
    def gather(logits: Tensor, kept: Tensor, tokens: Tensor) -> Tensor:
        return _over_set(logits.gather(1, kept.clamp(min=0)), kept, tokens)

    kept = _lists()
    return _case([gather], [2 * torch.randn(TOKENS, VOCAB)], [kept, kept[:, 0].clone()], backward)


def kept_head(backward: bool) -> Case:
    def rows(hidden: Tensor, weight: Tensor, kept: Tensor, tokens: Tensor) -> Tensor:
        listed = torch.nn.functional.embedding(kept.clamp(min=0), weight)
        return _over_set((listed * hidden[:, None]).sum(2), kept, tokens)

    def bmm(hidden: Tensor, weight: Tensor, kept: Tensor, tokens: Tensor) -> Tensor:
        listed = torch.nn.functional.embedding(kept.clamp(min=0), weight)
        return _over_set((listed @ hidden[..., None])[..., 0], kept, tokens)

    kept, head = _lists(), [torch.randn(TOKENS, 768), torch.randn(VOCAB, 768) / 20]
    return _case([rows, bmm], head, [kept, kept[:, 0].clone()], backward)


def logprobs_at(backward: bool) -> Case:
    def log_softmax(logits: Tensor, tokens: Tensor) -> Tensor:
        return logits.log_softmax(1).gather(1, tokens)

    def logsumexp(logits: Tensor, tokens: Tensor) -> Tensor:
        return logits.gather(1, tokens) - logits.logsumexp(1, True)

    return _case([log_softmax, logsumexp], [2 * torch.randn(TOKENS, VOCAB)], [_lists()], backward)


def sampling(penalises: bool) -> Case:
    def draw(logits: Tensor, earlier: Tensor, uniform: Tensor) -> Tensors:
        changed = logits
        if penalises:
            seen = logits.gather(1, earlier)
            changed = logits.scatter(
                1, earlier, torch.where(seen > 0, seen / 1.2, seen * 1.2) - 0.3
            )
            changed.scatter_add_(1, earlier, torch.full_like(seen, -0.3))
        top, kept = changed.topk(LISTED)
        place = (top.softmax(1).cumsum(1) < uniform).sum(1, keepdim=True).clamp(max=LISTED - 1)
        tokens = kept.gather(1, place)
        return tokens, logits.gather(1, tokens) - logits.logsumexp(1, True), kept

    earlier = torch.randint(151936, (6, 1024))
    return both_ways(draw, 4 * torch.randn(6, 151936), earlier, torch.rand(6, 1))
