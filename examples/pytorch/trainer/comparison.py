"""How far lockstep's updates are from plain PyTorch's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from .plain_step import PlainUpdate

LOSS_TOLERANCE = 1e-4  # Absolute, or relative for a loss above 1.
GRADIENT_TOLERANCE = 1e-3  # Relative to the largest entry of that parameter's gradient.


def _largest(tensor: Tensor) -> float:
    return _or_infinite(tensor.abs().max().item())


def _or_infinite(number: float) -> float:
    """NaN would slip through `max` and every comparison."""
    return math.inf if math.isnan(number) else number


@dataclass
class Comparison:
    updates: int = 0
    disagreements: int = 0
    undecided: int = 0  # Gradients differed, but a token on a clip bound may have gone either way.
    loss: float = 0
    gradient: float = 0
    relative_gradient: float = 0

    def add(self, loss: float, parameters: Mapping[str, Tensor], plain: PlainUpdate) -> None:
        """Compares one update, whose gradients are in the parameters' `.grad`."""
        # Some gradients are 0 but for rounding, so no scale is far below the whole model's.
        least_scale = max(1e-3 * max(map(_largest, plain.gradients.values())), 1e-12)
        absolute = relative = 0.0
        for name, expected in plain.gradients.items():
            actual = parameters[name].grad
            gap = _largest(expected - (torch.zeros_like(expected) if actual is None else actual))
            absolute = max(absolute, gap)
            relative = max(relative, _or_infinite(gap / max(_largest(expected), least_scale)))
        loss_gap = _or_infinite(abs(loss - plain.loss))

        self.updates += 1
        self.loss = max(self.loss, loss_gap)
        losses_agree = loss_gap / max(1, abs(plain.loss)) <= LOSS_TOLERANCE
        if losses_agree and plain.ties > 0 and GRADIENT_TOLERANCE < relative < math.inf:
            self.undecided += 1
            return
        self.gradient = max(self.gradient, absolute)
        self.relative_gradient = max(self.relative_gradient, relative)
        self.disagreements += not (losses_agree and relative <= GRADIENT_TOLERANCE)

    @property
    def agrees(self) -> bool:
        return self.disagreements == 0 and self.undecided < self.updates

    def report(self, lockstep_seconds: float, plain_seconds: float) -> str:
        verdict = "agree" if self.agrees else f"DISAGREE in {self.disagreements}"
        ties = f", {self.undecided} undecided by a ratio on a clip bound" if self.undecided else ""
        return (
            f"compared {self.updates} updates: {verdict}{ties}; "
            f"largest difference {self.loss:.1e} in loss, {self.gradient:.1e} in gradients "
            f"({self.relative_gradient:.1e} relative); "
            f"math took {lockstep_seconds:.3f} s in lockstep, {plain_seconds:.3f} s in PyTorch"
        )
