"""Log-probs and entropy from logits, differentiably and without a softmax in memory."""

from typing import cast

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call, NativeOp, aligned
from ._gradients import Gradient
from ._ops import torch_op, with_extras


def may_overwrite(arguments: Arguments) -> bool:
    """Not a leaf, nor under saved-tensor hooks, where autograd cannot detect the write."""
    logits = arguments["logits"]
    if not arguments["overwrite_logits"]:
        return False
    if (logits if logits._base is None else logits._base).is_leaf:
        return False
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return True
    except RuntimeError:
        return False


@torch_op()
def _token_logprobs_grad(
    grad_logprobs: Tensor | None,
    grad_entropy: Tensor | None = None,
    *,
    logits: Tensor,
    tokens: Tensor,
    mask: Tensor | None,
    saved_logsumexp: Tensor,
    saved_entropy: Tensor | None = None,
    temperature: float,
    ignore_index: int | None,
    overwrite: bool = False,
    cu_seqlens: Tensor | None,
    kept: Tensor | None,
) -> Tensor:
    with Call("token_logprobs_grad", locals()) as call:
        call.allow_flat(call.require_tensor("logits", logits), tokens)
        if overwrite and call.stage == "call":  # An op never writes to its arguments.
            torch.autograd.graph.increment_version(logits)
            grad = logits = aligned(logits.detach())
        else:
            grad = logits.new_empty(logits.shape)
        call.run(_native.token_logprobs_grad, logits=logits, grad=grad)
    return grad


_GRADIENT = Gradient(
    "logits", _token_logprobs_grad, remember=lambda known: {"overwrite": may_overwrite(known)}
)


def score(
    call: Call, op: NativeOp[None], *, with_entropy: bool = True, **more: object
) -> tuple[Tensor, Tensor, Tensor]:
    """Runs an `op` that writes log-probs, entropy and the log-sum-exp, and returns those."""
    logprobs = call.output_like("tokens", call.arguments["tokens"])
    entropy = torch.empty_like(logprobs) if with_entropy else None
    logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
    call.run(op, logprobs=logprobs, entropy=entropy, logsumexp=logsumexp, **more)
    return logprobs, cast(Tensor, entropy), logsumexp


@torch_op("logprobs saved_logsumexp", _GRADIENT)
def token_logprobs(
    logits: Tensor,
    tokens: Tensor,
    *,
    mask: Tensor | None = None,
    temperature: float = 1,
    ignore_index: int | None = None,
    refuse_non_finite: bool = False,
    overwrite_logits: bool = False,
    name: str = "vocabulary",
    cu_seqlens: Tensor | None = None,
    kept: Tensor | None = None,
) -> Tensor:
    """The log-probability of each token under its row of `logits / temperature`.

    logits (batch, seq, vocab), tokens (batch, seq) -> float32 (batch, seq)
    logits (N, vocab), tokens (N) -> float32 (N)

    There is no shift, so give `logits[:, :-1]` and `ids[:, 1:]`; slices are not copied. A position
    that is masked, or holds `ignore_index`, gets 0 and is never read. A live token outside the
    vocabulary raises `IndexOutOfRange`, which calls the vocabulary `name`. A live row that holds
    NaN or +inf, or only -inf, gives NaN, or raises if `refuse_non_finite`. On a GPU a refused token
    gets 0, and `synchronize` or `reduce_stats` raises.

    `kept` has one more axis than `tokens`, and lists the set that each was drawn from. The softmax
    is then over that set, and only its logits are read. A set may have any order, and negative
    entries as padding; a repeat counts once. A live token that is not in its set raises.

    With `overwrite_logits` the backward pass writes the gradient over the logits, and needs no
    memory of their size. Autograd then refuses any later use of what it saved of them, as of a
    final tanh's output. It cannot where saved-tensor hooks did the saving, so under hooks, as in a
    checkpoint, the option does nothing; nor does it for a leaf, or in a compiled or traced graph.
    Leave it off if the logits are also saved under hooks that this call is outside of.
    """
    with Call("token_logprobs", locals()) as call:
        call.allow_flat(logits, tokens)
        logprobs, _, logsumexp = score(call, _native.token_logprobs, with_entropy=False)
    return with_extras(logprobs, logsumexp)


@torch_op("logprobs saved_entropy saved_logsumexp", _GRADIENT)
def token_logprobs_and_entropy(
    logits: Tensor,
    tokens: Tensor,
    *,
    mask: Tensor | None = None,
    temperature: float = 1,
    ignore_index: int | None = None,
    refuse_non_finite: bool = False,
    overwrite_logits: bool = False,
    name: str = "vocabulary",
    cu_seqlens: Tensor | None = None,
    kept: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`token_logprobs`, and each row's entropy from the same read. Both are differentiable."""
    with Call("token_logprobs", locals()) as call:
        call.allow_flat(logits, tokens)
        logprobs, entropy, logsumexp = score(call, _native.token_logprobs)
    return with_extras((logprobs, entropy), logsumexp)
