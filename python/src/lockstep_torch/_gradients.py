"""Connects native calls to autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._call import Arguments, Call


def save(ctx: Any, call: Call, **tensors: Tensor | None) -> None:
    """Saves the call's options, `cu_seqlens` and `tensors` for the backward pass.

    Name every tensor argument, with None if the backward pass does not need it. One that is left
    out would stay alive as an option, where autograd can neither free nor check it.
    """
    tensors["cu_seqlens"] = call.cu_seqlens
    ctx.site, ctx.tensor_names = call.site, tuple(tensors)
    ctx.options = call.arguments | dict.fromkeys(tensors)
    ctx.save_for_backward(*tensors.values())


def saved(ctx: Any) -> Arguments:
    """What `save` saved, by name."""
    options: Arguments = ctx.options
    return options | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))


class _WithDerivatives(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: tuple[Tensor, ...], *operands: Tensor) -> Tensor:
        value, *derivatives = results
        ctx.save_for_backward(*derivatives)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        # `where` gives a masked position 0 even if the incoming gradient is NaN there.
        return None, *(torch.where(each == 0, 0, each * incoming) for each in ctx.saved_tensors)


def attach(value: Tensor, *derivatives: tuple[Tensor, Tensor]) -> Tensor:
    """Makes `value` differentiable. Each pair is an input, and `value`'s derivative in it."""
    operands, slopes = zip(*derivatives, strict=True)
    attached: Tensor = _WithDerivatives.apply((value, *slopes), *operands)
    return attached
