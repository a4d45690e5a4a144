"""Log-probs and entropy from logits, differentiably and without a softmax in memory."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Call, Site, aligned, caller
from ._scalars import naming_bad_scalars


@dataclass(frozen=True)
class _Options:
    site: Site
    temperature: float
    ignore_index: int | None
    refuse_non_finite: bool
    name: str
    with_entropy: bool
    overwrite_logits: bool


def _can_overwrite(logits: Tensor) -> bool:
    """Not a leaf, which is the caller's to keep; and not where hooks blind autograd to a write."""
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
        logits: Tensor,
        tokens: Tensor,
        mask: Tensor | None,
        cu_seqlens: Tensor | None,
        options: _Options,
    ) -> tuple[Tensor, Tensor | None]:
        with Call("token_logprobs", cu_seqlens, options.site) as call:
            logprobs = call.output_like("tokens", tokens)
            entropy = torch.empty_like(logprobs) if options.with_entropy else None
            logsumexp = torch.empty_like(logprobs, dtype=torch.float64)
            _native.token_logprobs(
                call.context,
                logits=call.per_token("logits", logits),
                tokens=call.per_token("tokens", tokens),
                mask=call.maybe_per_token("mask", mask),
                logprobs=call.per_token("logprobs", logprobs),
                entropy=call.maybe_per_token("entropy", entropy),
                logsumexp=call.per_token("logsumexp", logsumexp),
                temperature=options.temperature,
                ignore_index=options.ignore_index,
                refuse_non_finite=options.refuse_non_finite,
                name=options.name,
            )
        ctx.options = options
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(logits, tokens, mask, cu_seqlens, logsumexp, entropy)
        return logprobs, entropy

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_logprobs: Tensor | None, grad_entropy: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if grad_logprobs is None and grad_entropy is None:
            return (None,) * 5
        logits, tokens, mask, cu_seqlens, logsumexp, entropy = ctx.saved_tensors
        with Call("token_logprobs_grad", cu_seqlens, ctx.options.site) as call:
            if ctx.options.overwrite_logits:
                torch.autograd.graph.increment_version(logits)
                grad = logits = aligned(logits.detach())
            else:
                grad = call.output_like("logits", logits, logits.dtype)
            _native.token_logprobs_grad(
                call.context,
                logits=call.per_token("logits", logits),
                tokens=call.per_token("tokens", tokens),
                mask=call.maybe_per_token("mask", mask),
                grad_logprobs=call.maybe_per_token("grad_logprobs", grad_logprobs),
                grad_entropy=call.maybe_per_token("grad_entropy", grad_entropy),
                logsumexp=call.per_token("logsumexp", logsumexp),
                entropy=call.maybe_per_token("entropy", entropy),
                grad=call.per_token("grad", grad),
                temperature=ctx.options.temperature,
                ignore_index=ctx.options.ignore_index,
            )
        return grad, None, None, None, None


@naming_bad_scalars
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
    overwrite_logits = overwrite_logits and _can_overwrite(logits)
    options = _Options(
        caller(), temperature, ignore_index, refuse_non_finite, name, False, overwrite_logits
    )
    logprobs: Tensor = _TokenLogprobs.apply(logits, tokens, mask, cu_seqlens, options)[0]
    return logprobs


@naming_bad_scalars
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
    overwrite_logits = overwrite_logits and _can_overwrite(logits)
    options = _Options(
        caller(), temperature, ignore_index, refuse_non_finite, name, True, overwrite_logits
    )
    logprobs, entropy = _TokenLogprobs.apply(logits, tokens, mask, cu_seqlens, options)
    return logprobs, entropy
