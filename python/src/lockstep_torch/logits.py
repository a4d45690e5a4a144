"""The math on whole rows of logits: the full KL, the soft cap, and sampling."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call
from ._fields import Seed
from ._gradients import Gradient
from ._ops import torch_op
from ._scalars import is_int64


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
    """Their log-probs under the distribution that the penalties and the filters left."""


class KeptSamples(NamedTuple):
    """The fields of `Samples`, and each row's kept set."""

    tokens: Tensor
    logprobs: Tensor
    filtered_logprobs: Tensor
    kept: Tensor
    """Int32 (batch, room), in rising order and then padded with -1."""
    kept_counts: Tensor


def _earlier_tokens(call: Call, kind: str) -> Arguments:
    """The prompts or the outputs as packed rows, if they have offsets."""
    given, names = call.arguments, (f"{kind}_tokens", f"{kind}_mask")
    if (packed := given[f"{kind}_cu_seqlens"]) is None:
        return {}
    offsets = call.borrow(f"{kind}_cu_seqlens", packed)
    call.require_tensor(names[0], given[names[0]])
    return {x: call.borrow(x, given[x], offsets) for x in names if given[x] is not None}


def _draw(call: Call, **kept: object) -> Samples:
    logits, seed, step = (call.arguments[name] for name in ("logits", "seed", "step"))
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
        **_earlier_tokens(call, "prompt"),
        **_earlier_tokens(call, "output"),
        **kept,
    )
    return drawn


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
    prompt_tokens: Tensor | None = None,
    prompt_mask: Tensor | None = None,
    prompt_cu_seqlens: Tensor | None = None,
    output_tokens: Tensor | None = None,
    output_mask: Tensor | None = None,
    output_cu_seqlens: Tensor | None = None,
    repetition_penalty: float = 1,
    frequency_penalty: float = 0,
    presence_penalty: float = 0,
) -> Samples:
    """Draws a token for each row of (batch, vocab): penalties, then the filters in this order.

    A row's token depends only on its operands, the options, `seed`, its number in `row_ids` and its
    `step`: never on its batch or rank. Only `greedy` does without `row_ids`. A `top_k` of None, 0
    or -1 keeps every token.

    The repetition penalty applies to the tokens of a row's prompt and output, and the other two to
    those of its output. Entries that are masked, or outside the vocabulary, do not count.
    """
    with Call("sample_tokens", locals()) as call:
        call.require_tensor("logits", logits)
        return _draw(call, kept=None, kept_counts=None, refuse_overflow=True)


@torch_op()
def sample_tokens_and_kept(
    logits: Tensor,
    room: int,
    *,
    refuse_overflow: bool = True,
    row_ids: Tensor | None = None,
    seed: Seed = 0,
    step: int | Tensor = 0,
    mask: Tensor | None = None,
    temperature: float = 1,
    top_k: int | None = None,
    top_p: float = 1,
    min_p: float = 0,
    greedy: bool = False,
    prompt_tokens: Tensor | None = None,
    prompt_mask: Tensor | None = None,
    prompt_cu_seqlens: Tensor | None = None,
    output_tokens: Tensor | None = None,
    output_mask: Tensor | None = None,
    output_cu_seqlens: Tensor | None = None,
    repetition_penalty: float = 1,
    frequency_penalty: float = 0,
    presence_penalty: float = 0,
) -> KeptSamples:
    """`sample_tokens`, and the tokens that the filters kept, which `token_logprobs` can score over.

    Give `room` for more than `top_k`, which keeps ties. A set that does not fit raises. Without
    `refuse_overflow` its row is all -1 instead, which no log-prob accepts: mask out the tokens
    whose `kept_counts` exceed `room`.
    """
    with Call("sample_tokens", locals()) as call:
        rows = call.require_tensor("logits", logits).shape[:1]
        if not call.is_fake and (isinstance(room, bool) or not is_int64(room) or room < 1):
            call.refuse("room", repr(room), "give a whole number, 1 or more")
        kept = logits.new_empty((*rows, room), dtype=torch.int32)
        counts = logits.new_empty(rows, dtype=torch.int32)
        return KeptSamples(*_draw(call, kept=kept, kept_counts=counts), kept, counts)
