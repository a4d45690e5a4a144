"""Timing a step's math apart from its model."""

import time

from torch import Tensor


class Stopwatch:
    """Adds up the time spent in its `with` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._began = 0.0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._began

    def backward(self, loss: Tensor, output: Tensor) -> None:
        """Runs the whole backward pass, and counts it until it reaches the model's output."""
        hook = output.register_hook(self.__exit__)
        self.__enter__()
        loss.backward()
        hook.remove()
