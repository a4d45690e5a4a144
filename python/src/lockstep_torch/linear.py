"""Log-probs and entropy from hidden states and the output weight, with no logits in memory."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Arguments, Call
from ._gradients import save, saved
from ._scalars import checks_scalars
from .collectives import all_reduce
from .communicator import Collective
from .shards import VocabShard, group_of


def _multiply(left: Tensor, right: Tensor, out: Tensor, accumulate: bool) -> None:
    with torch.autocast(out.device.type, enabled=False):
        if out.dtype == left.dtype:
            out.addmm_(left, right, beta=int(accumulate))
        elif accumulate:
            out.add_(left @ right)
        else:
            out.copy_(left @ right)


class _LinearLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        arguments: Arguments,
        hidden: Tensor,
        weight: Tensor,
        tokens: Tensor,
        mask: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        if (shard := arguments["shard"]) is None:
            call = Call("linear_logprobs", arguments)
        else:
            group = group_of(shard, "linear_logprobs")
            call = Collective("linear_logprobs", group, arguments, takes_cuda=True)
        with call:
            logprobs = call.output_like("tokens", tokens)
            entropy = torch.empty_like(logprobs)
            logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
            call.arguments = arguments | {"product": _multiply, "device": tokens.device.index or 0}
            call.run(
                _native.linear_logprobs, logprobs=logprobs, entropy=entropy, logsumexp=logsumexp
            )
        save(
            ctx,
            call,
            hidden=hidden,
            weight=weight,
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
        arguments = saved(ctx)
        hidden, weight, shard = arguments["hidden"], arguments["weight"], arguments["shard"]
        grad_hidden = hidden.new_empty(hidden.shape) if ctx.needs_input_grad[1] else None
        grad_weight = weight.new_empty(weight.shape) if ctx.needs_input_grad[2] else None
        with Call("linear_logprobs_grad", arguments, ctx.site) as call:
            call.require_tensor("hidden", hidden)
            call.run(
                _native.linear_logprobs_grad,
                grad_logprobs=grad_logprobs,
                grad_entropy=grad_entropy,
                grad_hidden=grad_hidden,
                grad_weight=grad_weight,
            )
        if shard and arguments["sum_grad_hidden"] and grad_hidden is not None:
            all_reduce(shard.group, grad_hidden, label="grad_hidden")
        return None, grad_hidden, grad_weight, None, None


@checks_scalars
def linear_logprobs(
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    *,
    mask: Tensor | None = None,
    temperature: float = 1,
    ignore_index: int | None = None,
    soft_cap: float | None = None,
    workspace_bytes: int = 128 << 20,
    most_live_tokens: int | None = None,
    shard: VocabShard | None = None,
    sum_grad_hidden: bool = True,
    name: str = "vocabulary",
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_logprobs_and_entropy` of `hidden @ weight.T`, differentiable in both.

    hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)

    PyTorch multiplies, a tile at a time and only for live tokens, within `workspace_bytes`. To
    count those it waits for a GPU, unless `most_live_tokens` bounds them. With a `shard` of the
    weight it is a collective, and the backward pass sums the hidden states' gradient over the
    group. Turn `sum_grad_hidden` off where the framework does that, as it must on a GPU.
    """
    logprobs, entropy = _LinearLogprobs.apply(locals(), hidden, weight, tokens, mask)
    return logprobs, entropy
