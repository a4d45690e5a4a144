"""A vocabulary that is divided among the ranks of a tensor-parallel group."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Arguments, Call, argument_error, caller
from ._gradients import save, saved
from ._scalars import checks_scalars, is_int64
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
                raise argument_error(
                    "VocabShard", caller(), name, repr(value), "give a whole number"
                )


def group_of(shard: object, operation: str) -> Communicator:
    if not isinstance(shard, VocabShard):
        value = f"of type {type(shard).__name__}"
        raise argument_error(operation, caller(), "shard", value, "give a VocabShard")
    return shard.group


class _ShardedLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arguments: Arguments, logits: Tensor, tokens: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        group = group_of(arguments["shard"], "sharded_logprobs")
        with Collective("sharded_logprobs", group, arguments, takes_cuda=True) as call:
            logprobs = call.output_like("tokens", tokens)
            entropy = torch.empty_like(logprobs)
            logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
            call.run(
                _native.sharded_logprobs, logprobs=logprobs, entropy=entropy, logsumexp=logsumexp
            )
        save(
            ctx,
            call,
            logits=logits,
            tokens=tokens,
            mask=mask,
            saved_logsumexp=logsumexp,
            saved_entropy=entropy,
        )
        return logprobs, entropy

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_logprobs: Tensor, grad_entropy: Tensor
    ) -> tuple[Tensor | None, ...]:
        with Call("sharded_logprobs_grad", saved(ctx), ctx.site) as call:
            logits = call.arguments["logits"]
            grad = call.output_like("logits", logits, logits.dtype)
            call.run(
                _native.sharded_logprobs_grad,
                grad_logprobs=grad_logprobs,
                grad_entropy=grad_entropy,
                grad=grad,
            )
        return None, grad, None, None


@checks_scalars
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
    logprobs, entropy = _ShardedLogprobs.apply(locals(), logits, tokens, mask)
    return logprobs, entropy


class _ShardedEmbed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arguments: Arguments, table: Tensor, indices: Tensor, mask: Tensor | None
    ) -> Tensor:
        group = group_of(arguments["shard"], "sharded_embed")
        with Collective("sharded_embed", group, arguments) as call:
            call.require_tensor("table", table)
            out = table.new_empty(call.require_tensor("indices", indices).shape + table.shape[1:])
            call.run(_native.sharded_embed, out=out)
        ctx.table_shape = table.shape
        save(ctx, call, table=None, indices=indices, mask=mask)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        with Call("sharded_embed_grad", saved(ctx), ctx.site) as call:
            grad_table = call.require_tensor("grad_out", grad_out).new_empty(ctx.table_shape)
            call.run(_native.sharded_embed_grad, grad_table=grad_table, grad_out=grad_out)
        return None, grad_table, None, None


@checks_scalars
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
    out: Tensor = _ShardedEmbed.apply(locals(), table, indices, mask)
    return out
