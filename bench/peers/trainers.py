"""The math that trainers have beyond PPO's, on the shapes and options of rl_trainers.cpp."""

import importlib
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .case import Case, Formulation, Tensors, compiled
from .per_token import GAMMA, discounts, right_padded_mask

ROWS, STEPS = 64, 1024


def both_ways(function: Formulation, *operands: Tensor) -> Case:
    return Case(
        {"eager": partial(function, *operands), "compile": partial(compiled(function), *operands)}
    )


def _eager(function: Formulation, *operands: Tensor) -> Case:
    """For results whose size depends on the data, which torch.compile would not fuse."""
    return Case({"eager": partial(function, *operands)})


def with_gradient(loss: Callable[..., Tensor], first: Tensor, *others: Tensor) -> Case:
    def run(function: Callable[..., Tensor]) -> Tensors:
        value = function(first, *others)
        return (value, *torch.autograd.grad(value, first, torch.ones_like(value)))

    first.requires_grad_()
    return Case(
        {"eager/autograd": partial(run, loss), "compile/autograd": partial(run, compiled(loss))}
    )


def policy(kind: str) -> Case:
    def loss(
        logprobs: Tensor, old: Tensor, ref: Tensor, advantages: Tensor, mask: Tensor
    ) -> Tensor:
        log_ratio = logprobs - old
        if kind == "gspo":
            log_ratio = (log_ratio * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
        ratio = log_ratio.exp()
        if kind == "cispo":
            losses = -ratio.clamp(0.8, 1.2).detach() * advantages * logprobs
        elif kind == "sapo":
            sharpness = torch.where(advantages > 0, 1, 1.05)
            losses = -advantages * 4 / sharpness * torch.sigmoid(sharpness * (ratio - 1))
        else:
            losses = -torch.minimum(advantages * ratio, advantages * ratio.clamp(0.8, 1.2))
        if kind == "grpo":
            losses = losses + 0.04 * ((ref - logprobs).exp() - (ref - logprobs) - 1)
        return (losses * mask).sum() / mask.sum()

    old = torch.randn(ROWS, STEPS)
    logprobs, ref = (old + 0.2 * torch.randn(ROWS, STEPS) for _ in range(2))
    on_kink = (((logprobs - old).exp() - 1).abs() - 0.2).abs() < 1e-4
    return with_gradient(
        loss,
        torch.where(on_kink, old, logprobs),
        old,
        ref,
        torch.randn(ROWS, 1),
        right_padded_mask(ROWS, STEPS),
    )


def _importance_weights(mask: Tensor, old: Tensor, rollout: Tensor, _: Tensor) -> Tensors:
    return ((old - rollout).clamp(-20, 20).exp().clamp(max=2) * mask,)


def _weights_skipping_nan(mask: Tensor, old: Tensor, rollout: Tensor, _: Tensor) -> Tensors:
    return ((old - rollout).nan_to_num().clamp(-20, 20).exp().clamp(max=2) * mask,)


def _normalize_weights(mask: Tensor, weights: Tensor, *_: Tensor) -> Tensors:
    live = weights * mask
    return (live * (mask.sum() / live.sum()),)


def _drop_stale_rows(mask: Tensor, logprobs: Tensor, rollout: Tensor, by_row: Tensor) -> Tensors:
    drift = ((rollout - logprobs) * mask).sum(1) / mask.sum(1)
    return (((by_row >= 0) | (drift <= 0))[:, None] * mask,)


def _keep_above_quantile(mask: Tensor, values: Tensor, *_: Tensor) -> Tensors:
    live = values[mask != 0]
    return ((values >= live.kthvalue(int(0.8 * len(live))).values) * mask,)


def _sum_tokens(mask: Tensor, values: Tensor, *_: Tensor) -> Tensors:
    return ((values * mask).sum(1),)


def _spread_to_tokens(mask: Tensor, _: Tensor, __: Tensor, by_row: Tensor) -> Tensors:
    return (by_row[:, None] * mask,)


PER_TOKEN: dict[str, Formulation] = {
    "importance_weights": _importance_weights,
    "weights_skipping_nan": _weights_skipping_nan,
    "normalize_weights": _normalize_weights,
    "drop_stale_rows": _drop_stale_rows,
    "keep_above_quantile": _keep_above_quantile,
    "sum_tokens": _sum_tokens,
    "spread_to_tokens": _spread_to_tokens,
}


def per_token(name: str) -> Case:
    first = torch.randn(ROWS, STEPS) + 1
    operands = (
        right_padded_mask(ROWS, STEPS),
        first,
        first + 0.2 * torch.randn(ROWS, STEPS),
        torch.randn(ROWS),
    )
    return (_eager if name == "keep_above_quantile" else both_ways)(PER_TOKEN[name], *operands)


def discounted_returns() -> Case:
    def by_blocks(rewards: Tensor, mask: Tensor, within: Tensor, across: Tensor) -> Tensors:
        local = (rewards * mask).view(ROWS, -1, 32) @ within
        carried = torch.nn.functional.pad(local[:, 1:, 0], (0, 1)) @ across
        return (local.addcmul_(carried[:, :, None], GAMMA * within[-1]).view_as(rewards),)

    return both_ways(
        by_blocks,
        torch.randn(ROWS, STEPS),
        right_padded_mask(ROWS, STEPS),
        discounts(32, GAMMA),
        discounts(STEPS // 32, GAMMA**32),
    )


def response_mask() -> Case:
    def mark(tokens: Tensor) -> Tensors:
        ends = (tokens == 2).int()
        return (ends.cumsum(1) - ends == 0,)

    return both_ways(mark, torch.where(right_padded_mask(ROWS, STEPS) != 0, 5, 2))


def turns_mask() -> Case:
    def mark(tokens: Tensor, generated: Tensor, columns: Tensor) -> Tensors:
        end = ((columns + 1) * generated).amax(1, keepdim=True)
        begin = ((columns + 1) * (~generated & (columns < end))).amax(1, keepdim=True)
        stops = (tokens == 2) & (columns >= begin)
        return (generated & (columns <= torch.where(stops, columns, STEPS).amin(1, keepdim=True)),)

    live, columns = right_padded_mask(ROWS, STEPS) != 0, torch.arange(STEPS, dtype=torch.int32)
    tokens = torch.where(columns % 150 == 99, 2, 5) * live
    return both_ways(mark, tokens, live & (columns % 150 < 100), columns)


def documents(wants_positions: bool) -> Case:
    """These formulations take no holes inside a document, which lockstep does."""

    def starts_of(mask: Tensor) -> Tensor:
        return mask != torch.nn.functional.pad(mask[:, :-1], (1, 0))

    def positions(mask: Tensor, columns: Tensor) -> Tensors:
        return ((columns - (columns * starts_of(mask)).cummax(1).values) * (mask != 0),)

    def offsets(mask: Tensor, _: Tensor) -> Tensors:
        live = mask != 0
        rows, columns = (starts_of(mask) & live).nonzero(as_tuple=True)
        ends = torch.nn.functional.pad(live.sum(1).cumsum(0), (1, 0))
        return (torch.cat([ends[rows] + columns, ends[-1:]]),)

    columns = torch.arange(STEPS)
    mask = (columns // 150 + 1) * right_padded_mask(ROWS, STEPS).long()
    return (
        both_ways(positions, mask, columns) if wants_positions else _eager(offsets, mask, columns)
    )


def padding(removes: bool) -> Case:
    """Restoring is given the places, which removing has found."""

    def remove(values: Tensor, mask: Tensor) -> Tensors:
        places = mask.view(-1).nonzero().view(-1)
        return values.view(-1).index_select(0, places), mask.sum(1).cumsum(0)

    def restore(values: Tensor, places: Tensor) -> Tensors:
        return (values.new_zeros(ROWS * STEPS).index_copy_(0, places, values),)

    mask = right_padded_mask(ROWS, STEPS)
    places = mask.view(-1).nonzero().view(-1)
    return (
        _eager(remove, torch.randn(ROWS, STEPS), mask)
        if removes
        else both_ways(restore, torch.randn(len(places)), places)
    )


def verl_groups(function: str) -> Case:
    """Raises `ModuleNotFoundError` without verl."""
    estimate = getattr(importlib.import_module("verl.trainer.ppo.core_algos"), function)
    mask, groups = right_padded_mask(512, STEPS), (torch.randperm(512) // 8).numpy()
    return Case(
        {f"verl/{function}": partial(estimate, torch.randn(512, STEPS) * mask, mask, groups)}
    )


def full_kl(backward: bool) -> Case:
    def divergence(logits: Tensor, ref: Tensor) -> Tensor:
        logprobs = logits.log_softmax(1)
        return (logprobs.exp() * (logprobs - ref.log_softmax(1))).sum(1)

    logits, ref = 2 * torch.randn(128, 50257), 2 * torch.randn(128, 50257)
    if backward:
        return with_gradient(divergence, logits, ref)
    return both_ways(lambda *both: (divergence(*both),), logits, ref)


def soft_cap() -> Case:
    return both_ways(lambda logits: (30 * (logits / 30).tanh(),), 20 * torch.randn(128, 50257))


def top_p(deviation: float) -> Case:
    def by_sorting(logits: Tensor, uniform: Tensor) -> Tensors:
        ordered, tokens = logits.sort(1, descending=True)
        totals = ordered.softmax(1).cumsum(1)
        last = torch.searchsorted(totals, torch.full_like(uniform, 0.9))
        place = torch.searchsorted(totals, uniform * totals.gather(1, last))
        return tokens.gather(1, place), ordered.gather(1, place) - ordered.logsumexp(1, True)

    return _eager(by_sorting, deviation * torch.randn(6, 151936), torch.rand(6, 1))
