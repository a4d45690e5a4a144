"""Between tokens and rows, and between padded rows and packed ones."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from . import _native
from ._call import Call, CopyingCall
from ._gradients import Gradient
from ._ops import torch_op
from ._scalars import is_int64
from ._tracing import stage
from .context import ContextShard, _in_context


def _one_for_each_row(tokens: Tensor, cu_seqlens: Tensor | None) -> tuple[int, ...]:
    return tokens.shape[:1] if cu_seqlens is None else cu_seqlens.flatten()[1:].shape


def _summed(
    incoming: Tensor,
    *,
    mask: Tensor | None,
    mean: bool,
    cu_seqlens: Tensor | None,
    context: ContextShard | None = None,
) -> Tensor:
    return sum_tokens(incoming, mask=mask, mean=mean, cu_seqlens=cu_seqlens, context=context)


_SPREAD_GRADIENT = Gradient("values", _summed, is_differentiable=True)


@torch_op("out", _SPREAD_GRADIENT)
def _sum_tokens_grad(
    values: Tensor,
    *,
    values_shape: Sequence[int],
    mask: Tensor | None,
    mean: bool,
    cu_seqlens: Tensor | None,
    context: ContextShard | None = None,
) -> Tensor:
    with Call("spread_to_tokens", locals()) as call, _in_context(call):
        out = call.require_tensor("values", values).new_empty(values_shape, dtype=torch.float32)
        call.run(_native.spread_to_tokens, out=out)
    return out


@torch_op("out", Gradient("values", _sum_tokens_grad, is_differentiable=True))
def sum_tokens(
    values: Tensor,
    *,
    mask: Tensor | None,
    mean: bool = False,
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """Each row's sum, or `mean`, over its live tokens, differentiably. A row with none gets 0.

    In a `context`, every rank of the group gets the whole row's. They must all use it alike, since
    the gradient of a rank's own tokens comes from its own result alone.
    """
    with Call("sum_tokens", locals()) as call, _in_context(call):
        given = call.borrow_rows("values", values)
        out = values.new_empty(_one_for_each_row(values, cu_seqlens), dtype=torch.float32)
        call.run(_native.sum_tokens, values=given, out=out)
    return out


@torch_op("out", _SPREAD_GRADIENT)
def spread_to_tokens(
    values: Tensor,
    *,
    mask: Tensor,
    mean: bool = False,
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """Each row's value at its live tokens, with `mean` over their number, differentiably."""
    with Call("spread_to_tokens", locals()) as call, _in_context(call):
        call.require_tensor("values", values)
        out = call.output_like("mask", mask)
        call.run(_native.spread_to_tokens, out=out)
    return out


class Responses(NamedTuple):
    mask: Tensor
    lengths: Tensor
    ended: Tensor


@torch_op()
def response_mask(
    tokens: Tensor,
    end_tokens: int | Sequence[int],
    *,
    cu_seqlens: Tensor | None = None,
    generated: Tensor | None = None,
    attention_mask: Tensor | None = None,
) -> Responses:
    """True up to and including each row's first of at most 16 `end_tokens`.

    For rows of several turns, `generated` is nonzero where the model wrote the token. The mask then
    keeps those, and only the last turn stops at an end token. `lengths` counts the tools' output
    too. A row has not `ended` if `attention_mask` shows tokens after its last turn.
    """
    with Call("response_mask", locals()) as call:
        ends = end_tokens if isinstance(end_tokens, Sequence) else [end_tokens]
        if not call.is_fake and not all(is_int64(each) for each in ends):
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


def _offsets_of(mask: Tensor) -> Tensor:
    with Call("row_offsets", locals()) as call:
        call.require_tensor("mask", mask)
        offsets = mask.new_empty(sum(mask.shape[:1]) + 1, dtype=torch.int32)
        call.run(_native.row_offsets, offsets=offsets)
    return offsets


@torch_op()
def row_offsets(mask: Tensor) -> Tensor:
    """The `cu_seqlens` that a mask's live tokens have as packed rows, in int32."""
    return _offsets_of(mask)


def _count_documents(mask: Tensor, cu_seqlens: Tensor | None) -> int:
    with Call("document_offsets", locals()) as call:
        count = call.require_tensor("mask", mask).new_empty(1, dtype=torch.int64)
        call.run(_native.document_offsets, offsets=None, count=count)
    return cast(int, torch.library.get_ctx().new_dynamic_size()) if call.is_fake else int(count)


@torch_op()
def document_offsets(
    mask: Tensor, *, max_documents: int | None = None, cu_seqlens: Tensor | None = None
) -> Tensor:
    """The int32 offsets of the documents of a mask such as [1, 1, 1, 2, 3, 3, 0], where 0 pads.

    They count the tokens that `remove_padding` keeps. A document starts wherever the number
    changes. It waits for a GPU to learn the result's size, unless `max_documents` gives that: what
    is left over then describes empty rows.
    """
    if max_documents is None:
        max_documents = _count_documents(mask, cu_seqlens)
    with Call("document_offsets", locals()) as call:
        call.require_tensor("mask", mask)
        if not call.is_fake and (
            isinstance(max_documents, bool) or not is_int64(max_documents) or max_documents < 0
        ):
            call.refuse("max_documents", repr(max_documents), "give a whole number from 0")
        offsets = mask.new_empty(max_documents + 1, dtype=torch.int32)
        call.run(_native.document_offsets, offsets=offsets, count=None)
    return offsets


def _packed(values: Tensor, mask: Tensor, cu_seqlens: Tensor, tokens: int) -> Tensor:
    with CopyingCall("remove_padding", locals()) as call:
        out = call.require_tensor("values", values).new_empty((tokens, *values.shape[2:]))
        call.run(_native.remove_padding, out=out)
    return out


def _restored(incoming: Tensor, *, mask: Tensor, cu_seqlens: Tensor) -> Tensor:
    return restore_padding(incoming.resolve_conj(), cu_seqlens, mask=mask)


_REMOVE_GRADIENT = Gradient("values", _restored, is_differentiable=True)


@torch_op("out cu_seqlens", _REMOVE_GRADIENT)
def remove_padding(values: Tensor, *, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The live tokens of (batch, seq[, feature]) as packed rows, and their `cu_seqlens`.

    It takes any dtype and is differentiable. It waits for a GPU, to learn the result's size.
    """
    offsets = _offsets_of(mask)
    is_fake = stage.get()[0] == "fake"
    tokens = torch.library.get_ctx().new_dynamic_size() if is_fake else int(offsets[-1])
    return _packed(values, mask, offsets, cast(int, tokens)), offsets


@torch_op("out", _REMOVE_GRADIENT)
def _restore_padding_grad(
    values: Tensor, *, values_shape: Sequence[int], mask: Tensor, cu_seqlens: Tensor
) -> Tensor:
    return _packed(values.resolve_conj(), mask, cu_seqlens, values_shape[0])


@torch_op("out", Gradient("values", _restore_padding_grad, is_differentiable=True))
def restore_padding(
    values: Tensor, cu_seqlens: Tensor, *, mask: Tensor, pad_value: float = 0
) -> Tensor:
    """Packed rows at the live positions of `mask`, differentiably, and `pad_value` elsewhere."""
    with CopyingCall("restore_padding", locals()) as call:
        given = call.borrow_rows("values", values)
        out = values.new_empty((*call.require_tensor("mask", mask).shape, *values.shape[1:]))
        call.run(_native.restore_padding, values=given, out=out)
    return out
