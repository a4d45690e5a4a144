"""Losses whose sum over ranks and micro-batches is the whole batch's, however that is split.

Each is differentiable in its positional arguments, and treats the other tensors as constants. Each
returns this micro-batch's share as a float32 scalar, and adds to `stats`. It communicates only
in a `context`, for rows that are cut across ranks: see `ContextShard`.
`normalizer` is the result of `count_tokens`, or a number or one-element tensor to divide by.
With that of `count_rollouts`, give its `rollout_tokens` too.

The gradients are meant to be summed over the ranks. Where they are averaged, as by DDP and FSDP2,
give the number of ranks as `grad_scale`. It multiplies the gradient, not the loss or `stats`.

A call during a backward pass, as when a checkpoint is computed again, adds nothing to `stats`.
On a GPU no loss waits, and `stats` must be used on one stream only, as must a count of masks there.
"""

from typing import Literal

import torch
from torch import Tensor

from . import _native
from ._call import Call, Preset
from ._count import TokenCount
from ._gradients import Gradient
from ._native import LossStats, PolicyStats, PreferenceStats, ValueStats
from ._ops import torch_op, with_extras
from .context import ContextShard, _in_context

Aggregation = Literal["token_mean", "seq_mean_token_mean", "seq_mean_token_sum"]
KLEstimator = Literal["k1", "abs", "k2", "k3", "k1_with_k2_gradient", "k3_with_k2_gradient"]


def advantages_for(call: Call, per_token: Tensor) -> Tensor | _native.Operand:
    """The call's `advantages`, for each token if they have the shape of `per_token`."""
    given = call.require_tensor("advantages", call.arguments["advantages"])
    if call.is_fake or given.shape == per_token.shape:
        return given
    # A rank with one column cannot tell (batch, 1) from per token, and all must agree.
    is_cut = call.arguments["context"] is not None and call.cu_seqlens is None
    if is_cut and per_token.dim() == 2 and given.shape == (len(per_token), 1):
        return given.expand_as(per_token)
    return call.borrow_per_row("advantages", given)


@torch_op("loss grad grad_entropy", Gradient("logprobs entropy"))
def policy_loss(
    logprobs: Tensor,
    *,
    old_logprobs: Tensor,
    advantages: Tensor,
    mask: Tensor | None,
    normalizer: TokenCount | float | Tensor,
    stats: PolicyStats | None = None,
    clip_low: float | Tensor = 0.2,
    clip_high: float | Tensor = 0.2,
    dual_clip: float | None = None,
    log_ratio_clamp: float | None = 20,
    ratio: Literal["token", "sequence", "sequence_token"] = "token",
    weights: Tensor | None = None,
    objective: Literal["clipped", "cispo", "sapo", "reinforce"] = "clipped",
    sapo_positive: float = 1,
    sapo_negative: float = 1.05,
    ref_logprobs: Tensor | None = None,
    kl_weight: float | Tensor = 0,
    estimator: KLEstimator = "k3",
    kl_log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    kl_times_ratio: bool = False,
    entropy: Tensor | None = None,
    entropy_weight: float | Tensor = 0,
    preset: Preset = "none",
    aggregation: Aggregation = "token_mean",
    grad_scale: float = 1,
    cu_seqlens: Tensor | None = None,
    rollout_tokens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """PPO's max(-A r, -A clamp(r, 1 - clip_low, 1 + clip_high)), where r = exp(logprobs - old).

    `advantages` has one value for each token, or for each row as (batch) or (batch, 1). With packed
    rows, it counts as per token if it has the shape of `logprobs`, so where rows may be empty give
    a row's as (batch, 1). Where A < 0, r counts only up to `dual_clip`.

    With `ratio="sequence"`, a row has one r, from its mean log-ratio. `weights` multiply each
    token's loss. `objective` chooses CISPO, SAPO or REINFORCE instead. Each token's loss then gains
    `kl_weight` times its `token_kl`, and loses `entropy_weight` times its `entropy`, in which the
    result is differentiable too. Both weights and both clips may be CPU tensors of one number,
    which a compiled caller can change freely.
    """
    with Call("policy_loss", locals()) as call, _in_context(call):
        grad = call.output_like("logprobs", logprobs)
        loss = grad.new_empty(())
        grad_entropy = None if entropy is None else torch.empty_like(grad)
        call.run(
            _native.policy_loss,
            advantages=advantages_for(call, grad),
            loss=loss,
            grad=grad,
            grad_entropy=grad_entropy,
        )
    return with_extras(loss, grad, grad_entropy)


@torch_op("loss grad", Gradient("values"))
def value_loss(
    values: Tensor,
    *,
    old_values: Tensor | None = None,
    returns: Tensor,
    mask: Tensor | None,
    normalizer: TokenCount | float | Tensor,
    stats: ValueStats | None = None,
    clip: float | None = 0.2,
    aggregation: Aggregation = "token_mean",
    grad_scale: float = 1,
    cu_seqlens: Tensor | None = None,
    rollout_tokens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """PPO's max((v - R)^2, (clamp(v, old - clip, old + clip) - R)^2) / 2.

    `clip=None` gives half the plain squared error, and needs no `old_values`.
    """
    with Call("value_loss", locals()) as call, _in_context(call):
        if clip is not None and old_values is None and not call.is_fake:
            call.refuse("old_values", "missing", "give them, or clip=None")
        grad = call.output_like("values", values)
        loss = grad.new_empty(())
        call.run(_native.value_loss, loss=loss, grad=grad)
    return with_extras(loss, grad)


@torch_op("loss grad", Gradient("losses"))
def aggregate_loss(
    losses: Tensor,
    *,
    mask: Tensor | None,
    normalizer: TokenCount | float | Tensor,
    stats: LossStats | None = None,
    aggregation: Aggregation = "token_mean",
    grad_scale: float = 1,
    cu_seqlens: Tensor | None = None,
    rollout_tokens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """The masked mean of any per-token term, such as an entropy bonus or a KL penalty."""
    with Call("aggregate_loss", locals()) as call, _in_context(call):
        grad = call.output_like("losses", losses)
        loss = grad.new_empty(())
        call.run(_native.aggregate_loss, loss=loss, grad=grad)
    return with_extras(loss, grad)


@torch_op("kl grad", Gradient("logprobs"))
def token_kl(
    logprobs: Tensor,
    *,
    ref_logprobs: Tensor,
    mask: Tensor | None,
    estimator: KLEstimator = "k1",
    log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    preset: Preset = "none",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """Each token's estimate of the KL to the reference, as a term for `aggregate_loss`.

    With d = logprobs - ref_logprobs, the estimators are d, |d|, d^2 / 2 and exp(-d) - 1 + d.
    `log_ratio_clamp` bounds d for k3, and `kl_clamp` bounds the result.
    """
    with Call("token_kl", locals()) as call:
        kl = call.output_like("logprobs", logprobs)
        grad = torch.empty_like(kl)
        call.run(_native.token_kl, kl=kl, grad=grad)
    return with_extras(kl, grad)


@torch_op("loss grad_chosen grad_rejected", Gradient("chosen rejected"))
def dpo_loss(
    chosen: Tensor,
    rejected: Tensor,
    *,
    ref_chosen: Tensor | None,
    ref_rejected: Tensor | None,
    normalizer: TokenCount | float | Tensor,
    mask: Tensor | None = None,
    stats: PreferenceStats | None = None,
    beta: float = 0.1,
    objective: Literal["sigmoid", "robust", "hinge", "ipo"] = "sigmoid",
    label_smoothing: float = 0,
    grad_scale: float = 1,
) -> Tensor:
    """DPO's loss, on each sequence's log-prob (batch), as `sum_tokens` gives it.

    `normalizer` is the step's pairs on all ranks, as from `count_rows`.
    """
    with Call("dpo_loss", locals()) as call:
        is_count = isinstance(normalizer, TokenCount) and not call.is_fake
        if is_count and normalizer.tokens != normalizer.rows:  # type: ignore[union-attr]
            call.refuse("normalizer", repr(normalizer), "give the number of pairs, by count_rows")
        grad_chosen = call.output_like("chosen", chosen)
        grad_rejected = torch.empty_like(grad_chosen)
        loss = grad_chosen.new_empty(())
        call.run(_native.dpo_loss, loss=loss, grad_chosen=grad_chosen, grad_rejected=grad_rejected)
    return with_extras(loss, grad_chosen, grad_rejected)


@torch_op("loss grad_chosen grad_rejected", Gradient("chosen rejected"))
def pairwise_loss(
    chosen: Tensor,
    rejected: Tensor,
    *,
    normalizer: TokenCount | float | Tensor,
    margins: Tensor | None = None,
    mask: Tensor | None = None,
    stats: PreferenceStats | None = None,
    centering: float = 0,
    aggregation: Aggregation = "token_mean",
    grad_scale: float = 1,
    cu_seqlens: Tensor | None = None,
    rollout_tokens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """A reward model's softplus(rejected + margins - chosen) + centering * (chosen + rejected)^2.

    The tensors have one value for each pair, or one for each of a pair's tokens.
    """
    with Call("pairwise_loss", locals()) as call, _in_context(call):
        grad_chosen = call.output_like("chosen", chosen)
        grad_rejected = torch.empty_like(grad_chosen)
        loss = grad_chosen.new_empty(())
        call.run(
            _native.pairwise_loss, loss=loss, grad_chosen=grad_chosen, grad_rejected=grad_rejected
        )
    return with_extras(loss, grad_chosen, grad_rejected)
