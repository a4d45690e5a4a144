"""Collectives on whole CPU tensors, of any dtype and strides. None is differentiable.

Calls from different lines count as different collectives, unless they have the same `label`.
"""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor

from . import _native
from ._scalars import checks_scalars
from .communicator import Collective, Communicator

Op = Literal["sum", "mean", "min", "max"]


def _listed(call: Collective, name: str, tensors: Iterable[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor | torch.nn.Module):
        remedy = "give a list of tensors, or a module's .parameters() or .buffers()"
        call.refuse(name, f"of type {type(tensors).__name__}", remedy)
    return [call.require_tensor(f"{name}[{i}]", each) for i, each in enumerate(tensors)]


def _reduce_list(call: Collective, tensors: list[Tensor]) -> None:
    operands = [call.overwritten(f"tensors[{i}]", each) for i, each in enumerate(tensors)]
    call.run(_native.all_reduce_coalesced, tensors=operands)


def _gather(call: Collective, tensor: Tensor) -> Tensor:
    out = call.require_tensor("tensor", tensor).new_empty((call.group.size, *tensor.shape))
    call.run(_native.all_gather, tensor=tensor, out=out)
    return out


@checks_scalars
def barrier(comm: Communicator, *, label: str = "") -> None:
    """Returns once every rank has entered a barrier with this label, from any line."""
    with Collective("barrier", comm, locals()) as call:
        call.run(_native.barrier)


@checks_scalars
def all_reduce(comm: Communicator, tensor: Tensor, *, op: Op = "sum", label: str = "") -> None:
    """Replaces `tensor` by its reduction over all ranks, with the same bits on each.

    bf16 and f16 accumulate in float32. The mean of integers is truncated toward zero.
    """
    with Collective("all_reduce", comm, locals()) as call:
        call.run(_native.all_reduce, tensor=call.overwritten("tensor", tensor))


@checks_scalars
def all_reduce_coalesced(
    comm: Communicator,
    tensors: Iterable[Tensor],
    *,
    op: Op = "sum",
    bucket_bytes: int = _native.DEFAULT_BUCKET_BYTES,
    label: str = "",
) -> None:
    """`all_reduce` for tensors of any dtypes and shapes, such as `model.buffers()`, as one call.

    The ranks must list the same dtypes and shapes in the same order. A tensor that is listed twice,
    as a tied weight is, is reduced once.
    """
    with Collective("all_reduce_coalesced", comm, locals()) as call:
        _reduce_list(call, _listed(call, "tensors", tensors))


@checks_scalars
def all_reduce_gradients(
    comm: Communicator,
    parameters: Iterable[Tensor],
    *,
    op: Op = "sum",
    bucket_bytes: int = _native.DEFAULT_BUCKET_BYTES,
    label: str = "",
) -> None:
    """Reduces the `.grad` of each parameter that requires one, in few transfers.

    The sum is right for losses that are divided by `count_tokens`. A missing gradient, as on a rank
    with no micro-batch, counts as zeros; one that every rank lacks stays `None`.
    """
    with Collective("all_reduce_gradients", comm, locals()) as call:
        trained = [each for each in _listed(call, "parameters", parameters) if each.requires_grad]
        for each in trained:
            if each.grad is not None and each.grad.is_sparse:
                call.refuse("a gradient", "sparse", "make its embedding with sparse=False")
        present = torch.tensor(
            [each.grad is not None for each in trained], dtype=torch.bool, device="cpu"
        )
        call.run(_native.all_reduce, tensor=present, op="max")
        gradients = []
        for each, anywhere in zip(trained, present.tolist(), strict=True):
            if anywhere and each.grad is None:
                each.grad = torch.zeros_like(each)
            if each.grad is not None:
                gradients.append(each.grad)
        _reduce_list(call, gradients)


@checks_scalars
def broadcast(comm: Communicator, tensor: Tensor, *, root: int = 0, label: str = "") -> None:
    """Replaces `tensor` by the root's. Broadcasts with one label match from any line."""
    with Collective("broadcast", comm, locals()) as call:
        is_root = comm.rank == root
        operand = call.borrow("tensor", tensor) if is_root else call.overwritten("tensor", tensor)
        call.run(_native.broadcast, tensor=operand)


@checks_scalars
def all_gather(comm: Communicator, tensor: Tensor, *, label: str = "") -> Tensor:
    """Every rank's tensor, stacked along a new first axis. The shapes must be equal."""
    with Collective("all_gather", comm, locals()) as call:
        return _gather(call, tensor)


@checks_scalars
def gather_rows(comm: Communicator, tensor: Tensor, *, label: str = "") -> list[Tensor]:
    """Every rank's tensor, in rank order. They may have different numbers of rows, or none."""
    with Collective("gather_rows", comm, locals()) as call:
        if call.require_tensor("tensor", tensor).dim() == 0:
            call.refuse("tensor", "a scalar", "give it an axis of rows, or use all_gather")
        counts = _gather(call, torch.tensor(len(tensor), device="cpu")).tolist()
        padded = tensor.new_zeros((max(counts), *tensor.shape[1:]))
        padded[: len(tensor)] = tensor.detach()
        gathered = _gather(call, padded)
        return [rows[:count] for rows, count in zip(gathered, counts, strict=True)]
