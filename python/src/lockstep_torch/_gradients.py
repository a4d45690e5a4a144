"""Putting a result into autograd's graph, when the call that made it also gave its derivatives."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class _WithDerivatives(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: tuple[Tensor, ...], *operands: Tensor) -> Tensor:
        value, *derivatives = results
        ctx.save_for_backward(*derivatives)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        # Selected, so that a masked position gets 0 even where NaN comes in.
        return None, *(torch.where(each == 0, 0, each * incoming) for each in ctx.saved_tensors)


def attach(value: Tensor, *derivatives: tuple[Tensor, Tensor]) -> Tensor:
    """Each pair is an operand, and the derivative of `value` with respect to it."""
    operands, slopes = zip(*derivatives, strict=True)
    attached: Tensor = _WithDerivatives.apply((value, *slopes), *operands)
    return attached
