"""KL controllers and running moments: the state that a trainer keeps in its checkpoints."""

import functools
import os
from typing import ClassVar, Generic, TypeVar

from . import _native
from ._call import Call
from ._native import Moments
from ._ordered import never_traced
from ._scalars import checks_scalars

State = TypeVar(
    "State", _native.AdaptiveKLController, _native.FixedKLController, _native.RunningMoments
)


class _Checkpointed(Generic[State]):
    """Loading raises `ArgumentError`, and changes nothing, for cut, damaged or foreign state.

    `pickle`, `torch.save` and `copy` go through `state_bytes`.
    """

    _state: State
    _placeholder_options: ClassVar[dict[str, float]] = {}  # Unpickling constructs with these.

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._placeholder_options), (), self.state_bytes()

    def __setstate__(self, saved: bytes) -> None:
        self.restore_state(saved)

    def state_bytes(self) -> bytes:
        """The whole state, options included, in a format that later releases read."""
        return self._state.state_bytes()

    def restore_state(self, saved: bytes) -> None:
        """Replaces the state by one from `state_bytes`."""
        with Call("restore_state") as call:
            if not isinstance(saved, bytes):
                call.refuse(
                    "saved", f"of type {type(saved).__name__}", "give what state_bytes gave"
                )
            self._state.restore(call.context, saved)

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes `state_bytes` to a file, atomically."""
        with Call("save_state") as call:
            self._state.save(call.context, os.fspath(path))

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """`restore_state` from a file."""
        with Call("load_state") as call:
            self._state.load(call.context, os.fspath(path))


class AdaptiveKLController(_Checkpointed[_native.AdaptiveKLController]):
    """Steers `beta`, the weight of the KL penalty, toward a `target` KL.

    Over `horizon` sequences it can change by about a fifth. Give every rank's controller the
    numbers of `reduce_stats`, and all hold the same beta.
    """

    _placeholder_options: ClassVar = {"beta": 1, "target": 1}

    @checks_scalars
    def __init__(self, *, beta: float, target: float, horizon: float = 10000) -> None:
        with Call("adaptive_kl_controller", locals()) as call:
            self._state = call.run(_native.adaptive_kl_controller)

    @property
    def beta(self) -> float:
        return self._state.beta

    @never_traced
    @checks_scalars
    def update(self, kl: float, sequences: int) -> float:
        """beta *= 1 + clamp(kl / target - 1, -0.2, 0.2) * sequences / horizon. Returns the new one.

        Raises `ArgumentError`, and changes nothing, if `kl` is not finite or `sequences` reaches
        five horizons.
        """
        with Call("adaptive_kl_controller") as call:
            return self._state.update(call.context, kl, sequences)


class FixedKLController(_Checkpointed[_native.FixedKLController]):
    """The interface of `AdaptiveKLController`, for a `beta` that never changes."""

    _placeholder_options: ClassVar = {"beta": 1}

    @checks_scalars
    def __init__(self, *, beta: float) -> None:
        with Call("fixed_kl_controller", locals()) as call:
            self._state = call.run(_native.fixed_kl_controller)

    @property
    def beta(self) -> float:
        return self._state.beta

    def update(self, kl: float, sequences: int) -> float:
        return self.beta


class RunningMoments(_Checkpointed[_native.RunningMoments]):
    """The moments of all scores so far, for scaling rewards."""

    def __init__(self) -> None:
        self._state = _native.RunningMoments()

    @property
    def total(self) -> Moments:
        return self._state.total

    @property
    def scale(self) -> float:
        """What to divide scores by: their standard deviation, or 1 while they are all equal."""
        return self._state.scale

    @never_traced
    def update(self, batch: Moments) -> None:
        """Adds the result of `masked_moments`, which is the same on every rank."""
        with Call("running_moments") as call:
            if not isinstance(batch, Moments):
                call.refuse(
                    "batch", f"of type {type(batch).__name__}", "give the result of masked_moments"
                )
            self._state.update(call.context, batch)
