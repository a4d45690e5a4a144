"""Counts and statistics over all ranks and micro-batches."""

from collections.abc import Iterable
from typing import NamedTuple, cast, overload

import torch
from torch import Tensor

from . import _native, _streams
from ._call import Stats
from ._count import TokenCount
from ._native import (
    BatchCounts,
    ImportanceStats,
    ImportanceSummary,
    LossStats,
    LossSummary,
    Moments,
    PolicyStats,
    PolicySummary,
    PreferenceStats,
    PreferenceSummary,
    RewardStats,
    RewardSummary,
    ValueStats,
    ValueSummary,
)
from ._ops import torch_op
from ._ordered import never_traced
from ._scalars import checks_scalars
from .communicator import Collective, Ranks
from .context import ContextShard, _in_context


def _as_list(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    is_single = isinstance(tensors, Tensor) or not isinstance(tensors, Iterable)
    return [cast(Tensor, tensors)] if is_single else list(tensors)


@torch_op()
def count_tokens(
    comm: Ranks,
    masks: Tensor | Iterable[Tensor],
    *,
    label: str = "",
    cu_seqlens: Tensor | Iterable[Tensor] | None = None,
    context: ContextShard | None = None,
) -> TokenCount:
    """Counts the live tokens and rows of all ranks, in one collective, for the losses to divide by.

    Call it before an update's first micro-batch, with this rank's whole mask or one for each of its
    micro-batches, of which it may have none. Packed masks need one `cu_seqlens` each. On a GPU it
    waits for the stream only if there are other ranks. With a `context`, `comm` must include that
    group's ranks, and a cut row counts once.
    """
    with Collective("count_tokens", comm, locals(), takes_cuda=True) as call, _in_context(call):
        listed = _as_list(masks)
        offsets = [None] * len(listed) if cu_seqlens is None else _as_list(cu_seqlens)
        if len(offsets) != len(listed) and not call.is_fake:
            remedy = f"give one for each of the {len(listed)} masks"
            call.refuse("cu_seqlens", f"a list of {len(offsets)}", remedy)
        operands = []
        for mask, packing in zip(listed, offsets, strict=False):
            call.cu_seqlens = packing
            operands.append(call.borrow_rows("mask", mask))
        counts = torch.empty(2, dtype=torch.int64, device=listed[0].device if listed else "cpu")
        call.run(_native.count_tokens, masks=operands, counts=counts)
        is_cut = context is not None and call.arguments["context"].size > 1
        return TokenCount(counts, call.context.location, "cut_rows" if is_cut else "rows")


class Rollouts(NamedTuple):
    totals: Tensor
    """The live tokens of all ranks, and their rollouts that have one."""
    rollout_tokens: Tensor
    """The live tokens of each row's whole rollout."""

    @property
    def normalizer(self) -> TokenCount:
        return TokenCount(self.totals, _basis="rollouts")


@torch_op()
def count_rollouts(
    comm: Ranks,
    mask: Tensor,
    *,
    rollouts: Tensor,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Rollouts:
    """As `count_tokens`, where rows with the same number in `rollouts` are one, on whichever ranks.

    Give a loss the result's `normalizer`, and its micro-batch's rows of `rollout_tokens`. The
    aggregations by row then weigh each rollout once. One collective.
    """
    with Collective("count_rollouts", comm, locals(), takes_cuda=True) as call:
        totals = call.require_tensor("mask", mask).new_empty(2, dtype=torch.int64)
        tokens = call.output_like("rollouts", rollouts, torch.int64)
        call.run(_native.count_rollouts, counts=totals, rollout_tokens=tokens)
    return Rollouts(totals, tokens)


@overload
def reduce_stats(comm: Ranks, stats: PolicyStats, *, label: str = "") -> PolicySummary: ...
@overload
def reduce_stats(comm: Ranks, stats: ValueStats, *, label: str = "") -> ValueSummary: ...
@overload
def reduce_stats(comm: Ranks, stats: LossStats, *, label: str = "") -> LossSummary: ...
@overload
def reduce_stats(comm: Ranks, stats: RewardStats, *, label: str = "") -> RewardSummary: ...
@overload
def reduce_stats(comm: Ranks, stats: PreferenceStats, *, label: str = "") -> PreferenceSummary: ...
@overload
def reduce_stats(comm: Ranks, stats: ImportanceStats, *, label: str = "") -> ImportanceSummary: ...
@never_traced
@checks_scalars
def reduce_stats(comm: Ranks, stats: Stats, *, label: str = "") -> BatchCounts:
    """The summary of what all ranks have added to their `stats`, which stay as they are.

    One collective. The result has the same bits on every rank, however the rows were split.

    If calls on a GPU added to `stats`, it waits for their stream. It then raises the first fault
    that a kernel met there, as `synchronize` does, and the other ranks raise `PeerFailure`.
    """
    with Collective("reduce_stats", comm, locals()) as call:
        if not isinstance(stats, Stats):
            remedy = "give statistics, such as a PolicyStats"
            call.refuse("stats", f"of type {type(stats).__name__}", remedy)
        if stream := _streams.opened.get(_native.location_of(stats)):
            call.run_on(stream)
        return call.run(_native.reduce_stats)


@never_traced
@checks_scalars
def count_rows(comm: Ranks, rows: int, *, label: str = "") -> int:
    """The sum of all ranks' `rows`, such as their pairs, in one collective."""
    with Collective("count_rows", comm, locals()) as call:
        return call.run(_native.count_rows)


@never_traced
@checks_scalars
def masked_moments(
    comm: Ranks,
    values: Tensor,
    *,
    mask: Tensor | None = None,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Moments:
    """The count, mean and variances of all ranks' live values, per token or per row.

    One collective. It waits for a GPU.
    """
    with Collective("masked_moments", comm, locals(), takes_cuda=True) as call:
        given = call.borrow_rows("values", values)
        return call.run(_native.masked_moments, values=given)
