"""Counts and statistics over all ranks and micro-batches, and the KL controller that reads them."""

from collections.abc import Iterable
from typing import cast, overload

from torch import Tensor

from . import _native, _streams
from ._call import Call, Stats
from ._native import (
    BatchCounts,
    LossStats,
    LossSummary,
    PolicyStats,
    PolicySummary,
    RewardStats,
    RewardSummary,
    TokenCount,
    ValueStats,
    ValueSummary,
)
from ._scalars import naming_bad_scalars
from .communicator import Collective, Communicator


def _as_list(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    is_single = isinstance(tensors, Tensor) or not isinstance(tensors, Iterable)
    return [cast(Tensor, tensors)] if is_single else list(tensors)


@naming_bad_scalars
def count_tokens(
    comm: Communicator,
    masks: Tensor | Iterable[Tensor],
    *,
    label: str = "",
    cu_seqlens: Tensor | Iterable[Tensor] | None = None,
) -> TokenCount:
    """Counts the live tokens and rows of all ranks, in one collective, for the losses to divide by.

    Call it before an update's first micro-batch, with this rank's whole mask or one for each of its
    micro-batches, of which it may have none. Packed masks need one `cu_seqlens` each. On a GPU it
    waits for the stream only if there are other ranks.
    """
    with Collective("count_tokens", comm, takes_cuda=True) as call:
        listed = _as_list(masks)
        offsets = [None] * len(listed) if cu_seqlens is None else _as_list(cu_seqlens)
        if len(offsets) != len(listed):
            remedy = f"give one for each of the {len(listed)} masks"
            call.refuse("cu_seqlens", f"a list of {len(offsets)}", remedy)
        operands = []
        for mask, packing in zip(listed, offsets, strict=True):
            call.cu_seqlens = packing
            operands.append(call.per_token("mask", mask))
        return _native.count_tokens(call.context, call.group, operands, label)


@overload
def reduce_stats(comm: Communicator, stats: PolicyStats, *, label: str = "") -> PolicySummary: ...
@overload
def reduce_stats(comm: Communicator, stats: ValueStats, *, label: str = "") -> ValueSummary: ...
@overload
def reduce_stats(comm: Communicator, stats: LossStats, *, label: str = "") -> LossSummary: ...
@overload
def reduce_stats(comm: Communicator, stats: RewardStats, *, label: str = "") -> RewardSummary: ...
@naming_bad_scalars
def reduce_stats(comm: Communicator, stats: Stats, *, label: str = "") -> BatchCounts:
    """The summary of what all ranks have added to their `stats`, which stay as they are.

    One collective. The result has the same bits on every rank, however the rows were split.

    If calls on a GPU added to `stats`, it waits for their stream. It then raises the first fault
    that a kernel met there, as `synchronize` does, and the other ranks raise `PeerFailure`.
    """
    with Collective("reduce_stats", comm) as call:
        if not isinstance(stats, Stats):
            remedy = "give a PolicyStats, ValueStats, LossStats or RewardStats"
            call.refuse("stats", f"of type {type(stats).__name__}", remedy)
        if stream := _streams.opened.get(_native.place_of(stats)):
            call.run_on(stream)
        return _native.reduce_stats(call.context, call.group, stats, label)


class AdaptiveKLController:
    """Steers `beta`, the weight of the KL penalty, toward a `target` KL.

    Over `horizon` sequences it can change by about a fifth. Give every rank's controller the
    numbers of `reduce_stats`, and all hold the same beta.
    """

    @naming_bad_scalars
    def __init__(self, *, beta: float, target: float, horizon: float = 10000) -> None:
        with Call("adaptive_kl_controller") as call:
            self._controller = _native.Controller(call.context, beta, target, horizon)

    @property
    def beta(self) -> float:
        return self._controller.beta

    @naming_bad_scalars
    def update(self, kl: float, sequences: int) -> float:
        """beta *= 1 + clamp(kl / target - 1, -0.2, 0.2) * sequences / horizon. Returns the new one.

        Raises `ArgumentError`, and changes nothing, if `kl` is not finite or `sequences` reaches
        five horizons.
        """
        with Call("adaptive_kl_controller") as call:
            return self._controller.update(call.context, kl, sequences)
