"""Log-probs and entropy from hidden states and the output weight, with no logits in memory."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import ABSENT, Call
from ._scalars import naming_bad_scalars
from .collectives import all_reduce
from .communicator import Collective
from .shards import VocabShard, entries_of, group_of


def _multiply(left: Tensor, right: Tensor, out: Tensor, accumulate: bool) -> None:
    with torch.autocast(out.device.type, enabled=False):
        if out.dtype == left.dtype:
            out.addmm_(left, right, beta=int(accumulate))
        elif accumulate:
            out.add_(left @ right)
        else:
            out.copy_(left @ right)


@dataclass(frozen=True)
class _Options:
    temperature: float
    ignore_index: int | None
    soft_cap: float | None
    workspace_bytes: int
    most_live_tokens: int | None
    shard: VocabShard | None
    sum_grad_hidden: bool
    name: str
    label: str

    def shared(
        self, call: Call, hidden: Tensor, weight: Tensor, tokens: Tensor, mask: Tensor | None
    ) -> dict[str, Any]:
        """What both directions take."""
        return {
            "hidden": call.per_token("hidden", hidden),
            "weight": call.whole("weight", weight),
            "product": _native.Multiplier(_multiply, hidden.device.index or 0),
            "tokens": call.per_token("tokens", tokens),
            "mask": call.maybe_per_token("mask", mask),
            "temperature": self.temperature,
            "ignore_index": self.ignore_index,
            "cap": self.soft_cap,
            "workspace_bytes": self.workspace_bytes,
            "most_live_tokens": self.most_live_tokens,
            "shard": self.shard and entries_of(self.shard, call),
            "name": self.name,
        }


class _LinearLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        tokens: Tensor,
        mask: Tensor | None,
        cu_seqlens: Tensor | None,
        options: _Options,
    ) -> tuple[Tensor, Tensor]:
        call = Call("linear_logprobs", cu_seqlens)
        if options.shard is not None:
            group = group_of(options.shard, "linear_logprobs")
            call = Collective("linear_logprobs", group, cu_seqlens, takes_cuda=True)
        with call:
            logprobs = call.output_like("tokens", tokens)
            entropy = torch.empty_like(logprobs)
            logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
            _native.linear_logprobs(
                call.context,
                **options.shared(call, hidden, weight, tokens, mask),
                logprobs=call.per_token("logprobs", logprobs),
                entropy=call.per_token("entropy", entropy),
                logsumexp=call.per_token("logsumexp", logsumexp),
                label=options.label,
            )
        ctx.site, ctx.options = call.site, options
        ctx.save_for_backward(hidden, weight, tokens, mask, cu_seqlens, logsumexp, entropy)
        return logprobs, entropy

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_logprobs: Tensor, grad_entropy: Tensor
    ) -> tuple[Tensor | None, ...]:
        hidden, weight, tokens, mask, cu_seqlens, logsumexp, entropy = ctx.saved_tensors
        options: _Options = ctx.options
        grad_hidden = hidden.new_empty(hidden.shape) if ctx.needs_input_grad[0] else None
        grad_weight = weight.new_empty(weight.shape) if ctx.needs_input_grad[1] else None
        with Call("linear_logprobs_grad", cu_seqlens, ctx.site) as call:
            _native.linear_logprobs_grad(
                call.context,
                **options.shared(call, hidden, weight, tokens, mask),
                grad_logprobs=call.per_token("grad_logprobs", grad_logprobs),
                grad_entropy=call.per_token("grad_entropy", grad_entropy),
                logsumexp=call.per_token("logsumexp", logsumexp),
                entropy=call.per_token("entropy", entropy),
                grad_hidden=call.maybe_per_token("grad_hidden", grad_hidden),
                grad_weight=ABSENT
                if grad_weight is None
                else call.whole("grad_weight", grad_weight),
            )
        if options.shard and options.sum_grad_hidden and grad_hidden is not None:
            all_reduce(options.shard.group, grad_hidden, label="grad_hidden")
        return grad_hidden, grad_weight, None, None, None, None


@naming_bad_scalars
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
    options = _Options(
        temperature,
        ignore_index,
        soft_cap,
        workspace_bytes,
        most_live_tokens,
        shard,
        sum_grad_hidden,
        name,
        label,
    )
    logprobs, entropy = _LinearLogprobs.apply(hidden, weight, tokens, mask, cu_seqlens, options)
    return logprobs, entropy
