"""The math on whole rows of logits: the full KL, the soft cap, and sampling."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._fields import Seed
from ._gradients import Gradient
from ._ops import torch_op


@torch_op()
def _full_kl_grad(
    grad_kl: Tensor,
    *,
    logits: Tensor,
    ref_logits: Tensor,
    mask: Tensor | None,
    temperature: float,
    cu_seqlens: Tensor | None,
) -> Tensor:
    with Call("full_kl", locals()) as call:
        call.allow_flat(logits)
        grad = call.output_like("logits", logits, logits.dtype)
        call.run(_native.full_kl, kl=None, grad=grad)
    return grad


@torch_op("kl", Gradient("logits", _full_kl_grad))
def full_kl(
    logits: Tensor,
    *,
    ref_logits: Tensor,
    mask: Tensor | None = None,
    temperature: float = 1,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """Each token's KL to the reference over the whole vocabulary, differentiable in `logits`.

    logits, ref_logits (batch, seq, vocab) or (N, vocab) -> float32 (batch, seq) or (N)
    """
    with Call("full_kl", locals()) as call:
        call.allow_flat(call.require_tensor("logits", logits))
        kl = logits.new_empty(logits.shape[:-1], dtype=torch.float32)
        call.run(_native.full_kl, kl=kl, grad_kl=None, grad=None)
    return kl


@torch_op()
def _soft_cap_grad(
    grad_out: Tensor, *, capped: Tensor, cap: float, mask: Tensor | None, cu_seqlens: Tensor | None
) -> Tensor:
    with Call("soft_cap_grad", locals()) as call:
        call.allow_flat(capped)
        grad = call.output_like("capped", capped, capped.dtype)
        call.run(_native.soft_cap_grad, grad=grad)
    return grad


@torch_op("capped", Gradient("logits", _soft_cap_grad))
def soft_cap(
    logits: Tensor, cap: float, *, mask: Tensor | None = None, cu_seqlens: Tensor | None = None
) -> Tensor:
    """cap * tanh(logits / cap), differentiably and in the logits' dtype."""
    with Call("soft_cap", locals()) as call:
        call.allow_flat(call.require_tensor("logits", logits))
        out = logits.new_empty(logits.shape)
        call.run(_native.soft_cap, out=out)
    return out


class Samples(NamedTuple):
    tokens: Tensor
    logprobs: Tensor
    """The tokens' log-probs under softmax(logits / temperature), as from `token_logprobs`."""
    filtered_logprobs: Tensor
    """Their log-probs under the distribution that the filters left."""


@torch_op()
def sample_tokens(
    logits: Tensor,
    *,
    row_ids: Tensor | None = None,
    seed: Seed = 0,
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
            seed=seed if isinstance(seed, bool) or call.is_fake else seed % 2**64,
            step=0 if isinstance(step, Tensor) else step,
            steps=call.borrow("step", step) if isinstance(step, Tensor) else None,
        )
    return drawn
