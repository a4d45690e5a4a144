"""The divergence between a student and a teacher, from their logits or from the teacher's top k.

`beta` is TRL's: 0 gives KL(teacher || student), 1 gives KL(student || teacher), and a number
between them the generalised JSD. The teacher gets no gradient.
"""

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._gradients import Gradient
from ._ops import torch_op


@torch_op()
def _full_divergence_grad(
    grad_divergence: Tensor,
    *,
    logits: Tensor,
    teacher_logits: Tensor,
    mask: Tensor | None,
    beta: float,
    temperature: float,
    cu_seqlens: Tensor | None,
) -> Tensor:
    with Call("full_divergence", locals()) as call:
        call.allow_flat(logits)
        grad = call.output_like("logits", logits, logits.dtype)
        call.run(_native.full_divergence, divergence=None, grad=grad)
    return grad


@torch_op("divergence", Gradient("logits", _full_divergence_grad))
def full_divergence(
    logits: Tensor,
    *,
    teacher_logits: Tensor,
    mask: Tensor | None = None,
    beta: float = 0,
    temperature: float = 1,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """Each token's divergence over the whole vocabulary, differentiable in `logits`.

    logits, teacher_logits (batch, seq, vocab) or (N, vocab) -> float32 (batch, seq) or (N)

    `beta` is 0 for the forward KL, 1 for the reverse KL, and between them for the JSD.
    """
    with Call("full_divergence", locals()) as call:
        call.allow_flat(call.require_tensor("logits", logits))
        out = logits.new_empty(logits.shape[:-1], dtype=torch.float32)
        call.run(_native.full_divergence, divergence=out, grad_divergence=None, grad=None)
    return out


@torch_op()
def _top_k_divergence_grad(
    grad_divergence: Tensor,
    *,
    logprobs: Tensor,
    teacher_logprobs: Tensor,
    tokens: Tensor | None,
    mask: Tensor | None,
    beta: float,
    cu_seqlens: Tensor | None,
) -> Tensor:
    with Call("top_k_divergence", locals()) as call:
        call.allow_flat(logprobs)
        grad = call.output_like("logprobs", logprobs)
        call.run(_native.top_k_divergence, divergence=None, grad=grad)
    return grad


@torch_op("divergence", Gradient("logprobs", _top_k_divergence_grad))
def top_k_divergence(
    logprobs: Tensor,
    *,
    teacher_logprobs: Tensor,
    tokens: Tensor | None = None,
    mask: Tensor | None = None,
    beta: float = 0,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """Each token's divergence over k tokens and one bucket for the rest, differentiably.

    logprobs, teacher_logprobs, tokens (batch, seq, k) or (N, k) -> float32 (batch, seq) or (N)

    `logprobs` are the student's at the teacher's tokens, as from `logprobs_at`. Neither list is
    renormalised. An entry whose token is negative is padding, and a repeated token counts once.
    `beta` is as in `full_divergence`.
    """
    with Call("top_k_divergence", locals()) as call:
        call.allow_flat(call.require_tensor("logprobs", logprobs))
        out = logprobs.new_empty(logprobs.shape[:-1], dtype=torch.float32)
        call.run(_native.top_k_divergence, divergence=out, grad_divergence=None, grad=None)
    return out
