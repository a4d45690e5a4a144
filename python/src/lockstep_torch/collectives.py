"""Collectives on whole tensors, of any dtype and strides. None is differentiable.

`comm` is a communicator, or a `torch.distributed` group such as `dist.group.WORLD`. A group carries
the tensors itself, packed and aligned, once the ranks have compared the call. CUDA tensors need a
group: that one, the one given to `connect_over`, or after `connect` the default one.

Calls from different lines count as different collectives, unless they have the same `label`.
"""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor

from . import _native
from ._ordered import never_traced, ordered_op
from ._packed import TensorCollective
from ._scalars import checks_scalars
from ._tracing import Site
from .communicator import Collective, Ranks

Op = Literal["sum", "mean", "min", "max"]


def _is_list(tensors: object) -> bool:
    return not isinstance(tensors, (Tensor, torch.nn.Module))


def _require_list(call: Collective, name: str, tensors: object) -> None:
    if not _is_list(tensors) or not isinstance(tensors, Iterable):
        remedy = "give a list of tensors, or a module's .parameters() or .buffers()"
        call.refuse(name, f"of type {type(tensors).__name__}", remedy)


@ordered_op("str label")
def _barrier(comm: Ranks, site: Site, label: str) -> None:
    with Collective("barrier", comm, locals(), site=site) as call:
        call.run(_native.barrier)


@ordered_op("Tensor(a!) tensor, str op, str label")
def _all_reduce(comm: Ranks, site: Site, tensor: Tensor, op: Op, label: str) -> None:
    with TensorCollective("all_reduce", comm, locals(), site=site) as call:
        call.all_reduce(tensor)


@ordered_op("Tensor(a!)[] tensors, str op, int bucket_bytes, str label")
def _all_reduce_coalesced(
    comm: Ranks, site: Site, tensors: list[Tensor], op: Op, bucket_bytes: int, label: str
) -> None:
    with TensorCollective("all_reduce_coalesced", comm, locals(), site=site) as call:
        _require_list(call, "tensors", tensors)
        call.all_reduce_coalesced(tensors)


@ordered_op("Tensor(a!) tensor, int root, str label")
def _broadcast(comm: Ranks, site: Site, tensor: Tensor, root: int, label: str) -> None:
    with TensorCollective("broadcast", comm, locals(), site=site) as call:
        call.broadcast(tensor, root)


@ordered_op("Tensor tensor, str label", lambda ranks, x, _: x.new_empty((ranks, *x.shape)))
def _all_gather(comm: Ranks, site: Site, tensor: Tensor, label: str) -> Tensor:
    with TensorCollective("all_gather", comm, locals(), site=site) as call:
        return call.all_gather(tensor)


@checks_scalars
def barrier(comm: Ranks, *, label: str = "") -> None:
    """Returns once every rank has entered a barrier with this label, from any line."""
    _barrier(comm, label)


@checks_scalars
def all_reduce(comm: Ranks, tensor: Tensor, *, op: Op = "sum", label: str = "") -> None:
    """Replaces `tensor` by its reduction over all ranks, with the same bits on each.

    bf16 and f16 accumulate in float32. The mean of integers is truncated toward zero. Complex
    numbers have a sum and a mean, and float8 has no reduction.
    """
    _all_reduce(comm, tensor, op, label)


@checks_scalars
def all_reduce_coalesced(
    comm: Ranks,
    tensors: Iterable[Tensor],
    *,
    op: Op = "sum",
    bucket_bytes: int = _native.DEFAULT_BUCKET_BYTES,
    label: str = "",
) -> None:
    """`all_reduce` for tensors of any dtypes and shapes, such as `model.buffers()`, as one call.

    They lie on one device. The ranks must list the same dtypes and shapes in the same order. A
    tensor that is listed twice, as a tied weight is, is reduced once.
    """
    is_list = _is_list(tensors) and (torch.compiler.is_compiling() or isinstance(tensors, Iterable))
    _all_reduce_coalesced(comm, list(tensors) if is_list else tensors, op, bucket_bytes, label)


@never_traced
@checks_scalars
def all_reduce_gradients(
    comm: Ranks,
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
    with TensorCollective("all_reduce_gradients", comm, locals()) as call:
        _require_list(call, "parameters", parameters)
        trained = []
        for i, each in enumerate(parameters):
            if not isinstance(each, Tensor) or each.requires_grad:
                call.require_tensor(f"parameters[{i}]", each)
                if each.grad is not None and each.grad.is_sparse:
                    call.refuse("a gradient", "sparse", "make its embedding with sparse=False")
                trained.append(each)
        present = torch.tensor(
            [each.grad is not None for each in trained], dtype=torch.bool, device="cpu"
        )
        call.run(_native.all_reduce, tensor=call.on_host(present), op="max")
        for each, anywhere in zip(trained, present.tolist(), strict=True):
            if anywhere and each.grad is None:
                each.grad = torch.zeros_like(each, dtype=getattr(each, "grad_dtype", None))
        call.all_reduce_coalesced([each.grad for each in trained if each.grad is not None])


@checks_scalars
def broadcast(comm: Ranks, tensor: Tensor, *, root: int = 0, label: str = "") -> None:
    """Replaces `tensor` by the root's. Broadcasts with one label match from any line.

    In a group, `root` is a rank of that group, and not of the whole job.
    """
    _broadcast(comm, tensor, root, label)


@checks_scalars
def all_gather(comm: Ranks, tensor: Tensor, *, label: str = "") -> Tensor:
    """Every rank's tensor, stacked along a new first axis. The shapes must be equal."""
    return _all_gather(comm, tensor, label)


@never_traced
@checks_scalars
def gather_rows(comm: Ranks, tensor: Tensor, *, label: str = "") -> list[Tensor]:
    """Every rank's tensor, in rank order. They may have different numbers of rows, or none."""
    with TensorCollective("gather_rows", comm, locals()) as call:
        call.require_tensor("tensor", tensor)
        if tensor.dim() == 0:
            call.refuse("tensor", "a scalar", "give it an axis of rows, or use all_gather")
        mine = torch.tensor(len(tensor), device="cpu")
        counts = mine.new_empty(call.comm.size)
        call.run(_native.all_gather, tensor=call.on_host(mine), out=call.on_host(counts))
        padded = tensor.new_zeros((int(counts.max()), *tensor.shape[1:]))
        padded[: len(tensor)] = tensor.detach()
        gathered = call.all_gather(padded)
        return [rows[:count] for rows, count in zip(gathered, counts.tolist(), strict=True)]
