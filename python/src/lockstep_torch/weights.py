"""The `weights` of `policy_loss`. None of them carries a gradient."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Call, Preset
from ._native import ImportanceStats
from ._ops import torch_op
from .communicator import Collective, Ranks
from .context import ContextShard, _in_context

WeightLevel = Literal["token", "sequence_sum", "sequence_mean"]


class ImportanceWeights(NamedTuple):
    weights: Tensor
    kept: Tensor
    """The mask less the tokens outside the bounds, for rejection sampling."""


@torch_op()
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
    skip_nan: bool = False,
    preset: Preset = "none",
    context: ContextShard | None = None,
) -> ImportanceWeights:
    """exp of old - rollout, or of its sum or mean over the row, held to [low, high] or 0 outside.

    `judged_by` names the level whose weight decides what is outside. With `skip_nan`, a NaN in
    `rollout_logprobs` gives its token a ratio of 1, and still counts in `stats` as non-finite.
    """
    with Call("importance_weights", locals()) as call, _in_context(call):
        weights = call.output_like("old_logprobs", old_logprobs)
        kept = torch.empty_like(weights)
        call.run(
            _native.importance_weights, weights=weights, kept=kept, judged_by=judged_by or level
        )
    return ImportanceWeights(weights, kept)


@torch_op()
def normalize_weights(
    comm: Ranks,
    weights: Tensor,
    *,
    mask: Tensor | None,
    mean_of_rows: bool = False,
    label: str = "",
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """`weights` over their mean on all ranks, of tokens or else of rows. One collective."""
    with (
        Collective("normalize_weights", comm, locals(), takes_cuda=True) as call,
        _in_context(call),
    ):
        out = call.output_like("weights", weights)
        call.run(_native.normalize_weights, out=out)
    return out


@torch_op()
def drop_stale_rows(
    logprobs: Tensor,
    *,
    rollout_logprobs: Tensor,
    advantages: Tensor,
    mask: Tensor | None,
    limit: float,
    weights: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    skip_nan: bool = False,
    context: ContextShard | None = None,
) -> Tensor:
    """`weights` or 1, but 0 for a row with A < 0 and a mean rollout - logprob above `limit`.

    With `skip_nan`, a NaN in `rollout_logprobs` adds 0 to that mean.
    """
    with Call("drop_stale_rows", locals()) as call, _in_context(call):
        out = call.output_like("logprobs", logprobs)
        by_row = call.borrow_per_row("advantages", advantages)
        call.run(_native.drop_stale_rows, advantages=by_row, out=out)
    return out


@torch_op()
def keep_above_quantile(
    comm: Ranks,
    values: Tensor,
    *,
    mask: Tensor | None,
    quantile: float,
    weights: Tensor | None = None,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`weights` or 1, but 0 where `values` lie below their quantile. One collective."""
    with Collective("keep_above_quantile", comm, locals(), takes_cuda=True) as call:
        out = call.output_like("values", values)
        call.run(_native.keep_above_quantile, out=out)
    return out
