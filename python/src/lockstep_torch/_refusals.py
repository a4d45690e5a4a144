"""Autograd nodes that raise where a term beside a loss in one call would get a wrong gradient.

They accept zeros, which a compiled graph or a reentrant checkpoint sends to its unused results.
"""

from typing import Any

import torch
from torch import Tensor

from ._call import argument_error
from ._gradients import Outputs
from ._tracing import caller

_TERM_REMEDY = (
    "the call finds only its own loss's gradient, so use entropy_weight or kl_weight, or make the "
    "two calls, or give .detach() for a constant"
)


def _is_used(gradient: Tensor) -> Tensor:
    """Not for NaN, which such a zero becomes on its way through a square root of 0."""
    return (gradient.abs() > 0).any()


class Constants(torch.autograd.Function):
    """Ties a call's log-probs and entropy to its loss, so that a backward pass comes here."""

    @staticmethod
    def forward(ctx: Any, name: str, loss: Tensor, logprobs: Tensor, entropy: Tensor) -> Outputs:
        if torch.compiler.is_dynamo_compiling():
            ctx.name, ctx.site = name, None
            return logprobs.clone(), entropy.clone()
        ctx.name, ctx.site = name, caller()
        ctx.set_materialize_grads(False)
        return logprobs.detach(), entropy.detach()

    @staticmethod
    def backward(ctx: Any, logprobs: Tensor, entropy: Tensor) -> Outputs:
        if ctx.site is None:
            is_used = _is_used(logprobs) | _is_used(entropy)
            message = f"lockstep::{ctx.name}: logprobs or entropy is differentiated; {_TERM_REMEDY}"
            torch._assert_async(~is_used, message)
            return None, is_used.float(), None, None  # It is 0, and keeps the check in the graph.
        for name, gradient in ("logprobs", logprobs), ("entropy", entropy):
            if gradient is not None and _is_used(gradient):
                raise argument_error(ctx.name, ctx.site, name, "differentiated", _TERM_REMEDY)
        return None, None, None, None


class _Overwritten(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, base: Tensor, written: tuple[Any, ...]) -> Tensor:
        ctx.site, ctx.strides, ctx.written = caller(), base.stride(), written
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(base)
        return base

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Outputs:
        if gradient is not None:
            like_base = gradient.new_empty_strided(gradient.shape, ctx.strides).copy_(gradient)
            if _is_used(like_base.as_strided(*ctx.written)):
                remedy = "a later term took the gradient for the logits, so leave it off"
                raise argument_error("logits_loss", ctx.site, "overwrite_logits", "True", remedy)
        return gradient, None


def note_overwritten(logits: Tensor) -> None:
    """As an in-place operation would. The rest of a tensor that they are a view of stays usable."""
    base = logits if logits._base is None else logits._base
    offset = logits.storage_offset() - base.storage_offset()
    with torch.enable_grad():
        _Overwritten.apply(base, (logits.shape, logits.stride(), offset))
