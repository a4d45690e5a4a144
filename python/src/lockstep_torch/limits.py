"""Checking a batch against several models' tables before any of them runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from . import _native
from ._call import Call
from ._native import ExceededLimit
from ._ordered import never_traced
from ._scalars import checks_scalars


@dataclass(frozen=True)
class ModelLimits:
    """The sizes of one model's tables. If it `generates`, its tokens reach the other models."""

    name: str
    vocabulary: int
    positions: int | None = None
    generates: bool = False

    @staticmethod
    def of(name: str, model: Any, *, generates: bool = False) -> "ModelLimits":
        """Reads the limits of a Hugging Face model."""
        positions = getattr(model.config, "max_position_embeddings", None)
        embeddings = getattr(model.base_model, "embeddings", None)
        padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        if positions is not None and padding is not None:
            positions -= padding + 1  # RoBERTa's positions start after its padding row.
        return ModelLimits(name, len(model.get_input_embeddings().weight), positions, generates)


class PreflightReport:
    """What `preflight` found. The two fitting lengths are `None` if no model has a limit."""

    def __init__(self, report: _native.Report) -> None:
        self._report = report
        self.exceeded: list[ExceededLimit] = report.exceeded
        self.longest_row: int = report.longest_row
        self.fitting_length: int | None = report.fitting_length
        self.fitting_new_tokens: int | None = report.fitting_new_tokens

    @property
    def ok(self) -> bool:
        return not self.exceeded

    def require_ok(self) -> None:
        """Unless `ok`, raises an `IndexOutOfRange` that lists every finding."""
        with Call("preflight") as call:
            self._report.require_ok(call.context)


@never_traced
@checks_scalars
def preflight(
    models: Iterable[ModelLimits],
    tokens: Tensor,
    *,
    mask: Tensor | None = None,
    new_tokens: int = 0,
    cu_seqlens: Tensor | None = None,
) -> PreflightReport:
    """Says which tables the batch, with `new_tokens` more in each row, would overrun.

    With a mask, a row's length is its live tokens, as `position_ids` numbers them. It raises only
    for bad arguments; see `PreflightReport.require_ok`. On a GPU it waits for the stream.
    """
    with Call("preflight", locals()) as call:
        listed = list(models) if isinstance(models, Iterable) else None
        if listed is None or not all(isinstance(each, ModelLimits) for each in listed):
            remedy = "give one, such as [ModelLimits.of('critic', model)]"
            call.refuse("models", "not a list of ModelLimits", remedy)
        rows = call.borrow_rows("tokens", tokens)
        return PreflightReport(call.run(_native.preflight, models=listed, tokens=rows))
