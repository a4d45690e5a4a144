"""A vocabulary that is divided among the ranks of a tensor-parallel group."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Call, caller, refusal
from ._scalars import is_int64, naming_bad_scalars
from .communicator import Collective, Communicator


@dataclass(frozen=True)
class VocabShard:
    """This rank's entries start at `first`. Those from `vocabulary` on are padding.

    The ranks of `group` all have the same tokens, and their shards cover the vocabulary once.
    """

    group: Communicator
    first: int
    vocabulary: int

    def __post_init__(self) -> None:
        for name, value in ("first", self.first), ("vocabulary", self.vocabulary):
            if not is_int64(value):
                raise refusal("VocabShard", caller(), name, repr(value), "give a whole number")


def group_of(shard: object, operation: str) -> Communicator:
    if not isinstance(shard, VocabShard):
        value = f"of type {type(shard).__name__}"
        raise refusal(operation, caller(), "shard", value, "give a VocabShard")
    return shard.group


def entries_of(shard: VocabShard, call: Call) -> _native.Shard:
    """A call that does not communicate needs only the numbers."""
    group = call.group if isinstance(call, Collective) else _native.Group()
    return _native.Shard(group, shard.first, shard.vocabulary)


class _ShardedLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        tokens: Tensor,
        mask: Tensor | None,
        cu_seqlens: Tensor | None,
        shard: VocabShard,
        temperature: float,
        ignore_index: int | None,
        label: str,
    ) -> tuple[Tensor, Tensor]:
        group = group_of(shard, "sharded_logprobs")
        with Collective("sharded_logprobs", group, cu_seqlens, takes_cuda=True) as call:
            logprobs = call.output_like("tokens", tokens)
            entropy = torch.empty_like(logprobs)
            logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
            _native.sharded_logprobs(
                call.context,
                call.per_token("logits", logits),
                entries_of(shard, call),
                tokens=call.per_token("tokens", tokens),
                mask=call.maybe_per_token("mask", mask),
                logprobs=call.per_token("logprobs", logprobs),
                entropy=call.per_token("entropy", entropy),
                logsumexp=call.per_token("logsumexp", logsumexp),
                temperature=temperature,
                ignore_index=ignore_index,
                name="vocabulary",
                label=label,
            )
        ctx.site, ctx.shard, ctx.temperature, ctx.ignore_index = (
            call.site,
            shard,
            temperature,
            ignore_index,
        )
        ctx.save_for_backward(logits, tokens, mask, cu_seqlens, logsumexp, entropy)
        return logprobs, entropy

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_logprobs: Tensor, grad_entropy: Tensor
    ) -> tuple[Tensor | None, ...]:
        logits, tokens, mask, cu_seqlens, logsumexp, entropy = ctx.saved_tensors
        with Call("sharded_logprobs_grad", cu_seqlens, ctx.site) as call:
            grad = call.output_like("logits", logits, logits.dtype)
            _native.sharded_logprobs_grad(
                call.context,
                call.per_token("logits", logits),
                entries_of(ctx.shard, call),
                tokens=call.per_token("tokens", tokens),
                mask=call.maybe_per_token("mask", mask),
                grad_logprobs=call.per_token("grad_logprobs", grad_logprobs),
                grad_entropy=call.per_token("grad_entropy", grad_entropy),
                logsumexp=call.per_token("logsumexp", logsumexp),
                entropy=call.per_token("entropy", entropy),
                grad=call.per_token("grad", grad),
                temperature=ctx.temperature,
                ignore_index=ctx.ignore_index,
            )
        return grad, *(None,) * 7


@naming_bad_scalars
def sharded_logprobs(
    logits: Tensor,
    tokens: Tensor,
    *,
    shard: VocabShard,
    mask: Tensor | None = None,
    temperature: float = 1,
    ignore_index: int | None = None,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_logprobs_and_entropy`, where `logits` has this rank's columns. One collective."""
    logprobs, entropy = _ShardedLogprobs.apply(
        logits, tokens, mask, cu_seqlens, shard, temperature, ignore_index, label
    )
    return logprobs, entropy


class _ShardedEmbed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        indices: Tensor,
        mask: Tensor | None,
        cu_seqlens: Tensor | None,
        shard: VocabShard,
        padding_index: int | None,
        name: str,
        label: str,
    ) -> Tensor:
        group = group_of(shard, "sharded_embed")
        with Collective("sharded_embed", group, cu_seqlens) as call:
            rows = call.whole("table", table)
            places = call.per_token("indices", indices)
            out = table.new_empty((*indices.shape, *table.shape[1:]))
            _native.sharded_embed(
                call.context,
                rows,
                entries_of(shard, call),
                places,
                mask=call.maybe_per_token("mask", mask),
                out=call.per_token("out", out),
                name=name,
                label=label,
            )
        ctx.site, ctx.shard, ctx.padding_index, ctx.table_name = (
            call.site,
            shard,
            padding_index,
            name,
        )
        ctx.table_shape = table.shape
        ctx.save_for_backward(indices, mask, cu_seqlens)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        indices, mask, cu_seqlens = ctx.saved_tensors
        grad_table = grad_out.new_empty(ctx.table_shape)
        with Call("sharded_embed_grad", cu_seqlens, ctx.site) as call:
            _native.sharded_embed_grad(
                call.context,
                call.whole("grad_table", grad_table),
                entries_of(ctx.shard, call),
                indices=call.per_token("indices", indices),
                mask=call.maybe_per_token("mask", mask),
                grad_out=call.per_token("grad_out", grad_out),
                padding_index=ctx.padding_index,
                name=ctx.table_name,
            )
        return grad_table, *(None,) * 7


@naming_bad_scalars
def sharded_embed(
    table: Tensor,
    indices: Tensor,
    *,
    shard: VocabShard,
    mask: Tensor | None = None,
    padding_index: int | None = None,
    name: str = "table",
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`embed`, where `table` has this rank's rows. One collective, of CPU tensors."""
    out: Tensor = _ShardedEmbed.apply(
        table, indices, mask, cu_seqlens, shard, padding_index, name, label
    )
    return out
