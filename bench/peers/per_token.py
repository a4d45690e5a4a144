"""GAE, whitening and the PPO losses, over right-padded rows."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, Formulation, Tensors, compiled

GAMMA, LAMBDA, CLIP, VALUE_WEIGHT = 0.99, 0.95, 0.2, 0.5


def right_padded_mask(rows: int, steps: int) -> Tensor:
    lengths = torch.randint(steps // 2, steps + 1, (rows, 1))
    return (torch.arange(steps) < lengths).float()


def gae_loop(rewards: Tensor, values: Tensor, mask: Tensor) -> Tensors:
    rewards, values = rewards * mask, values * mask
    steps, last, out = rewards.shape[1], torch.zeros(()), []
    for t in reversed(range(steps)):
        following = values[:, t + 1] if t + 1 < steps else 0.0
        delta = rewards[:, t] + GAMMA * following - values[:, t]
        last = delta + GAMMA * LAMBDA * last
        out.append(last)
    advantages = torch.stack(out[::-1], 1)
    return advantages, advantages + values


def td_errors(rewards: Tensor, values: Tensor, mask: Tensor) -> Tensors:
    values = values * mask
    return (rewards + GAMMA * F.pad(values[:, 1:], (0, 1)) - values) * mask, values


def gae_lean_loop(rewards: Tensor, values: Tensor, mask: Tensor) -> Tensors:
    """The same loop with everything but one in-place add hoisted out of it."""
    delta, values = td_errors(rewards, values, mask)
    by_step = delta.t().contiguous()
    columns = by_step.unbind()
    for t in range(len(columns) - 2, -1, -1):
        columns[t].add_(columns[t + 1], alpha=GAMMA * LAMBDA)
    advantages = by_step.t().contiguous()
    return advantages, advantages + values


def gae_doubling(rewards: Tensor, values: Tensor, mask: Tensor) -> Tensors:
    """log2(steps) shifted adds."""
    advantages, values = td_errors(rewards, values, mask)
    decay, shift = GAMMA * LAMBDA, 1
    while shift < advantages.shape[1]:
        advantages[:, :-shift] += decay * advantages[:, shift:]
        decay, shift = decay * decay, 2 * shift
    return advantages, advantages + values


def discounts(size: int, decay: float) -> Tensor:
    """Entry (i, j) is decay ** (i - j) on and below the diagonal, and never subnormal."""
    gap = torch.arange(size)[:, None] - torch.arange(size)
    matrix = (decay ** gap.clamp_min(0).double()).tril()
    return matrix.masked_fill(matrix < 1e-20, 0).float()


def gae_matmul(
    within: Tensor, across: Tensor, rewards: Tensor, values: Tensor, mask: Tensor
) -> Tensors:
    """One product scans inside each block, and a second carries between the blocks."""
    delta, values = td_errors(rewards, values, mask)
    local = delta.view(len(delta), -1, len(within)) @ within
    carried = F.pad(local[:, 1:, 0], (0, 1)) @ across
    fading = GAMMA * LAMBDA * within[-1]
    advantages = local.addcmul_(carried[:, :, None], fading).view_as(delta)
    return advantages, advantages + values


def gae(rows: int, steps: int) -> Case:
    args = torch.randn(rows, steps), torch.randn(rows, steps), right_padded_mask(rows, steps)
    block = 32 if steps <= 4096 else 64
    decay = GAMMA * LAMBDA
    matrices = discounts(block, decay), discounts(steps // block, decay**block)
    forms: dict[str, Formulation] = {
        "eager/loop": gae_loop,
        "eager/lean-loop": gae_lean_loop,
        "eager/doubling": gae_doubling,
        "eager/matmul-by-hand": partial(gae_matmul, *matrices),
        "compile/matmul-by-hand": partial(compiled(gae_matmul), *matrices),
    }
    variants: dict[str, Formulation] = {name: partial(fn, *args) for name, fn in forms.items()}
    return Case(variants)


def whiten_plain(x: Tensor, mask: Tensor) -> Tensors:
    count = mask.sum()
    centred = x - (x * mask).sum() / count
    variance = (centred * centred * mask).sum() / (count - 1)
    return (centred * torch.rsqrt(variance + 1e-8) * mask,)


def whiten_in_place(x: Tensor, mask: Tensor) -> Tensors:
    count = mask.sum()
    centred = (x - torch.dot(x.view(-1), mask.view(-1)) / count).mul_(mask)
    variance = torch.dot(centred.view(-1), centred.view(-1)) / (count - 1)
    return (centred.mul_(torch.rsqrt(variance + 1e-8)),)


def whiten_moments(x: Tensor, mask: Tensor) -> Tensors:
    """One pass for all three sums; in f32 it loses digits when the mean is large."""
    count, total, squares = mask.sum(), (x * mask).sum(), (x * x * mask).sum()
    variance = (squares - total * total / count) / (count - 1)
    return ((x - total / count) * torch.rsqrt(variance + 1e-8) * mask,)


def whiten(rows: int, steps: int) -> Case:
    args = torch.randn(rows, steps) + 1, right_padded_mask(rows, steps)
    forms: dict[str, Formulation] = {
        "eager/plain": whiten_plain,
        "eager/in-place": whiten_in_place,
        "compile/plain": compiled(whiten_plain),
        "compile/by-hand": compiled(whiten_moments),
    }
    variants: dict[str, Formulation] = {name: partial(fn, *args) for name, fn in forms.items()}
    return Case(variants)


def ppo_loss(
    logp: Tensor,
    values: Tensor,
    old_logp: Tensor,
    old_values: Tensor,
    advantages: Tensor,
    returns: Tensor,
    mask: Tensor,
) -> Tensor:
    ratio = (logp - old_logp).exp()
    policy = -torch.minimum(advantages * ratio, advantages * ratio.clamp(1 - CLIP, 1 + CLIP))
    clipped = values.clamp(old_values - CLIP, old_values + CLIP)
    value = torch.maximum((values - returns).square(), (clipped - returns).square())
    return (torch.add(policy, value, alpha=0.5 * VALUE_WEIGHT) * mask).sum() / mask.sum()


def ppo_by_hand(
    logp: Tensor,
    values: Tensor,
    old_logp: Tensor,
    old_values: Tensor,
    advantages: Tensor,
    returns: Tensor,
    mask: Tensor,
) -> Tensors:
    weight = mask * (1 / mask.sum())
    ratio = (logp - old_logp).exp()
    raw, cut = advantages * ratio, advantages * ratio.clamp(1 - CLIP, 1 + CLIP)
    error = values - returns
    cut_error = values.clamp(old_values - CLIP, old_values + CLIP) - returns
    value = torch.maximum(error.square(), cut_error.square())
    loss = ((0.5 * VALUE_WEIGHT * value - torch.minimum(raw, cut)) * weight).sum()
    d_logp = torch.where(raw <= cut, -raw * weight, 0)
    d_values = torch.where(error.square() >= cut_error.square(), VALUE_WEIGHT * error * weight, 0)
    return loss, d_logp, d_values


def losses(rows: int, steps: int) -> Case:
    old_logp, old_values, advantages, returns = (torch.randn(rows, steps) for _ in range(4))
    logp, values = (old + 0.2 * torch.randn(rows, steps) for old in (old_logp, old_values))
    # At a kink the gradient jumps and rounding picks the side, so keep the data off them.
    clipped = values.clamp(old_values - CLIP, old_values + CLIP)
    on_value_kink = (clipped != values) & (
        ((values - returns).abs() - (clipped - returns).abs()).abs() < 1e-4
    )
    on_value_kink |= ((values - old_values).abs() - CLIP).abs() < 1e-4
    on_ratio_kink = (((logp - old_logp).exp() - 1).abs() - CLIP).abs() < 1e-4
    values = torch.where(on_value_kink, old_values, values).requires_grad_()
    logp = torch.where(on_ratio_kink, old_logp, logp).requires_grad_()
    mask = right_padded_mask(rows, steps)

    def run(fn: Callable[..., Tensor]) -> Tensors:
        loss = fn(logp, values, old_logp, old_values, advantages, returns, mask)
        return (loss, *torch.autograd.grad(loss, (logp, values)))

    forms = {"eager/autograd": ppo_loss, "compile/autograd": compiled(ppo_loss)}
    variants: dict[str, Formulation] = {name: partial(run, fn) for name, fn in forms.items()}
    inputs = logp.detach(), values.detach(), old_logp, old_values, advantages, returns, mask
    variants["eager/by-hand"] = partial(ppo_by_hand, *inputs)
    variants["compile/by-hand"] = partial(compiled(ppo_by_hand), *inputs)
    return Case(variants)
