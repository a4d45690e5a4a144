"""A vocabulary that is divided among the ranks of a tensor-parallel group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from . import _native
from ._call import Arguments, Call, argument_error, caller
from ._fields import COMM, KINDS, Kind
from ._gradients import Gradient
from ._ops import torch_op, with_extras
from ._scalars import is_int64
from .communicator import Collective, Ranks
from .logprobs import score


@dataclass(frozen=True)
class VocabShard:
    """This rank's entries start at `first`. Those from `vocabulary` on are padding.

    The ranks of `group` all have the same tokens, and their shards cover the vocabulary once.
    """

    group: Ranks
    first: int
    vocabulary: int

    def __post_init__(self) -> None:
        for name, value in ("first", self.first), ("vocabulary", self.vocabulary):
            if not is_int64(value):
                raise argument_error(
                    "VocabShard", caller(), name, repr(value), "give a whole number"
                )


def _unpack_shard(handle: str, first: Any, vocabulary: Any) -> VocabShard:
    shard = object.__new__(VocabShard)  # Its checks would fix the values of symbolic numbers.
    vars(shard).update(group=COMM.unpack(handle), first=first, vocabulary=vocabulary)
    return shard


KINDS[VocabShard] = Kind(
    (*COMM.fields, ("SymInt", "_first"), ("SymInt", "_vocabulary")),
    lambda shard: isinstance(shard, VocabShard) and COMM.fits(shard.group),
    lambda shard: [*COMM.pack(shard.group), shard.first, shard.vocabulary],
    _unpack_shard,
)


def group_of(shard: object, operation: str) -> Ranks:
    if not isinstance(shard, VocabShard):
        value = f"of type {type(shard).__name__}"
        raise argument_error(operation, caller(), "shard", value, "give a VocabShard")
    return shard.group


def call_on_shard(operation: str, arguments: Arguments) -> Call:
    """For a call that is a collective only if it has a `shard`."""
    if arguments["shard"] is None:
        return Call(operation, arguments)
    group = group_of(arguments["shard"], operation)
    return Collective(operation, group, arguments, takes_cuda=True)


@torch_op()
def _sharded_logprobs_grad(
    grad_logprobs: Tensor | None,
    grad_entropy: Tensor | None,
    *,
    logits: Tensor,
    tokens: Tensor,
    shard: VocabShard,
    mask: Tensor | None,
    saved_logsumexp: Tensor,
    saved_entropy: Tensor,
    temperature: float,
    ignore_index: int | None,
    cu_seqlens: Tensor | None,
    kept: Tensor | None,
) -> Tensor:
    with Call("sharded_logprobs_grad", locals()) as call:
        call.allow_flat(logits, tokens)
        grad = call.output_like("logits", logits, logits.dtype)
        call.run(_native.sharded_logprobs_grad, grad=grad)
    return grad


@torch_op("logprobs saved_entropy saved_logsumexp", Gradient("logits", _sharded_logprobs_grad))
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
    kept: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_logprobs_and_entropy`, where `logits` has this rank's columns. One collective."""
    group = group_of(shard, "sharded_logprobs")
    with Collective("sharded_logprobs", group, locals(), takes_cuda=True) as call:
        call.allow_flat(logits, tokens)
        logprobs, entropy, logsumexp = score(call, _native.sharded_logprobs)
    return with_extras((logprobs, entropy), logsumexp)


@torch_op()
def _sharded_embed_grad(
    grad_out: Tensor,
    *,
    table_shape: Sequence[int],
    indices: Tensor,
    shard: VocabShard,
    mask: Tensor | None,
    padding_index: int | None,
    name: str,
    cu_seqlens: Tensor | None,
) -> Tensor:
    with Call("sharded_embed_grad", locals()) as call:
        grad_table = call.require_tensor("grad_out", grad_out).new_empty(table_shape)
        call.run(_native.sharded_embed_grad, grad_table=grad_table)
    return grad_table


@torch_op("out", Gradient("table", _sharded_embed_grad))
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
    with Collective("sharded_embed", group_of(shard, "sharded_embed"), locals()) as call:
        call.require_tensor("table", table)
        out = table.new_empty((*call.require_tensor("indices", indices).shape, *table.shape[1:]))
        call.run(_native.sharded_embed, out=out)
    return out
