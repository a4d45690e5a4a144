"""lockstep's reductions, made from the sum, minimum and maximum that every backend has."""

import torch
import torch.distributed as dist
from torch import Tensor

_SIGN_BIT = -(2**63)


def reduce_buffer(group: dist.ProcessGroup, values: Tensor, op: str) -> None:
    """Reduces a packed buffer in place. What the group gets is a whole multiple of its length."""
    if values.is_floating_point():
        _reduce_floats(group, values, op)
    elif values.dtype == torch.uint64:  # Flipping the sign bit keeps the order.
        flip = 0 if op == "sum" else _SIGN_BIT
        words = values.view(torch.int64)
        words.copy_(_reduced_integers(group, words ^ flip, op, truncates=False) ^ flip)
    else:  # Backends lack bool, and most unsigned and 16-bit types.
        values.copy_(_reduced_integers(group, values.long(), op, truncates=True))


def _reduced(group: dist.ProcessGroup, values: Tensor, op: str) -> Tensor:
    dist.all_reduce(values, getattr(dist.ReduceOp, op.upper()), group)
    return values


def _reduce_floats(group: dist.ProcessGroup, values: Tensor, op: str) -> None:
    if op == "sum":
        _reduced(group, values, op)
    elif op == "mean":
        # A power of two scales exactly, and keeps the sum finite: masks hold the lowest float.
        scale = 0.5 ** (group.size() - 1).bit_length()
        is_finite = _reduced(group, values.mul_(scale), "sum").isfinite()
        means = values.div_(scale * group.size())
        greatest = torch.finfo(values.dtype).max
        torch.where(is_finite, means.clamp(-greatest, greatest), means, out=values)
    else:  # A backend's minimum and maximum may drop a NaN.
        marks = values.isnan().to(values.dtype).mul_(1 if op == "max" else -1)
        extremes, marks = _reduced(group, torch.stack([values, marks]), op)
        values.copy_(extremes.masked_fill_(marks != 0, torch.nan))


def _reduced_integers(group: dist.ProcessGroup, words: Tensor, op: str, truncates: bool) -> Tensor:
    if op != "mean":
        return _reduced(group, words, op)
    ranks = group.size()  # Dividing first keeps the sums in range.
    quotients, remainders = _reduced(group, torch.stack([words // ranks, words % ranks]), "sum")
    floor: Tensor = quotients + remainders // ranks
    return floor + ((floor < 0) & (remainders % ranks != 0)) if truncates else floor
