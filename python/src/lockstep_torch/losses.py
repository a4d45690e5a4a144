"""Losses whose sum over ranks and micro-batches is the whole batch's, however that is split.

Each is differentiable in its positional arguments, and treats the other tensors as constants. Each
returns this micro-batch's share as a float32 scalar, adds to `stats`, and does not communicate.
`normalizer` is the result of `count_tokens`, or a number to divide by. On a GPU none of them
waits, and `stats` serves one stream, as does a count of masks that lay on a GPU.
"""

from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from . import _native
from ._call import Call, Preset
from ._gradients import attach
from ._native import LossStats, PolicyStats, PreferenceStats, TokenCount, ValueStats
from ._scalars import naming_bad_scalars

Aggregation = Literal["token_mean", "seq_mean_token_mean", "seq_mean_token_sum"]
KLEstimator = Literal["k1", "abs", "k2", "k3", "k1_with_k2_gradient", "k3_with_k2_gradient"]


def _divisor(call: Call, normalizer: object) -> TokenCount | float:
    if isinstance(normalizer, Real):
        return float(normalizer)
    if not isinstance(normalizer, TokenCount):
        remedy = "give the result of count_tokens, or a number"
        call.refuse("normalizer", f"of type {type(normalizer).__name__}", remedy)
    if (place := _native.place_of(normalizer)) != "cpu":
        call.require_place("normalizer", place, "count them here, or give its .tokens or .rows")
    return normalizer


@naming_bad_scalars
def policy_loss(
    logprobs: Tensor,
    *,
    old_logprobs: Tensor,
    advantages: Tensor,
    mask: Tensor | None,
    normalizer: TokenCount | float,
    stats: PolicyStats | None = None,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
    dual_clip: float | None = None,
    log_ratio_clamp: float | None = 20,
    ratio: Literal["token", "sequence", "sequence_token"] = "token",
    weights: Tensor | None = None,
    objective: Literal["clipped", "cispo", "sapo", "reinforce"] = "clipped",
    sapo_positive: float = 1,
    sapo_negative: float = 1.05,
    ref_logprobs: Tensor | None = None,
    kl_weight: float = 0,
    estimator: KLEstimator = "k3",
    kl_log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    kl_times_ratio: bool = False,
    entropy: Tensor | None = None,
    entropy_weight: float = 0,
    preset: Preset = "none",
    aggregation: Aggregation = "token_mean",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """PPO's max(-A r, -A clamp(r, 1 - clip_low, 1 + clip_high)), where r = exp(logprobs - old).

    `advantages` has one value for each token or for each row; with packed rows, it counts as per
    token if it has the shape of `logprobs`. Where A < 0, r counts only up to `dual_clip`. With
    `ratio="sequence"`, a row has one r, from its mean log-ratio. `weights` multiply each token's
    loss. `objective` chooses CISPO, SAPO or REINFORCE instead. Each token's loss then gains
    `kl_weight` times its `token_kl`, and loses `entropy_weight` times its `entropy`, in which the
    result is differentiable too.
    """
    with Call("policy_loss", cu_seqlens) as call:
        grad = call.output_like("logprobs", logprobs)
        by_token = call.require_tensor("advantages", advantages).shape == logprobs.shape
        loss = grad.new_empty(())
        grad_entropy = None if entropy is None else torch.empty_like(grad)
        _native.policy_loss(
            call.context,
            logprobs=call.per_token("logprobs", logprobs),
            old_logprobs=call.per_token("old_logprobs", old_logprobs),
            advantages=(call.per_token if by_token else call.whole)("advantages", advantages),
            mask=call.maybe_per_token("mask", mask),
            weights=call.maybe_per_token("weights", weights),
            loss=call.whole("loss", loss),
            grad=call.per_token("grad", grad),
            normalizer=_divisor(call, normalizer),
            stats=call.stats(stats, PolicyStats),
            clip_low=clip_low,
            clip_high=clip_high,
            dual_clip=dual_clip,
            log_ratio_clamp=log_ratio_clamp,
            ratio=call.choice("ratio", ratio, _native.RatioLevel),
            aggregation=call.choice("aggregation", aggregation, _native.Aggregation),
            objective=call.choice("objective", objective, _native.PolicyObjective),
            sapo_positive=sapo_positive,
            sapo_negative=sapo_negative,
            ref_logprobs=call.maybe_per_token("ref_logprobs", ref_logprobs),
            kl_weight=kl_weight,
            estimator=call.choice("estimator", estimator, _native.KLEstimator),
            kl_log_ratio_clamp=kl_log_ratio_clamp,
            kl_clamp=kl_clamp,
            kl_times_ratio=kl_times_ratio,
            entropy=call.maybe_per_token("entropy", entropy),
            entropy_weight=entropy_weight,
            grad_entropy=call.maybe_per_token("grad_entropy", grad_entropy),
            preset=call.preset(preset),
        )
    if entropy is None or grad_entropy is None:
        return attach(loss, (logprobs, grad))
    return attach(loss, (logprobs, grad), (entropy, grad_entropy))


@naming_bad_scalars
def value_loss(
    values: Tensor,
    *,
    old_values: Tensor | None = None,
    returns: Tensor,
    mask: Tensor | None,
    normalizer: TokenCount | float,
    stats: ValueStats | None = None,
    clip: float | None = 0.2,
    aggregation: Aggregation = "token_mean",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """PPO's max((v - R)^2, (clamp(v, old - clip, old + clip) - R)^2) / 2.

    `clip=None` gives half the plain squared error, and needs no `old_values`.
    """
    with Call("value_loss", cu_seqlens) as call:
        if clip is not None and old_values is None:
            call.refuse("old_values", "missing", "give them, or clip=None")
        grad = call.output_like("values", values)
        loss = grad.new_empty(())
        _native.value_loss(
            call.context,
            values=call.per_token("values", values),
            old_values=call.maybe_per_token("old_values", old_values),
            returns=call.per_token("returns", returns),
            mask=call.maybe_per_token("mask", mask),
            loss=call.whole("loss", loss),
            grad=call.per_token("grad", grad),
            normalizer=_divisor(call, normalizer),
            stats=call.stats(stats, ValueStats),
            clip=clip,
            aggregation=call.choice("aggregation", aggregation, _native.Aggregation),
        )
    return attach(loss, (values, grad))


@naming_bad_scalars
def aggregate_loss(
    losses: Tensor,
    *,
    mask: Tensor | None,
    normalizer: TokenCount | float,
    stats: LossStats | None = None,
    aggregation: Aggregation = "token_mean",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """The masked mean of any per-token term, such as an entropy bonus or a KL penalty."""
    with Call("aggregate_loss", cu_seqlens) as call:
        grad = call.output_like("losses", losses)
        loss = grad.new_empty(())
        _native.aggregate_loss(
            call.context,
            losses=call.per_token("losses", losses),
            mask=call.maybe_per_token("mask", mask),
            loss=call.whole("loss", loss),
            grad=call.per_token("grad", grad),
            normalizer=_divisor(call, normalizer),
            stats=call.stats(stats, LossStats),
            aggregation=call.choice("aggregation", aggregation, _native.Aggregation),
        )
    return attach(loss, (losses, grad))


@naming_bad_scalars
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
    with Call("token_kl", cu_seqlens) as call:
        kl = call.output_like("logprobs", logprobs)
        grad = torch.empty_like(kl)
        _native.token_kl(
            call.context,
            logprobs=call.per_token("logprobs", logprobs),
            ref_logprobs=call.per_token("ref_logprobs", ref_logprobs),
            mask=call.maybe_per_token("mask", mask),
            kl=call.per_token("kl", kl),
            grad=call.per_token("grad", grad),
            estimator=call.choice("estimator", estimator, _native.KLEstimator),
            log_ratio_clamp=log_ratio_clamp,
            kl_clamp=kl_clamp,
            preset=call.preset(preset),
        )
    return attach(kl, (logprobs, grad))


@naming_bad_scalars
def dpo_loss(
    chosen: Tensor,
    rejected: Tensor,
    *,
    ref_chosen: Tensor | None,
    ref_rejected: Tensor | None,
    normalizer: float,
    mask: Tensor | None = None,
    stats: PreferenceStats | None = None,
    beta: float = 0.1,
    objective: Literal["sigmoid", "robust", "hinge", "ipo"] = "sigmoid",
    label_smoothing: float = 0,
) -> Tensor:
    """DPO's loss, on each sequence's log-prob (batch), as `sum_tokens` gives it.

    `normalizer` is the step's pairs on all ranks, as from `count_rows`.
    """
    with Call("dpo_loss") as call:
        grad_chosen = call.output_like("chosen", chosen)
        grad_rejected = torch.empty_like(grad_chosen)
        loss = grad_chosen.new_empty(())
        _native.dpo_loss(
            call.context,
            chosen=call.whole("chosen", chosen),
            rejected=call.whole("rejected", rejected),
            ref_chosen=call.maybe_per_row("ref_chosen", ref_chosen),
            ref_rejected=call.maybe_per_row("ref_rejected", ref_rejected),
            mask=call.maybe_per_row("mask", mask),
            normalizer=_divisor(call, normalizer),
            loss=call.whole("loss", loss),
            grad_chosen=call.whole("grad_chosen", grad_chosen),
            grad_rejected=call.whole("grad_rejected", grad_rejected),
            stats=call.stats(stats, PreferenceStats),
            beta=beta,
            objective=call.choice("objective", objective, _native.DPOObjective),
            label_smoothing=label_smoothing,
        )
    return attach(loss, (chosen, grad_chosen), (rejected, grad_rejected))


@naming_bad_scalars
def pairwise_loss(
    chosen: Tensor,
    rejected: Tensor,
    *,
    normalizer: TokenCount | float,
    margins: Tensor | None = None,
    mask: Tensor | None = None,
    stats: PreferenceStats | None = None,
    centering: float = 0,
    aggregation: Aggregation = "token_mean",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """A reward model's softplus(rejected + margins - chosen) + centering * (chosen + rejected)^2.

    The tensors have one value for each pair, or one for each of a pair's tokens.
    """
    with Call("pairwise_loss", cu_seqlens) as call:
        grad_chosen = call.output_like("chosen", chosen)
        grad_rejected = torch.empty_like(grad_chosen)
        loss = grad_chosen.new_empty(())
        _native.pairwise_loss(
            call.context,
            chosen=call.per_token("chosen", chosen),
            rejected=call.per_token("rejected", rejected),
            margins=call.maybe_per_token("margins", margins),
            mask=call.maybe_per_token("mask", mask),
            normalizer=_divisor(call, normalizer),
            loss=call.whole("loss", loss),
            grad_chosen=call.per_token("grad_chosen", grad_chosen),
            grad_rejected=call.per_token("grad_rejected", grad_rejected),
            stats=call.stats(stats, PreferenceStats),
            centering=centering,
            aggregation=call.choice("aggregation", aggregation, _native.Aggregation),
        )
    return attach(loss, (chosen, grad_chosen), (rejected, grad_rejected))
