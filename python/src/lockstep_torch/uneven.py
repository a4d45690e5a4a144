"""Collectives for ranks that have different numbers of rows, or rows of different lengths.

`comm` is a communicator or a `torch.distributed` group. None of these is differentiable, and
`torch.compile` breaks its graph at each.
"""

import operator
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Literal, NamedTuple, SupportsFloat, get_args

from torch import Tensor

from . import _native
from ._call import NativeOp
from ._native import RowPlan
from ._ordered import never_traced
from ._packed import TensorCollective
from ._scalars import checks_scalars, is_int64
from .collectives import Op
from .communicator import Collective, Ranks

Rule = Literal["longest", "shortest"]


class Metric(NamedTuple):
    """A number for `reduce_metrics`. With any `op`, one of weight 0 is left out, even NaN."""

    value: float | Tensor
    op: Op = "mean"
    weight: float | Tensor = 1  # What it counts for in a mean, such as its number of tokens.


class ReducedMetric(NamedTuple):
    value: float  # 0 if there was no weight.
    weight: float  # Of all ranks.
    ranks: int  # How many gave the name.


@never_traced
@checks_scalars
def agree_on_steps(comm: Ranks, steps: int, *, rule: Rule = "longest", label: str = "") -> int:
    """The number of steps that every rank is to run, where this one has work for `steps`."""
    with Collective("agree_on_steps", comm, locals()) as call:
        return call.run(_native.agree_on_steps)


@never_traced
@checks_scalars
def minibatches(
    comm: Ranks, rows: int, *, size: int, rule: Rule = "longest", label: str = ""
) -> list[slice]:
    """Cuts this rank's rows into slices of at most `size`. Every rank gets equally many.

    By "longest" a rank that has run out gets empty ones. By "shortest" the rest is dropped.
    """
    with Collective("minibatches", comm, locals()) as call:
        return [slice(begin, end) for begin, end in call.run(_native.minibatches)]


@never_traced
@checks_scalars
def count_ranks(comm: Ranks, condition: bool, *, label: str = "") -> int:
    """The number of ranks on which `condition` holds, so that all can leave a loop together."""
    with Collective("count_ranks", comm, locals()) as call:
        return call.run(_native.count_ranks)


@never_traced
@checks_scalars
def require_equal(comm: Ranks, name: str, value: str | float) -> None:
    """Raises `CollectiveMismatch`, with each rank's value, unless all ranks give the same.

    Calls with one `name` match from any line. Numbers are equal if their values are, as are NaNs.
    """
    with Collective("require_equal", comm, locals()) as call:
        if isinstance(value, Integral):
            if not -(2**63) <= (value := int(value)) < 2**64:
                call.refuse("value", str(value), "it has over 64 bits, so give it as a string")
        elif isinstance(value, Real):
            value = float(value)
        elif not isinstance(value, str):
            call.refuse("value", f"of type {type(value).__name__}", "give a number or a string")
        call.run(_native.require_equal, value=value)


@never_traced
@checks_scalars
def balance_by_count(comm: Ranks, rows: int, *, label: str = "") -> RowPlan:
    """A plan that keeps the rows' order, after which the ranks' counts differ by at most one."""
    with Collective("balance_by_count", comm, locals()) as call:
        return call.run(_native.balance_by_count)


@never_traced
@checks_scalars
def balance_by_tokens(comm: Ranks, lengths: Sequence[int] | Tensor, *, label: str = "") -> RowPlan:
    """A plan that evens out the tokens too. `lengths` has those of each of this rank's rows.

    The longest rows are dealt first, each to the rank with the fewest tokens that has room.
    """
    with Collective("balance_by_tokens", comm, locals()) as call:
        listed = lengths.tolist() if isinstance(lengths, Tensor) else lengths
        if not isinstance(listed, Sequence) or not all(map(is_int64, listed)):
            call.refuse("lengths", f"{lengths!r:.80}", "give a whole number for each row")
        return call.run(_native.balance_by_tokens, lengths=list(map(operator.index, listed)))


def _move_rows(call: TensorCollective, op: NativeOp[None], tensor: Tensor, plan: RowPlan) -> Tensor:
    call.require_tensor("tensor", tensor)
    if not isinstance(plan, RowPlan):
        remedy = "give the result of balance_by_count or balance_by_tokens"
        call.refuse("plan", f"of type {type(plan).__name__}", remedy)
    if tensor.dim() == 0:
        call.refuse("tensor", "a scalar", "give it an axis of rows")
    rows = plan.rows if op is _native.rebalance_rows else plan.rows_before
    source = tensor.detach().to("cpu", copy=True)
    out = source.new_empty((rows, *source.shape[1:]))
    call.run(op, tensor=call.on_host(source), out=call.on_host(out))
    return out.to(tensor.device)


@never_traced
@checks_scalars
def rebalance_rows(comm: Ranks, tensor: Tensor, *, plan: RowPlan, label: str = "") -> Tensor:
    """The rows that the plan gives to this rank. The ranks must agree on all axes but the first.

    CUDA rows travel through the hosts' memory.
    """
    with TensorCollective("rebalance_rows", comm, locals()) as call:
        return _move_rows(call, _native.rebalance_rows, tensor, plan)


@never_traced
@checks_scalars
def restore_rows(comm: Ranks, tensor: Tensor, *, plan: RowPlan, label: str = "") -> Tensor:
    """The reverse of `rebalance_rows`, for rows of any dtype and width, such as their scores."""
    with TensorCollective("restore_rows", comm, locals()) as call:
        return _move_rows(call, _native.restore_rows, tensor, plan)


@never_traced
@checks_scalars
def pad_to_common(
    comm: Ranks,
    tensor: Tensor,
    *,
    dim: int = -1,
    pad_value: float = 0,
    side: Literal["right", "left"] = "right",
    label: str = "",
) -> Tensor:
    """A copy of the tensor, padded along `dim` to the longest that any rank has.

    The ranks may differ along that axis and the first, and may be empty.
    """
    with TensorCollective("pad_to_common", comm, locals()) as call:
        call.require_tensor("tensor", tensor)
        out = tensor.new_full(call.run(_native.common_shape), pad_value)
        length = tensor.shape[dim]
        start = out.shape[dim] - length if side == "left" else 0
        out.narrow(dim, start, length).copy_(tensor.detach())
        return out


def _number(call: Collective, name: str, given: object) -> float:
    if isinstance(given, Tensor):
        given = given.item() if given.numel() == 1 else given.tolist()
    if not isinstance(given, SupportsFloat):
        call.refuse(name, f"{given!r:.80}", "give one number")
    return float(given)


@never_traced
@checks_scalars
def reduce_metrics(
    comm: Ranks, metrics: Mapping[str, float | Tensor | Metric], *, label: str = ""
) -> dict[str, ReducedMetric]:
    """Reduces each name over the ranks that give it, and returns all names on every rank.

    A plain number is averaged with weight 1. A name with two different ops is a mismatch.
    """
    with Collective("reduce_metrics", comm, locals()) as call:
        if not isinstance(metrics, Mapping) or not all(isinstance(key, str) for key in metrics):
            call.refuse("metrics", f"{metrics!r:.80}", "give a dict from names to numbers")
        listed = []
        for name, given in metrics.items():
            value, op, weight = given if isinstance(given, Metric) else Metric(given)
            where = f"metrics[{name!r}]"
            if op not in get_args(Op):
                call.refuse(f"{where}.op", repr(op), f"give one of {', '.join(get_args(Op))}")
            weight = _number(call, f"{where}.weight", weight)
            listed.append((name, _number(call, where, value), op, weight))
        reduced = call.run(_native.reduce_metrics, metrics=listed)
        return {each[0]: ReducedMetric(*each[1:]) for each in reduced}
