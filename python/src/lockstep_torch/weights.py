"""The `weights` of `policy_loss`. None of them carries a gradient."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._native import ImportanceStats
from ._scalars import naming_bad_scalars
from .communicator import Collective, Communicator

WeightLevel = Literal["token", "sequence_sum", "sequence_mean"]


class ImportanceWeights(NamedTuple):
    weights: Tensor
    kept: Tensor
    """The mask less the tokens outside the bounds, for rejection sampling."""


@naming_bad_scalars
def importance_weights(
    old_logprobs: Tensor,
    *,
    rollout_logprobs: Tensor,
    mask: Tensor | None,
    stats: ImportanceStats | None = None,
    level: WeightLevel = "token",
    low: float = 0,
    high: float | None = None,
    outside: Literal["truncate", "zero"] = "truncate",
    judged_by: WeightLevel | None = None,
    log_ratio_clamp: float | None = 20,
    cu_seqlens: Tensor | None = None,
) -> ImportanceWeights:
    """exp of old - rollout, or of its sum or mean over the row, held to [low, high] or 0 outside.

    `judged_by` names the level whose weight decides what is outside. It does not communicate.
    """
    with Call("importance_weights", cu_seqlens) as call:
        weights = call.output_like("old_logprobs", old_logprobs)
        kept = torch.empty_like(weights)
        _native.importance_weights(
            call.context,
            old_logprobs=call.per_token("old_logprobs", old_logprobs),
            rollout_logprobs=call.per_token("rollout_logprobs", rollout_logprobs),
            mask=call.maybe_per_token("mask", mask),
            weights=call.per_token("weights", weights),
            kept=call.per_token("kept", kept),
            stats=call.stats(stats, ImportanceStats),
            level=call.choice("level", level, _native.WeightLevel),
            low=low,
            high=high,
            outside=call.choice("outside", outside, _native.OutsideRule),
            judged_by=call.choice("judged_by", judged_by or level, _native.WeightLevel),
            log_ratio_clamp=log_ratio_clamp,
        )
    return ImportanceWeights(weights, kept)


@naming_bad_scalars
def normalize_weights(
    comm: Communicator,
    weights: Tensor,
    *,
    mask: Tensor | None,
    mean_of_rows: bool = False,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`weights` over their mean on all ranks, of tokens or else of rows. One collective."""
    with Collective("normalize_weights", comm, cu_seqlens, takes_cuda=True) as call:
        out = call.output_like("weights", weights)
        _native.normalize_weights(
            call.context,
            call.group,
            weights=call.per_token("weights", weights),
            mask=call.maybe_per_token("mask", mask),
            out=call.per_token("out", out),
            mean_of_rows=mean_of_rows,
            label=label,
        )
    return out


@naming_bad_scalars
def drop_stale_rows(
    logprobs: Tensor,
    *,
    rollout_logprobs: Tensor,
    advantages: Tensor,
    mask: Tensor | None,
    limit: float,
    weights: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`weights` or 1, but 0 for a row with A < 0 and a mean rollout - logprob above `limit`."""
    with Call("drop_stale_rows", cu_seqlens) as call:
        out = call.output_like("logprobs", logprobs)
        _native.drop_stale_rows(
            call.context,
            logprobs=call.per_token("logprobs", logprobs),
            rollout_logprobs=call.per_token("rollout_logprobs", rollout_logprobs),
            advantages=call.whole("advantages", advantages),
            mask=call.maybe_per_token("mask", mask),
            weights=call.maybe_per_token("weights", weights),
            out=call.per_token("out", out),
            most_drift=limit,
        )
    return out


@naming_bad_scalars
def keep_above_quantile(
    comm: Communicator,
    values: Tensor,
    *,
    mask: Tensor | None,
    quantile: float,
    weights: Tensor | None = None,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`weights` or 1, but 0 where `values` lie below their quantile. One collective."""
    with Collective("keep_above_quantile", comm, cu_seqlens, takes_cuda=True) as call:
        out = call.output_like("values", values)
        _native.keep_above_quantile(
            call.context,
            call.group,
            values=call.per_token("values", values),
            mask=call.maybe_per_token("mask", mask),
            weights=call.maybe_per_token("weights", weights),
            out=call.per_token("out", out),
            quantile=quantile,
            label=label,
        )
    return out
