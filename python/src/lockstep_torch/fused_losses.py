"""`policy_loss` straight from logits or hidden states, with its gradient from the same pass."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, ParamSpec, cast

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call, NativeOp, Preset, aligned
from ._count import TokenCount
from ._gradients import Gradient, Outputs, is_trained, scaled
from ._native import PolicyStats
from ._ops import torch_op, with_extras
from ._refusals import Constants, note_overwritten
from ._tracing import is_transformed, with_own_code
from .context import ContextShard, _in_context
from .linear import linear_logprobs, multiplies_in_f16, product_for
from .logprobs import may_overwrite, token_logprobs_and_entropy
from .losses import Aggregation, KLEstimator, advantages_for, policy_loss

Parameters = ParamSpec("Parameters")


class FusedLoss(NamedTuple):
    loss: Tensor
    """This micro-batch's share, as from `policy_loss`. It alone is differentiable."""
    logprobs: Tensor
    """For logging, as `entropy` is. A backward pass raises if a term uses either undetached."""
    entropy: Tensor


def _in_two_calls(
    score: Callable[..., tuple[Tensor, Tensor]], scoring: tuple[str, ...], given: Arguments
) -> FusedLoss:
    logprobs, entropy = score(**{name: given[name] for name in scoring if name in given})
    loss = {x: y for x, y in given.items() if x not in scoring or x in ("mask", "cu_seqlens")}
    if loss["old_logprobs"] is None:
        loss["old_logprobs"] = logprobs
    if loss.get("entropy_weight") is None:
        loss["entropy_weight"] = 0
    else:
        loss["entropy"] = entropy
    return FusedLoss(policy_loss(logprobs, **loss), logprobs, entropy)


def _where_it_gains(
    score: Callable[..., tuple[Tensor, Tensor]], wrt: str, is_f16: Callable[[Any], bool]
) -> Callable[[Callable[Parameters, FusedLoss]], Callable[Parameters, FusedLoss]]:
    """Calls `score` and `policy_loss` in place of the op, if no gradient is wanted or in float16.

    A float16 gradient would underflow, since the loss scale comes only with the backward pass.
    An op with the parameter `_trained` is told which of `wrt` need a gradient.
    """
    scoring, inputs = tuple(inspect.signature(score).parameters), tuple(wrt.split())

    def decorate(op: Callable[Parameters, FusedLoss]) -> Callable[Parameters, FusedLoss]:
        operation, signature = op.__name__, inspect.signature(op)
        public = [x for x in signature.parameters.values() if x.name != "_trained"]
        positional = tuple(x.name for x in public if x.kind is not x.KEYWORD_ONLY)
        required = tuple(x.name for x in public if x.default is x.empty)
        known, is_told = tuple(x.name for x in public), "_trained" in signature.parameters

        def is_bound(given: Arguments, count: int) -> bool:
            """If not, the op raises Python's own `TypeError`."""
            has_all = all([name in given for name in required])  # noqa: C419
            return has_all and len([name for name in given if name in known]) == count

        @with_own_code
        @functools.wraps(op)
        def call(*args: Any, **named: Any) -> FusedLoss:
            given = {**dict(zip(positional, args)), **named}  # noqa: B905
            trained = [name for name in inputs if is_trained(given.get(name))]
            gains = trained and not is_f16(given.get(inputs[0]))
            if not gains and is_bound(given, len(args) + len(named)):
                return _in_two_calls(score, scoring, given)
            if is_told:
                named["_trained"] = " ".join(trained)
            result = op(*args, **named)
            if is_transformed():
                return result
            return FusedLoss(result.loss, *Constants.apply(operation, *result))

        call.__signature__ = signature.replace(parameters=public)  # type: ignore[attr-defined]
        return call

    return decorate


def _run(call: Call, op: NativeOp[None], **more: object) -> FusedLoss:
    given = call.arguments
    logprobs = call.output_like("tokens", given["tokens"])
    entropy, loss = torch.empty_like(logprobs), logprobs.new_empty(())
    old, weight = given["old_logprobs"], given["entropy_weight"]
    call.run(
        op,
        logprobs=logprobs,
        scored_entropy=entropy,
        loss=loss,
        old_logprobs=logprobs if old is None else old,
        advantages=advantages_for(call, logprobs),
        entropy=None if weight is None else entropy,
        entropy_weight=0 if weight is None else weight,
        grad=None,
        grad_entropy=None,
        **more,
    )
    return FusedLoss(loss, logprobs, entropy)


def _note_the_write(known: Arguments) -> Arguments:
    """Not sooner, or autograd would give a view a new node, whose gradient is a copy."""
    logits = known["logits"]
    if known["overwrite_logits"] and known["saved_grad"].data_ptr() == logits.data_ptr():
        note_overwritten(logits)
    return {"is_eager": True}


def _logits_gradient(grad_loss: Tensor, *, saved_grad: Tensor, is_eager: bool = False) -> Outputs:
    return scaled([saved_grad], grad_loss, is_eager)


@_where_it_gains(
    token_logprobs_and_entropy, "logits", lambda x: isinstance(x, Tensor) and x.dtype == torch.half
)
@torch_op(
    "loss logprobs scored_entropy saved_grad",
    Gradient("logits", _logits_gradient, remember=_note_the_write),
)
def logits_loss(
    logits: Tensor,
    tokens: Tensor,
    *,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    mask: Tensor | None,
    normalizer: TokenCount | float | Tensor,
    stats: PolicyStats | None = None,
    temperature: float = 1,
    overwrite_logits: bool = False,
    name: str = "vocabulary",
    kept: Tensor | None = None,
    clip_low: float | Tensor = 0.2,
    clip_high: float | Tensor = 0.2,
    dual_clip: float | None = None,
    log_ratio_clamp: float | None = 20,
    ratio: Literal["token", "sequence", "sequence_token"] = "token",
    weights: Tensor | None = None,
    objective: Literal["clipped", "cispo", "sapo", "reinforce"] = "clipped",
    sapo_positive: float = 1,
    sapo_negative: float = 1.05,
    ref_logprobs: Tensor | None = None,
    kl_weight: float | Tensor = 0,
    estimator: KLEstimator = "k3",
    kl_log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    kl_times_ratio: bool = False,
    entropy_weight: float | Tensor | None = None,
    preset: Preset = "none",
    aggregation: Aggregation = "token_mean",
    grad_scale: float = 1,
    cu_seqlens: Tensor | None = None,
    rollout_tokens: Tensor | None = None,
    context: ContextShard | None = None,
) -> FusedLoss:
    """`token_logprobs_and_entropy` and `policy_loss` in one call, with their options and results.

    logits (batch, seq, vocab), tokens (batch, seq) -> loss (), logprobs, entropy (batch, seq)

    It finds the gradient while each row of logits is in the cache, and keeps it for the backward
    pass, which only multiplies it by the loss's gradient. On the CPU a factor of 1 costs nothing,
    so put a constant one in `grad_scale` or `normalizer`. In float16, and where the logits need no
    gradient, it makes the two calls.

    On policy, give `old_logprobs=None`. Given an `entropy_weight`, even 0, the loss has an entropy
    term and `stats` its mean. A live row that is not finite is counted in `stats`, and not refused.

    With `overwrite_logits`, **this call** may write the gradient over the logits, so read them
    before it, and register their hooks before it. The backward pass raises if a later term uses
    them. The other rules are those of `token_logprobs`.
    """
    with Call("logits_loss", locals()) as call, _in_context(call):
        call.require_tensor("logits", logits)
        if call.stage == "call" and may_overwrite(call.arguments):  # No op writes its arguments.
            grad = logits = aligned(logits.detach())
        else:
            grad = logits.new_empty(logits.shape)
        return with_extras(_run(call, _native.logits_loss, logits=logits, grad_logits=grad), grad)


def _head_gradients(
    grad_loss: Tensor,
    *,
    saved_hidden: Tensor | None,
    saved_weight: Tensor | None,
    saved_bias: Tensor | None,
    is_eager: bool = False,
) -> Outputs:
    return scaled([saved_hidden, saved_weight, saved_bias], grad_loss, is_eager)


@_where_it_gains(linear_logprobs, "hidden weight bias", multiplies_in_f16)
@torch_op(
    "loss logprobs scored_entropy saved_hidden saved_weight saved_bias",
    Gradient("hidden weight bias", _head_gradients, remember=lambda _: {"is_eager": True}),
    autocast="hidden weight bias",
)
def linear_loss(
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    *,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    mask: Tensor | None,
    normalizer: TokenCount | float | Tensor,
    stats: PolicyStats | None = None,
    temperature: float = 1,
    bias: Tensor | None = None,
    logit_scale: float = 1,
    soft_cap: float | None = None,
    workspace_bytes: int = 512 << 20,
    most_live_tokens: int | None = None,
    name: str = "vocabulary",
    kept: Tensor | None = None,
    clip_low: float | Tensor = 0.2,
    clip_high: float | Tensor = 0.2,
    dual_clip: float | None = None,
    log_ratio_clamp: float | None = 20,
    ratio: Literal["token", "sequence", "sequence_token"] = "token",
    weights: Tensor | None = None,
    objective: Literal["clipped", "cispo", "sapo", "reinforce"] = "clipped",
    sapo_positive: float = 1,
    sapo_negative: float = 1.05,
    ref_logprobs: Tensor | None = None,
    kl_weight: float | Tensor = 0,
    estimator: KLEstimator = "k3",
    kl_log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    kl_times_ratio: bool = False,
    entropy_weight: float | Tensor | None = None,
    preset: Preset = "none",
    aggregation: Aggregation = "token_mean",
    grad_scale: float = 1,
    cu_seqlens: Tensor | None = None,
    rollout_tokens: Tensor | None = None,
    context: ContextShard | None = None,
    _trained: str = "",
) -> FusedLoss:
    """`linear_logprobs` and `policy_loss` in one call, which computes the logits only once.

    hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)
    -> loss (), logprobs, entropy (batch, seq)

    It takes three matrix products in place of four, or two in place of three if the weight is
    frozen. The options and, but for rounding, the results are those of the two calls. The gradients
    are found now and kept for the backward pass, as `logits_loss` says.

    `workspace_bytes` holds a block of whole rows of logits. It computes them twice after all if
    that has no room for 128 rows, with `kept`, with a ratio for each sequence, and in float16.
    """
    with Call("linear_loss", locals()) as call, _in_context(call):
        call.require_tensor("hidden", hidden)
        gradients = {
            f"grad_{name}": each.new_empty(each.shape) if name in _trained else None
            for name, each in (("hidden", hidden), ("weight", weight), ("bias", cast(Tensor, bias)))
        }
        product = product_for(hidden)
        result = _run(call, _native.linear_loss, **gradients, **product)
    return with_extras(result, *gradients.values())
