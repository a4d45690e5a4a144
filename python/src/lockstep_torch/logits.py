"""The math on whole rows of logits: the full KL, the soft cap, and sampling."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native
from ._call import ABSENT, Call
from ._scalars import naming_bad_scalars


class _FullKL(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        ref_logits: Tensor,
        mask: Tensor | None,
        cu_seqlens: Tensor | None,
        temperature: float,
    ) -> Tensor:
        with Call("full_kl", cu_seqlens) as call:
            given = call.per_token("logits", logits)
            kl = logits.new_empty(logits.shape[:-1], dtype=torch.float32)
            _native.full_kl(
                call.context,
                given,
                ref_logits=call.per_token("ref_logits", ref_logits),
                mask=call.maybe_per_token("mask", mask),
                kl=call.per_token("kl", kl),
                grad_kl=ABSENT,
                grad=ABSENT,
                temperature=temperature,
            )
        ctx.site, ctx.temperature = call.site, temperature
        ctx.save_for_backward(logits, ref_logits, mask, cu_seqlens)
        return kl

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        logits, ref_logits, mask, cu_seqlens = ctx.saved_tensors
        with Call("full_kl", cu_seqlens, ctx.site) as call:
            grad = call.output_like("logits", logits, logits.dtype)
            _native.full_kl(
                call.context,
                call.per_token("logits", logits),
                ref_logits=call.per_token("ref_logits", ref_logits),
                mask=call.maybe_per_token("mask", mask),
                kl=ABSENT,
                grad_kl=call.per_token("grad_kl", incoming),
                grad=call.per_token("grad", grad),
                temperature=ctx.temperature,
            )
        return grad, None, None, None, None


@naming_bad_scalars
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
    kl: Tensor = _FullKL.apply(logits, ref_logits, mask, cu_seqlens, temperature)
    return kl


class _SoftCap(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, mask: Tensor | None, cu_seqlens: Tensor | None, cap: float
    ) -> Tensor:
        with Call("soft_cap", cu_seqlens) as call:
            given = call.per_token("logits", logits)
            out = logits.new_empty(logits.shape)
            _native.soft_cap(
                call.context,
                given,
                call.maybe_per_token("mask", mask),
                call.per_token("out", out),
                cap,
            )
        ctx.site, ctx.cap = call.site, cap
        ctx.save_for_backward(out, mask, cu_seqlens)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        capped, mask, cu_seqlens = ctx.saved_tensors
        grad = torch.empty_like(capped)
        with Call("soft_cap_grad", cu_seqlens, ctx.site) as call:
            _native.soft_cap_grad(
                call.context,
                call.per_token("capped", capped),
                mask=call.maybe_per_token("mask", mask),
                grad_out=call.per_token("grad_out", incoming),
                grad=call.per_token("grad", grad),
                cap=ctx.cap,
            )
        return grad, None, None, None


@naming_bad_scalars
def soft_cap(
    logits: Tensor, cap: float, *, mask: Tensor | None = None, cu_seqlens: Tensor | None = None
) -> Tensor:
    """cap * tanh(logits / cap), differentiably and in the logits' dtype."""
    out: Tensor = _SoftCap.apply(logits, mask, cu_seqlens, cap)
    return out


class Samples(NamedTuple):
    tokens: Tensor
    logprobs: Tensor
    """Under softmax(logits / temperature), which is what `token_logprobs` gives."""
    filtered_logprobs: Tensor
    """Under what the filters left."""


@naming_bad_scalars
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
    with Call("sample_tokens") as call:
        given = call.whole("logits", logits)
        logprobs = logits.new_empty(logits.shape[:1], dtype=torch.float32)
        drawn = Samples(
            torch.empty_like(logprobs, dtype=torch.int64), logprobs, torch.empty_like(logprobs)
        )
        if isinstance(step, Tensor) and step.dim() == 0:
            step = step.expand(logprobs.shape)
        _native.sample_tokens(
            call.context,
            given,
            row_ids=call.maybe_per_row("row_ids", row_ids),
            mask=call.maybe_per_row("mask", mask),
            tokens=call.whole("tokens", drawn.tokens),
            logprobs=call.whole("logprobs", drawn.logprobs),
            filtered_logprobs=call.whole("filtered_logprobs", drawn.filtered_logprobs),
            seed=seed % 2**64,
            step=0 if isinstance(step, Tensor) else step,
            steps=call.maybe_per_row("step", step if isinstance(step, Tensor) else None),
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            greedy=greedy,
        )
    return drawn
