"""The math on whole rows of logits: the full KL, the soft cap, and sampling."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Arguments, Call
from ._gradients import save, saved
from ._scalars import checks_scalars


class _FullKL(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arguments: Arguments, logits: Tensor, ref_logits: Tensor, mask: Tensor | None
    ) -> Tensor:
        with Call("full_kl", arguments) as call:
            call.require_tensor("logits", logits)
            kl = logits.new_empty(logits.shape[:-1], dtype=torch.float32)
            call.run(_native.full_kl, kl=kl, grad_kl=None, grad=None)
        save(ctx, call, logits=logits, ref_logits=ref_logits, mask=mask)
        return kl

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        with Call("full_kl", saved(ctx), ctx.site) as call:
            logits = call.arguments["logits"]
            grad = call.output_like("logits", logits, logits.dtype)
            call.run(_native.full_kl, kl=None, grad_kl=incoming, grad=grad)
        return None, grad, None, None


@checks_scalars
def full_kl(
    logits: Tensor,
    *,
    ref_logits: Tensor,
    mask: Tensor | None = None,
    temperature: float = 1,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """Each token's KL to the reference over the whole vocabulary, differentiable in `logits`.

    logits, ref_logits (batch, seq, vocab) -> float32 (batch, seq)
    """
    kl: Tensor = _FullKL.apply(locals(), logits, ref_logits, mask)
    return kl


class _SoftCap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Arguments, logits: Tensor, mask: Tensor | None) -> Tensor:
        with Call("soft_cap", arguments) as call:
            out = call.require_tensor("logits", logits).new_empty(logits.shape)
            call.run(_native.soft_cap, out=out)
        save(ctx, call, logits=None, capped=out, mask=mask)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        with Call("soft_cap_grad", saved(ctx), ctx.site) as call:
            capped = call.arguments["capped"]
            grad = call.output_like("capped", capped, capped.dtype)
            call.run(_native.soft_cap_grad, grad_out=incoming, grad=grad)
        return None, grad, None


@checks_scalars
def soft_cap(
    logits: Tensor, cap: float, *, mask: Tensor | None = None, cu_seqlens: Tensor | None = None
) -> Tensor:
    """cap * tanh(logits / cap), differentiably and in the logits' dtype."""
    out: Tensor = _SoftCap.apply(locals(), logits, mask)
    return out


class Samples(NamedTuple):
    tokens: Tensor
    logprobs: Tensor
    """The tokens' log-probs under softmax(logits / temperature), as from `token_logprobs`."""
    filtered_logprobs: Tensor
    """Their log-probs under the distribution that the filters left."""


@checks_scalars
def sample_tokens(
    logits: Tensor,
    *,
    row_ids: Tensor | None = None,
    seed: int = 0,
    step: int | Tensor = 0,
    mask: Tensor | None = None,
    temperature: float = 1,
    top_k: int | None = None,
    top_p: float = 1,
    min_p: float = 0,
    greedy: bool = False,
) -> Samples:
    """Draws a token for each row of (batch, vocab), after the filters in the order given here.

    A row's token depends only on its logits, the options, `seed`, its number in `row_ids` and its
    `step`: never on its batch or rank. Only `greedy` does without `row_ids`.
    """
    with Call("sample_tokens", locals()) as call:
        call.require_tensor("logits", logits)
        logprobs = logits.new_empty(logits.shape[:1], dtype=torch.float32)
        drawn = Samples(
            torch.empty_like(logprobs, dtype=torch.int64), logprobs, torch.empty_like(logprobs)
        )
        if isinstance(step, Tensor) and step.dim() == 0:
            step = step.expand(logprobs.shape)
        call.run(
            _native.sample_tokens,
            **drawn._asdict(),
            seed=seed % 2**64,
            step=0 if isinstance(step, Tensor) else step,
            steps=call.borrow("step", step) if isinstance(step, Tensor) else None,
        )
    return drawn
