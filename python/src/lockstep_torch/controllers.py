"""What a trainer carries from step to step, and keeps in its checkpoints."""

import functools
import os
from typing import ClassVar, Generic, TypeVar

from . import _native
from ._call import Call
from ._native import Moments
from ._scalars import naming_bad_scalars

State = TypeVar("State", _native.Controller, _native.FixedController, _native.Running)


class _Saved(Generic[State]):
    """Loading raises `ArgumentError`, and changes nothing, for cut, damaged or foreign state.

    `pickle`, `torch.save` and `copy` go through `state_bytes`.
    """

    _state: State
    _any_options: ClassVar[dict[str, float]] = {}  # For an object that saved state will fill.

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._any_options), (), self.state_bytes()

    def __setstate__(self, saved: bytes) -> None:
        self.restore_state(saved)

    def state_bytes(self) -> bytes:
        """The whole state, options included, in a format that later releases read."""
        return self._state.state_bytes()

    def restore_state(self, saved: bytes) -> None:
        """Takes on what `state_bytes` gave."""
        with Call("restore_state") as call:
            if not isinstance(saved, bytes):
                call.refuse(
                    "saved", f"of type {type(saved).__name__}", "give what state_bytes gave"
                )
            self._state.restore(call.context, saved)

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes `state_bytes` to a file, whole or not at all."""
        with Call("save_state") as call:
            self._state.save(call.context, os.fspath(path))

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """`restore_state` from a file."""
        with Call("load_state") as call:
            self._state.load(call.context, os.fspath(path))


class AdaptiveKLController(_Saved[_native.Controller]):
    """Steers `beta`, the weight of the KL penalty, toward a `target` KL.

    Over `horizon` sequences it can change by about a fifth. Give every rank's controller the
    numbers of `reduce_stats`, and all hold the same beta.
    """

    _any_options: ClassVar = {"beta": 1, "target": 1}

    @naming_bad_scalars
    def __init__(self, *, beta: float, target: float, horizon: float = 10000) -> None:
        with Call("adaptive_kl_controller") as call:
            self._state = _native.Controller(call.context, beta, target, horizon)

    @property
    def beta(self) -> float:
        return self._state.beta

    @naming_bad_scalars
    def update(self, kl: float, sequences: int) -> float:
        """beta *= 1 + clamp(kl / target - 1, -0.2, 0.2) * sequences / horizon. Returns the new one.

        Raises `ArgumentError`, and changes nothing, if `kl` is not finite or `sequences` reaches
        five horizons.
        """
        with Call("adaptive_kl_controller") as call:
            return self._state.update(call.context, kl, sequences)


class FixedKLController(_Saved[_native.FixedController]):
    """The same calls for a weight that never changes."""

    _any_options: ClassVar = {"beta": 1}

    @naming_bad_scalars
    def __init__(self, *, beta: float) -> None:
        with Call("fixed_kl_controller") as call:
            self._state = _native.FixedController(call.context, beta)

    @property
    def beta(self) -> float:
        return self._state.beta

    def update(self, kl: float, sequences: int) -> float:
        return self.beta


class RunningMoments(_Saved[_native.Running]):
    """The moments of all scores so far, for scaling rewards."""

    def __init__(self) -> None:
        self._state = _native.Running()

    @property
    def total(self) -> Moments:
        return self._state.total

    @property
    def scale(self) -> float:
        """What to divide scores by: their standard deviation, or 1 while they are all equal."""
        return self._state.scale

    def update(self, batch: Moments) -> None:
        """Takes in the result of `masked_moments`, which is the same on every rank."""
        with Call("running_moments") as call:
            if not isinstance(batch, Moments):
                call.refuse(
                    "batch", f"of type {type(batch).__name__}", "give the result of masked_moments"
                )
            self._state.update(call.context, batch)
