"""Log-probs of several given tokens at each position, such as a teacher's top k."""

import torch
from torch import Tensor

from . import _native
from ._call import Call, NativeOp
from ._gradients import Gradient
from ._ops import torch_op, with_extras
from .linear import head_gradients, product_for
from .shards import VocabShard, call_on_shard


def _score(call: Call, op: NativeOp[None], **more: object) -> Tensor:
    logprobs = call.output_like("tokens", call.arguments["tokens"])
    logsumexp = logprobs.new_empty(logprobs.shape[:-1], dtype=torch.float64)
    call.run(op, logprobs=logprobs, logsumexp=logsumexp, **more)
    return with_extras(logprobs, logsumexp)


@torch_op()
def _logprobs_at_grad(
    grad_logprobs: Tensor,
    *,
    logits: Tensor,
    tokens: Tensor,
    mask: Tensor | None,
    saved_logsumexp: Tensor,
    temperature: float,
    shard: VocabShard | None,
    name: str,
    cu_seqlens: Tensor | None,
) -> Tensor:
    with Call("logprobs_at_grad", locals()) as call:
        call.allow_flat(logits)
        grad = call.output_like("logits", logits, logits.dtype)
        call.run(_native.logprobs_at_grad, grad=grad)
    return grad


@torch_op("logprobs saved_logsumexp", Gradient("logits", _logprobs_at_grad))
def logprobs_at(
    logits: Tensor,
    tokens: Tensor,
    *,
    mask: Tensor | None = None,
    temperature: float = 1,
    shard: VocabShard | None = None,
    name: str = "vocabulary",
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`(logits / temperature).log_softmax(-1).gather(-1, tokens)`, with no softmax in memory.

    logits (batch, seq, vocab), tokens (batch, seq, k) -> float32 (batch, seq, k)
    logits (N, vocab), tokens (N, k) -> float32 (N, k)

    A negative token is padding. It gets 0, as a masked position does. With a `shard`, `logits` has
    this rank's columns, and the call is a collective.
    """
    with call_on_shard("logprobs_at", locals()) as call:
        call.allow_flat(call.require_tensor("logits", logits))
        return _score(call, _native.logprobs_at)


@torch_op()
def _linear_logprobs_at_grad(
    grad_logprobs: Tensor,
    *,
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    saved_logsumexp: Tensor,
    needs_hidden: bool,
    needs_weight: bool,
    needs_bias: bool,
    logit_scale: float,
    temperature: float,
    soft_cap: float | None,
    workspace_bytes: int,
    most_live_tokens: int | None,
    shard: VocabShard | None,
    sum_grad_hidden: bool,
    name: str,
    label: str,
    cu_seqlens: Tensor | None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    return head_gradients("linear_logprobs_at_grad", _native.linear_logprobs_at_grad, locals())


@torch_op(
    "logprobs saved_logsumexp",
    Gradient("hidden weight bias", _linear_logprobs_at_grad),
    autocast="hidden weight bias",
)
def linear_logprobs_at(
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    *,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    logit_scale: float = 1,
    temperature: float = 1,
    soft_cap: float | None = None,
    workspace_bytes: int = 128 << 20,
    most_live_tokens: int | None = None,
    shard: VocabShard | None = None,
    sum_grad_hidden: bool = True,
    name: str = "vocabulary",
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`logprobs_at` of the logits of `linear_logprobs`, with that call's options and gradients."""
    with call_on_shard("linear_logprobs_at", locals()) as call:
        call.allow_flat(call.require_tensor("hidden", hidden))
        product = product_for(call.require_tensor("tokens", tokens))
        return _score(call, _native.linear_logprobs_at, **product)
