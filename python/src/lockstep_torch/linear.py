"""Log-probs and entropy from hidden states and the output weight, with no logits in memory."""

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call, NativeOp
from ._gradients import Gradient
from ._ops import torch_op, with_extras
from .collectives import all_reduce
from .logprobs import score
from .shards import VocabShard, call_on_shard


def _multiply(left: Tensor, right: Tensor, out: Tensor, accumulate: bool) -> None:
    with torch.autocast(out.device.type, enabled=False):
        if out.dtype == left.dtype:
            out.addmm_(left, right, beta=int(accumulate))
        elif accumulate:
            out.add_(left @ right)
        else:
            out.copy_(left @ right)


def multiplies_in_f16(hidden: object) -> bool:
    if not isinstance(hidden, Tensor) or not (hidden.is_cpu or hidden.is_cuda):
        return False
    kind = hidden.device.type
    is_cast = torch.is_autocast_enabled(kind)
    return (torch.get_autocast_dtype(kind) if is_cast else hidden.dtype) == torch.float16


def product_for(tokens: Tensor) -> Arguments:
    return {"product": _multiply, "device": tokens.device.index or 0}


def head_gradients(
    operation: str, op: NativeOp[None], arguments: Arguments
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Runs a backward `op`, for those of the hidden states, weight and bias that need it."""
    with Call(operation, arguments) as call:
        call.allow_flat(call.require_tensor("hidden", arguments["hidden"]))
        hidden, weight, bias = (
            arguments[name].new_empty(arguments[name].shape) if arguments[f"needs_{name}"] else None
            for name in ("hidden", "weight", "bias")
        )
        product = product_for(arguments["tokens"])
        call.run(op, grad_hidden=hidden, grad_weight=weight, grad_bias=bias, **product)
    shard, label = arguments["shard"], arguments["label"]
    if shard and arguments["sum_grad_hidden"] and hidden is not None and not call.is_fake:
        # Without a label, the ranks compare the lines of their forward calls.
        all_reduce(shard.group, hidden, label=label and f"{label} grad_hidden")
    return hidden, weight, bias


@torch_op()
def _linear_logprobs_grad(
    grad_logprobs: Tensor | None,
    grad_entropy: Tensor | None,
    *,
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    mask: Tensor | None,
    saved_logsumexp: Tensor,
    saved_entropy: Tensor,
    needs_hidden: bool,
    needs_weight: bool,
    temperature: float,
    ignore_index: int | None,
    soft_cap: float | None,
    workspace_bytes: int,
    most_live_tokens: int | None,
    shard: VocabShard | None,
    sum_grad_hidden: bool,
    name: str,
    label: str,
    cu_seqlens: Tensor | None,
    bias: Tensor | None,
    needs_bias: bool,
    logit_scale: float,
    kept: Tensor | None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    return head_gradients("linear_logprobs_grad", _native.linear_logprobs_grad, locals())


@torch_op(
    "logprobs saved_entropy saved_logsumexp",
    Gradient("hidden weight bias", _linear_logprobs_grad),
    autocast="hidden weight bias",
)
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
    bias: Tensor | None = None,
    logit_scale: float = 1,
    kept: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_logprobs_and_entropy` of `hidden @ weight.T + bias`, differentiable in all three.

    hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)
    hidden (N, feature), weight (vocab, feature), tokens (N)

    Under autocast they are cast as `nn.Linear` casts them. Otherwise they need one dtype. The
    logits are multiplied by `logit_scale`, then capped, then divided by the temperature. With
    `kept`, only the sets' rows of the weight are read.

    PyTorch multiplies, a tile at a time and only for live tokens, within `workspace_bytes`. To
    count those it waits for a GPU, unless `most_live_tokens` bounds them. With a `shard` of the
    weight it is a collective, and the backward pass sums the hidden states' gradient over the
    group. Turn `sum_grad_hidden` off where the framework does that.
    """
    with call_on_shard("linear_logprobs", locals()) as call:
        call.allow_flat(hidden, tokens)
        product = product_for(call.require_tensor("tokens", tokens))
        logprobs, entropy, logsumexp = score(call, _native.linear_logprobs, **product)
    return with_extras((logprobs, entropy), logsumexp)
