"""Between tokens and rows, and between padded rows and packed ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call
from ._gradients import save, saved
from ._scalars import checks_scalars, is_int64


def _one_for_each_row(tokens: Tensor, cu_seqlens: Tensor | None) -> tuple[int, ...]:
    return tokens.shape[:1] if cu_seqlens is None else (max(cu_seqlens.numel() - 1, 0),)


class _SumTokens(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Arguments, values: Tensor, mask: Tensor | None) -> Tensor:
        with Call("sum_tokens", arguments) as call:
            given = call.borrow_rows("values", values)
            out = values.new_empty(_one_for_each_row(values, call.cu_seqlens), dtype=torch.float32)
            call.run(_native.sum_tokens, values=given, out=out)
        ctx.shape = values.shape
        save(ctx, call, values=None, mask=mask)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        arguments = saved(ctx)
        return None, _SpreadToTokens.apply(arguments, incoming, arguments["mask"], ctx.shape), None


class _SpreadToTokens(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        arguments: Arguments,
        values: Tensor,
        mask: Tensor | None,
        shape: torch.Size | None,
    ) -> Tensor:
        with Call("spread_to_tokens", arguments) as call:
            given = call.borrow("values", values)
            shape = call.require_tensor("mask", mask).shape if shape is None else shape
            out = values.new_empty(shape, dtype=torch.float32)
            call.run(_native.spread_to_tokens, values=given, out=out)
        save(ctx, call, values=None, mask=mask)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        arguments = saved(ctx)
        return None, _SumTokens.apply(arguments, incoming, arguments["mask"]), None, None


@checks_scalars
def sum_tokens(
    values: Tensor, *, mask: Tensor | None, mean: bool = False, cu_seqlens: Tensor | None = None
) -> Tensor:
    """Each row's sum, or `mean`, over its live tokens, differentiably. A row with none gets 0."""
    out: Tensor = _SumTokens.apply(locals(), values, mask)
    return out


@checks_scalars
def spread_to_tokens(
    values: Tensor, *, mask: Tensor, mean: bool = False, cu_seqlens: Tensor | None = None
) -> Tensor:
    """Each row's value at its live tokens, with `mean` over their number, differentiably."""
    out: Tensor = _SpreadToTokens.apply(locals(), values, mask, None)
    return out


class Responses(NamedTuple):
    mask: Tensor
    lengths: Tensor
    ended: Tensor


def response_mask(
    tokens: Tensor, end_tokens: int | Sequence[int], *, cu_seqlens: Tensor | None = None
) -> Responses:
    """True up to and including each row's first of at most 16 `end_tokens`."""
    with Call("response_mask", locals()) as call:
        ends = end_tokens if isinstance(end_tokens, Sequence) else [end_tokens]
        if not all(is_int64(each) for each in ends):
            call.refuse("end_tokens", repr(end_tokens), "give an int64, or a list of them")
        given = call.borrow_rows("tokens", tokens)
        rows = _one_for_each_row(tokens, cu_seqlens)
        found = Responses(
            call.output_like("tokens", tokens, torch.bool),
            tokens.new_empty(rows, dtype=torch.int64),
            tokens.new_empty(rows, dtype=torch.bool),
        )
        call.run(_native.response_mask, tokens=given, end_tokens=ends, **found._asdict())
    return found


def row_offsets(mask: Tensor) -> Tensor:
    """The `cu_seqlens` that a mask's live tokens have as packed rows, in int32."""
    with Call("row_offsets", locals()) as call:
        call.require_tensor("mask", mask)
        offsets = mask.new_empty(sum(mask.shape[:1]) + 1, dtype=torch.int32)
        call.run(_native.row_offsets, offsets=offsets)
    return offsets


class _RemovePadding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, mask: Tensor, cu_seqlens: Tensor, tokens: int) -> Tensor:
        with Call("remove_padding", {"cu_seqlens": cu_seqlens}) as call:
            given = call.borrow("values", values)
            out = values.new_empty((tokens, *values.shape[2:]))
            call.run(_native.remove_padding, values=given, mask=mask, out=out)
        ctx.save_for_backward(mask, cu_seqlens)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        mask, cu_seqlens = ctx.saved_tensors
        return restore_padding(incoming, cu_seqlens, mask=mask), None, None, None


class _RestorePadding(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arguments: Arguments, values: Tensor, cu_seqlens: Tensor, mask: Tensor
    ) -> Tensor:
        with Call("restore_padding", arguments) as call:
            given = call.borrow_rows("values", values)
            out = values.new_empty(call.require_tensor("mask", mask).shape + values.shape[1:])
            call.run(_native.restore_padding, values=given, out=out)
        ctx.save_for_backward(mask, cu_seqlens)
        ctx.tokens = len(values)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return None, _RemovePadding.apply(incoming, *ctx.saved_tensors, ctx.tokens), None, None


def remove_padding(values: Tensor, *, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The live tokens of (batch, seq[, feature]) as packed rows, and their `cu_seqlens`.

    It takes any dtype and is differentiable. It waits for a GPU, to learn the result's size.
    """
    offsets = row_offsets(mask)
    return _RemovePadding.apply(values, mask, offsets, int(offsets[-1])), offsets


@checks_scalars
def restore_padding(
    values: Tensor, cu_seqlens: Tensor, *, mask: Tensor, pad_value: float = 0
) -> Tensor:
    """Packed rows at the live positions of `mask`, differentiably, and `pad_value` elsewhere."""
    out: Tensor = _RestorePadding.apply(locals(), values, cu_seqlens, mask)
    return out
