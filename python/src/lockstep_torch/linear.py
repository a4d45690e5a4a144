"""Log-probs and entropy from hidden states and the output weight, with no logits in memory."""

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call
from ._gradients import Gradient
from ._ops import torch_op, with_extras
from .collectives import all_reduce
from .communicator import Collective
from .logprobs import score
from .shards import VocabShard, group_of


def _multiply(left: Tensor, right: Tensor, out: Tensor, accumulate: bool) -> None:
    with torch.autocast(out.device.type, enabled=False):
        if out.dtype == left.dtype:
            out.addmm_(left, right, beta=int(accumulate))
        elif accumulate:
            out.add_(left @ right)
        else:
            out.copy_(left @ right)


def _product(tokens: Tensor) -> Arguments:
    return {"product": _multiply, "device": tokens.device.index or 0}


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
) -> tuple[Tensor | None, Tensor | None]:
    with Call("linear_logprobs_grad", locals()) as call:
        call.allow_flat(call.require_tensor("hidden", hidden), tokens)
        grad_hidden = hidden.new_empty(hidden.shape) if needs_hidden else None
        grad_weight = weight.new_empty(weight.shape) if needs_weight else None
        call.run(
            _native.linear_logprobs_grad,
            grad_hidden=grad_hidden,
            grad_weight=grad_weight,
            **_product(tokens),
        )
    if shard and sum_grad_hidden and grad_hidden is not None and not call.is_fake:
        # Without a label, the ranks compare the lines of their forward calls.
        all_reduce(shard.group, grad_hidden, label=label and f"{label} grad_hidden")
    return grad_hidden, grad_weight


@torch_op(
    "logprobs saved_entropy saved_logsumexp",
    Gradient("hidden weight", _linear_logprobs_grad),
    autocast="hidden weight",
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
) -> tuple[Tensor, Tensor]:
    """`token_logprobs_and_entropy` of `hidden @ weight.T`, differentiable in both.

    hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)
    hidden (N, feature), weight (vocab, feature), tokens (N)

    Under autocast both are cast as `nn.Linear` casts them. Otherwise they need one dtype.

    PyTorch multiplies, a tile at a time and only for live tokens, within `workspace_bytes`. To
    count those it waits for a GPU, unless `most_live_tokens` bounds them. With a `shard` of the
    weight it is a collective, and the backward pass sums the hidden states' gradient over the
    group. Turn `sum_grad_hidden` off where the framework does that.
    """
    arguments = dict(locals())
    if shard is None:
        call = Call("linear_logprobs", arguments)
    else:
        group = group_of(shard, "linear_logprobs")
        call = Collective("linear_logprobs", group, arguments, takes_cuda=True)
    with call:
        call.allow_flat(hidden, tokens)
        product = _product(call.require_tensor("tokens", tokens))
        logprobs, entropy, logsumexp = score(call, _native.linear_logprobs, **product)
    return with_extras((logprobs, entropy), logsumexp)
