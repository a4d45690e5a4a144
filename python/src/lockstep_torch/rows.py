"""Between tokens and rows, and between padded rows and packed ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._scalars import is_int64, naming_bad_scalars


def _one_for_each_row(tokens: Tensor, cu_seqlens: Tensor | None) -> tuple[int, ...]:
    return tokens.shape[:1] if cu_seqlens is None else (max(cu_seqlens.numel() - 1, 0),)


class _SumTokens(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, mask: Tensor | None, mean: bool, cu_seqlens: Tensor | None
    ) -> Tensor:
        with Call("sum_tokens", cu_seqlens) as call:
            given = call.per_token("values", values)
            out = values.new_empty(_one_for_each_row(values, cu_seqlens), dtype=torch.float32)
            _native.sum_tokens(
                call.context,
                given,
                call.maybe_per_token("mask", mask),
                call.whole("out", out),
                mean,
            )
        ctx.save_for_backward(mask, cu_seqlens)
        ctx.mean, ctx.shape = mean, values.shape
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        mask, cu_seqlens = ctx.saved_tensors
        grad = _SpreadToTokens.apply(incoming, mask, ctx.mean, cu_seqlens, ctx.shape)
        return grad, None, None, None


class _SpreadToTokens(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        mask: Tensor | None,
        mean: bool,
        cu_seqlens: Tensor | None,
        shape: torch.Size | None,
    ) -> Tensor:
        with Call("spread_to_tokens", cu_seqlens) as call:
            given = call.whole("values", values)
            shape = call.require_tensor("mask", mask).shape if shape is None else shape
            out = values.new_empty(shape, dtype=torch.float32)
            _native.spread_to_tokens(
                call.context,
                given,
                call.maybe_per_token("mask", mask),
                call.per_token("out", out),
                mean,
            )
        ctx.save_for_backward(mask, cu_seqlens)
        ctx.mean = mean
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        mask, cu_seqlens = ctx.saved_tensors
        return _SumTokens.apply(incoming, mask, ctx.mean, cu_seqlens), None, None, None, None


@naming_bad_scalars
def sum_tokens(
    values: Tensor, *, mask: Tensor | None, mean: bool = False, cu_seqlens: Tensor | None = None
) -> Tensor:
    """Each row's sum, or `mean`, over its live tokens, differentiably. A row with none gets 0."""
    out: Tensor = _SumTokens.apply(values, mask, mean, cu_seqlens)
    return out


@naming_bad_scalars
def spread_to_tokens(
    values: Tensor, *, mask: Tensor, mean: bool = False, cu_seqlens: Tensor | None = None
) -> Tensor:
    """Each row's value at its live tokens, with `mean` over their number, differentiably."""
    out: Tensor = _SpreadToTokens.apply(values, mask, mean, cu_seqlens, None)
    return out


class Responses(NamedTuple):
    mask: Tensor
    lengths: Tensor
    ended: Tensor


def response_mask(
    tokens: Tensor, end_tokens: int | Sequence[int], *, cu_seqlens: Tensor | None = None
) -> Responses:
    """True up to and including each row's first of at most 16 `end_tokens`."""
    with Call("response_mask", cu_seqlens) as call:
        ends = end_tokens if isinstance(end_tokens, Sequence) else [end_tokens]
        if not all(is_int64(each) for each in ends):
            call.refuse("end_tokens", repr(end_tokens), "give an int64, or a list of them")
        given = call.per_token("tokens", tokens)
        rows = _one_for_each_row(tokens, cu_seqlens)
        found = Responses(
            call.output_like("tokens", tokens, torch.bool),
            tokens.new_empty(rows, dtype=torch.int64),
            tokens.new_empty(rows, dtype=torch.bool),
        )
        _native.response_mask(
            call.context,
            given,
            ends,
            mask=call.per_token("mask", found.mask),
            lengths=call.whole("lengths", found.lengths),
            ended=call.whole("ended", found.ended),
        )
    return found


def row_offsets(mask: Tensor) -> Tensor:
    """The `cu_seqlens` that a mask's live tokens have as packed rows, in int32."""
    with Call("row_offsets") as call:
        given = call.whole("mask", mask)
        offsets = mask.new_empty(sum(mask.shape[:1]) + 1, dtype=torch.int32)
        _native.row_offsets(call.context, given, call.whole("cu_seqlens", offsets))
    return offsets


class _RemovePadding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, mask: Tensor, cu_seqlens: Tensor, tokens: int) -> Tensor:
        with Call("remove_padding", cu_seqlens) as call:
            given = call.whole("values", values)
            out = values.new_empty((tokens, *values.shape[2:]))
            _native.remove_padding(
                call.context, given, call.whole("mask", mask), call.per_token("out", out)
            )
        ctx.save_for_backward(mask, cu_seqlens)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        mask, cu_seqlens = ctx.saved_tensors
        return restore_padding(incoming, cu_seqlens, mask=mask), None, None, None


class _RestorePadding(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, cu_seqlens: Tensor, mask: Tensor, pad_value: float
    ) -> Tensor:
        with Call("restore_padding", cu_seqlens) as call:
            given = call.per_token("values", values)
            live = call.whole("mask", mask)
            out = values.new_empty((*mask.shape, *values.shape[1:]))
            _native.restore_padding(call.context, given, live, call.whole("out", out), pad_value)
        ctx.save_for_backward(mask, cu_seqlens)
        ctx.tokens = len(values)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return _RemovePadding.apply(incoming, *ctx.saved_tensors, ctx.tokens), None, None, None


def remove_padding(values: Tensor, *, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The live tokens of (batch, seq[, feature]) as packed rows, and their `cu_seqlens`.

    It takes any dtype and is differentiable. It waits for a GPU, to learn the result's size.
    """
    offsets = row_offsets(mask)
    return _RemovePadding.apply(values, mask, offsets, int(offsets[-1])), offsets


@naming_bad_scalars
def restore_padding(
    values: Tensor, cu_seqlens: Tensor, *, mask: Tensor, pad_value: float = 0
) -> Tensor:
    """Packed rows at the live positions of `mask`, differentiably, and `pad_value` elsewhere."""
    out: Tensor = _RestorePadding.apply(values, cu_seqlens, mask, pad_value)
    return out
