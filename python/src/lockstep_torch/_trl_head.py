"""Puts lockstep's calls under TRL's fused head, which still prepares each kind of model."""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ._call import Arguments
from .cuda import built_with_cuda
from .fused_losses import linear_loss
from .linear import linear_logprobs
from .rows import row_offsets

_utils: Any = importlib.import_module("trl.trainer.utils")
_THEIRS = _utils._ChunkedLogProbFunction


def warn_of_fallback(part: str, reasons: dict[str, bool]) -> bool:
    """Whether any reason holds. If so, a warning names them."""
    named = ", ".join(name for name, holds in reasons.items() if holds)
    if named:
        message = f"lockstep's GRPOTrainer uses TRL's own {part}, because of {named}"
        warnings.warn(message, stacklevel=1)  # From one line, so that it is shown once.
    return bool(named)


def _operands(arguments: tuple[Any, ...]) -> Arguments | None:
    """lockstep's arguments for those of TRL's autograd function. None if TRL's must run."""
    hidden, weight, bias, tokens, temperature, _, cap, scale, *more = arguments
    outputs, _, score_ids, vocabulary = more
    kind = hidden.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else hidden.dtype
    has_kernels = kind == "cpu" or (kind == "cuda" and built_with_cuda())
    reasons = {
        "further outputs": score_ids is not None or bool({*outputs} - {"log_probs", "entropy"}),
        "a logit scale that is not positive": scale <= 0,
        "ZeRO stage 3": hasattr(weight, "ds_id"),  # The backward pass must gather it again.
        "float64": dtype == torch.float64,
        f"device {kind}": not has_kernels or torch.version.hip is not None,
    }
    if warn_of_fallback("log-probs", reasons):
        return None
    return {
        "hidden": hidden.to(dtype),
        "weight": (weight if vocabulary is None else weight[:vocabulary]).to(dtype),
        "tokens": tokens,
        "bias": None if bias is None else bias[:vocabulary].to(dtype),
        "logit_scale": scale,
        "soft_cap": cap,
        "temperature": temperature,
        "most_live_tokens": len(tokens) or None,
    }


class Head:
    """Has the call of TRL's autograd function."""

    def apply(self, *arguments: Any) -> tuple[Tensor | None, ...]:
        if (operands := _operands(arguments)) is None:
            return tuple(_THEIRS.apply(*arguments))
        *_, outputs, support_ids, _, _ = arguments
        if support_ids is None:
            logprobs, entropy = self._score(operands)
        else:
            # TRL counts a token as part of its set, and takes the entropy of the whole vocabulary.
            kept = torch.cat([support_ids, operands["tokens"][:, None]], 1)
            logprobs = linear_logprobs(**operands, kept=kept)[0]
            entropy = linear_logprobs(**operands)[1] if "entropy" in outputs else logprobs
        return logprobs, entropy if "entropy" in outputs else None, None, None, None, None

    def _score(self, operands: Arguments) -> tuple[Tensor, Tensor]:
        return linear_logprobs(**operands)


class LossHead(Head):
    """Finds the loss too if it can. It then sets `logprobs`, and what TRL gets sums to the loss.

    The loss must leave the model as one of its outputs, on which DDP and FSDP put their hooks.
    `live` marks the tokens that TRL scores. `loss` has `policy_loss`'s arguments, on padded rows.
    """

    def __init__(self, live: Tensor, loss: Arguments) -> None:
        self.logprobs: Tensor | None = None
        self._live, self._loss = live != 0, loss

    def _score(self, operands: Arguments) -> tuple[Tensor, Tensor]:
        live, count = self._live, len(operands["tokens"])
        if operands["tokens"].device != live.device or not 0 < count == live.sum():
            return super()._score(operands)
        packed: Arguments = {
            name: each[live] if isinstance(each, Tensor) and each.dim() == 2 else each
            for name, each in self._loss.items()
        }
        loss, logprobs, entropy = linear_loss(**operands, **packed, cu_seqlens=row_offsets(live))
        self.logprobs = logprobs.new_zeros(live.shape).masked_scatter(live, logprobs.detach())
        return torch.nn.functional.pad(loss[None], (0, count - 1)), entropy.detach()


@contextmanager
def replacing_the_head(head: Head) -> Iterator[None]:
    """TRL has no hook for this, so two of its module's names are replaced for the block."""
    before = _utils._ChunkedLogProbFunction, _utils._use_triton
    # The second only asks whether to leave out the prompts and the padding.
    _utils._ChunkedLogProbFunction = head
    _utils._use_triton = lambda device: device.type == "cpu" or before[1](device)
    try:
        yield
    finally:
        _utils._ChunkedLogProbFunction, _utils._use_triton = before
