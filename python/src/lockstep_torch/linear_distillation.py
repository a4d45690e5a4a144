"""Distillation from two models' hidden states and output weights, with no logits in memory."""

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call
from ._gradients import Gradient, is_trained, scaled
from ._ops import torch_op, with_extras
from ._scalars import checks_scalars
from .linear import multiplies_in_f16, product_for

_WORKSPACE_BYTES = 384 << 20
_OPERANDS = "hidden weight bias teacher_hidden teacher_weight teacher_bias"
_Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def _run(
    call: Call, upstream: Tensor | None, has_value: bool, *needs: bool
) -> tuple[Tensor, _Gradients]:
    """The divergence, and the gradients of hidden, weight and bias. Those not needed are None."""
    names = "hidden", "weight", "bias"
    hidden = call.require_tensor("hidden", call.arguments["hidden"])
    call.allow_flat(hidden)
    out = hidden.new_empty(hidden.shape[:-1], dtype=torch.float32)
    given = [
        call.require_tensor(x, call.arguments[x]) if y else None
        for x, y in zip(names, needs, strict=True)
    ]
    first, second, third = (None if each is None else each.new_empty(each.shape) for each in given)
    call.run(
        _native.linear_divergence,
        divergence=out if has_value else None,
        grad_divergence=upstream,
        grad_hidden=first,
        grad_weight=second,
        grad_bias=third,
        **product_for(hidden),
    )
    return out, (first, second, third)


@torch_op()
def _linear_divergence_grad(
    grad_divergence: Tensor,
    *,
    hidden: Tensor,
    weight: Tensor,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    mask: Tensor | None,
    beta: float,
    temperature: float,
    bias: Tensor | None,
    logit_scale: float,
    soft_cap: float | None,
    teacher_bias: Tensor | None,
    teacher_logit_scale: float,
    teacher_soft_cap: float | None,
    workspace_bytes: int,
    most_live_tokens: int | None,
    needs_hidden: bool,
    needs_weight: bool,
    needs_bias: bool,
    cu_seqlens: Tensor | None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    with Call("linear_divergence", locals()) as call:
        return _run(call, grad_divergence, False, needs_hidden, needs_weight, needs_bias)[1]


@torch_op("divergence", Gradient("hidden weight bias", _linear_divergence_grad), autocast=_OPERANDS)
def linear_divergence(
    hidden: Tensor,
    weight: Tensor,
    *,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    mask: Tensor | None = None,
    beta: float = 0,
    temperature: float = 1,
    bias: Tensor | None = None,
    logit_scale: float = 1,
    soft_cap: float | None = None,
    teacher_bias: Tensor | None = None,
    teacher_logit_scale: float = 1,
    teacher_soft_cap: float | None = None,
    workspace_bytes: int = _WORKSPACE_BYTES,
    most_live_tokens: int | None = None,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """`full_divergence` of two heads' logits, differentiable in `hidden`, `weight` and `bias`.

    hidden (batch, seq, feature) or (N, feature), weight (vocab, feature), and the teacher's
    -> float32 (batch, seq) or (N)

    The models may differ in their features and dtype. PyTorch multiplies, as in `linear_logprobs`.
    The backward pass computes both models' logits again, which `linear_divergence_loss` avoids.
    """
    with Call("linear_divergence", locals()) as call:
        return _run(call, None, True, False, False, False)[0]


def _weighted_sum(divergence: Tensor, token_weights: Tensor | None) -> Tensor:
    """A masked token counts for nothing even if its weight is NaN, and so does a weight of 0."""
    if token_weights is None:
        return divergence.sum()
    counts = (divergence != 0) & (token_weights != 0)
    return (divergence.where(counts, 0) * token_weights.where(counts, 0)).sum()


def _scale_gradients(
    grad_loss: Tensor,
    *,
    divergence: Tensor,
    saved_hidden: Tensor | None,
    saved_weight: Tensor | None,
    saved_bias: Tensor | None,
    is_eager: bool = False,
) -> tuple[Tensor | None, ...]:
    saved = saved_hidden, saved_weight, saved_bias
    return *scaled(saved, grad_loss, is_eager), divergence * grad_loss


@torch_op(
    "loss divergence saved_hidden saved_weight saved_bias",
    Gradient(
        "hidden weight bias token_weights", _scale_gradients, remember=lambda _: {"is_eager": True}
    ),
    autocast=_OPERANDS,
)
def _linear_divergence_loss(
    hidden: Tensor,
    weight: Tensor,
    *,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    mask: Tensor | None,
    token_weights: Tensor | None,
    beta: float,
    temperature: float,
    bias: Tensor | None,
    logit_scale: float,
    soft_cap: float | None,
    teacher_bias: Tensor | None,
    teacher_logit_scale: float,
    teacher_soft_cap: float | None,
    workspace_bytes: int,
    most_live_tokens: int | None,
    trains_hidden: bool,
    trains_weight: bool,
    trains_bias: bool,
    cu_seqlens: Tensor | None,
) -> tuple[Tensor, Tensor]:
    with Call("linear_divergence_loss", locals()) as call:
        divergence, found = _run(
            call, token_weights, True, trains_hidden, trains_weight, trains_bias
        )
    with torch.no_grad():
        return with_extras((_weighted_sum(divergence, token_weights), divergence), *found)


@checks_scalars
def linear_divergence_loss(
    hidden: Tensor,
    weight: Tensor,
    *,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    mask: Tensor | None = None,
    token_weights: Tensor | None = None,
    beta: float = 0,
    temperature: float = 1,
    bias: Tensor | None = None,
    logit_scale: float = 1,
    soft_cap: float | None = None,
    teacher_bias: Tensor | None = None,
    teacher_logit_scale: float = 1,
    teacher_soft_cap: float | None = None,
    workspace_bytes: int = _WORKSPACE_BYTES,
    most_live_tokens: int | None = None,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The sum of `linear_divergence` times `token_weights`, and each token's divergence, detached.

    It finds the gradients as it goes, and so takes no more products than the unfused form. Divide
    the sum by a count of tokens for a mean. In float16 it waits for the backward pass as
    `linear_divergence` does, since the gradients would underflow without a loss scale.
    """
    options: Arguments = {
        "teacher_hidden": teacher_hidden, "teacher_weight": teacher_weight, "mask": mask,
        "beta": beta, "temperature": temperature, "bias": bias, "logit_scale": logit_scale,
        "soft_cap": soft_cap, "teacher_bias": teacher_bias,
        "teacher_logit_scale": teacher_logit_scale, "teacher_soft_cap": teacher_soft_cap,
        "workspace_bytes": workspace_bytes, "most_live_tokens": most_live_tokens,
        "cu_seqlens": cu_seqlens,
    }  # fmt: skip
    # The op refuses weights of another shape.
    fits = token_weights is None or (
        isinstance(token_weights, Tensor)
        and isinstance(hidden, Tensor)
        and token_weights.shape == hidden.shape[:-1]
    )
    if fits and multiplies_in_f16(hidden):
        divergence = linear_divergence(hidden, weight, **options)
        return _weighted_sum(divergence, token_weights), divergence.detach()
    loss, divergence = _linear_divergence_loss(
        hidden,
        weight,
        token_weights=token_weights,
        trains_hidden=is_trained(hidden),
        trains_weight=is_trained(weight),
        trains_bias=is_trained(bias),
        **options,
    )
    return loss, divergence
