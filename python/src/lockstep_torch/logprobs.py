"""Log-probs and entropy from logits, differentiably and without a softmax in memory."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Arguments, Call, aligned
from ._gradients import save, saved
from ._scalars import checks_scalars


def _can_overwrite(logits: Tensor) -> bool:
    """False for a leaf, and under saved-tensor hooks, where autograd cannot detect the write."""
    if not isinstance(logits, Tensor) or (logits if logits._base is None else logits._base).is_leaf:
        return False
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return True
    except RuntimeError:
        return False


class _TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        arguments: Arguments,
        logits: Tensor,
        tokens: Tensor,
        mask: Tensor | None,
        with_entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        ctx.overwrites = arguments["overwrite_logits"] and _can_overwrite(logits)
        with Call("token_logprobs", arguments) as call:
            logprobs = call.output_like("tokens", tokens)
            entropy = torch.empty_like(logprobs) if with_entropy else None
            logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
            call.run(
                _native.token_logprobs, logprobs=logprobs, entropy=entropy, logsumexp=logsumexp
            )
        ctx.set_materialize_grads(False)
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
        ctx: Any, grad_logprobs: Tensor | None, grad_entropy: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if grad_logprobs is None and grad_entropy is None:
            return (None,) * 5
        with Call("token_logprobs_grad", saved(ctx), ctx.site) as call:
            logits = call.require_tensor("logits", call.arguments["logits"])
            if ctx.overwrites:
                torch.autograd.graph.increment_version(logits)
                grad = logits = aligned(logits.detach())
            else:
                grad = logits.new_empty(logits.shape)
            call.run(
                _native.token_logprobs_grad,
                logits=logits,
                grad_logprobs=grad_logprobs,
                grad_entropy=grad_entropy,
                grad=grad,
            )
        return None, grad, None, None, None


@checks_scalars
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
) -> Tensor:
    """The log-probability of each token under its row of `logits / temperature`.

    logits (batch, seq, vocab), tokens (batch, seq) -> float32 (batch, seq)

    There is no shift, so give `logits[:, :-1]` and `ids[:, 1:]`; slices are not copied. A position
    that is masked, or holds `ignore_index`, gets 0 and is never read. A live token outside the
    vocabulary raises `IndexOutOfRange`, which calls the vocabulary `name`. A live row that holds
    NaN or +inf, or only -inf, gives NaN, or raises if `refuse_non_finite`. On a GPU a refused token
    gets 0, and `synchronize` or `reduce_stats` raises.

    With `overwrite_logits` the backward pass writes the gradient over the logits, and needs no
    memory of their size. Autograd then refuses any later use of what it saved of them, as of a
    final tanh's output. It cannot where saved-tensor hooks did the saving, so under hooks, as in a
    checkpoint, the option does nothing; nor does it for a leaf. Leave it off if the logits are also
    saved under hooks that this call is outside of.
    """
    logprobs: Tensor = _TokenLogprobs.apply(locals(), logits, tokens, mask, False)[0]
    return logprobs


@checks_scalars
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
) -> tuple[Tensor, Tensor]:
    """`token_logprobs`, and each row's entropy from the same read. Both are differentiable."""
    logprobs, entropy = _TokenLogprobs.apply(locals(), logits, tokens, mask, True)
    return logprobs, entropy
