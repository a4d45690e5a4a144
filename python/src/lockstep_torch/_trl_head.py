"""Puts `linear_logprobs` under TRL's fused head, which still prepares each kind of model."""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .cuda import built_with_cuda
from .linear import linear_logprobs

_utils: Any = importlib.import_module("trl.trainer.utils")
_THEIRS = _utils._ChunkedLogProbFunction


def warn_of_fallback(part: str, reasons: dict[str, bool]) -> bool:
    """Whether any reason holds. If so, a warning names them."""
    named = ", ".join(name for name, holds in reasons.items() if holds)
    if named:
        message = f"lockstep's GRPOTrainer uses TRL's own {part}, because of {named}"
        warnings.warn(message, stacklevel=1)  # From one line, so that it is shown once.
    return bool(named)


class Head:
    """Has the call of TRL's autograd function."""

    @staticmethod
    def apply(*arguments: Any) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, tokens, temperature, _, cap, scale, *more = arguments
        outputs, support_ids, score_ids, vocabulary = more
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
            return tuple(_THEIRS.apply(*arguments))
        score = partial(
            linear_logprobs,
            hidden.to(dtype),
            (weight if vocabulary is None else weight[:vocabulary]).to(dtype),
            tokens,
            bias=None if bias is None else bias[:vocabulary].to(dtype),
            logit_scale=scale,
            soft_cap=cap,
            temperature=temperature,
            most_live_tokens=len(tokens) or None,
        )
        if support_ids is None:
            logprobs, entropy = score()
        else:
            # TRL counts a token as part of its set, and takes the entropy of the whole vocabulary.
            logprobs = score(kept=torch.cat([support_ids, tokens[:, None]], 1))[0]
            entropy = score()[1] if "entropy" in outputs else logprobs
        return logprobs, entropy if "entropy" in outputs else None, None, None, None, None


@contextmanager
def replacing_the_head() -> Iterator[None]:
    """TRL has no hook for this, so two of its module's names are replaced for the block."""
    before = _utils._ChunkedLogProbFunction, _utils._use_triton
    # The second only asks whether to leave out the prompts and the padding.
    _utils._ChunkedLogProbFunction = Head
    _utils._use_triton = lambda device: device.type == "cpu" or before[1](device)
    try:
        yield
    finally:
        _utils._ChunkedLogProbFunction, _utils._use_triton = before
