"""Timing a step's math apart from its model."""

import time

import torch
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

    def stop_at(self, output: Tensor) -> None:
        """`backward` then counts until it reaches the model's output. Call it before the loss."""
        output.register_hook(self.__exit__)

    def backward(self, *losses: Tensor) -> None:
        """Runs the whole backward pass of the losses' sum."""
        self.__enter__()
        torch.autograd.backward(losses)
