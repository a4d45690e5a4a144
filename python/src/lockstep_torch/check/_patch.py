"""Puts the check's code into PyTorch's calls, and warns where that fails."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_warned: set[str] = set()


def warn_once(message: str) -> None:
    """Not by `warnings`, which scripts silence wholesale, or turn into errors."""
    if message not in _warned and sys.stderr is not None:
        _warned.add(message)
        sys.stderr.write(f"lockstep::check: {message}\n")


def wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """Replaces a function or method by one that calls `around(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    if isinstance(owner, ModuleType):
        wrapper.__module__ = owner.__name__  # Where pickle looks for it.
    setattr(owner, name, wrapper)


def untraced(function: Function) -> Function:
    """Keeps Dynamo out of a function that C++ calls from compiled code, and out of its callees.

    `torch.compiler.disable` would import Dynamo, which takes a second.
    """
    frames: Any = torch._C._dynamo.eval_frame
    if not hasattr(frames, "skip_code"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
        return function

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tracer = frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            frames.set_eval_frame(tracer)

    frames.skip_code(wrapper.__code__)
    return wrapper  # type: ignore[return-value]
