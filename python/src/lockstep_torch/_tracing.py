"""What PyTorch is doing around a call, and which line of the user's made it.

Most of the package's uses of PyTorch's private functions are here.
"""

import functools
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.utils._device import DeviceContext

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# A module, an autograd function or a graph puts PyTorch's frames between the user's and ours.
_INNER_FOLDERS = (
    *(f"{Path(file).parent}{os.sep}" for file in (__file__, torch.__file__)),
    "<eval_with_key>",
)
_plain_types: set[type] = {Tensor, torch.nn.Parameter}  # It gains the types that are no tensors.


class Site(NamedTuple):
    file: str
    line: int


Stage = tuple[Literal["call", "kernel", "fake", "backward"], Site | None]
stage = ContextVar[Stage]("stage", default=("call", None))
"""The part of a call that this thread is in, and the line that made the call."""


def run_in(entered: Stage, function: Callable[..., Result], /, *args: Any, **named: Any) -> Result:
    token = stage.set(entered)
    try:
        return function(*args, **named)
    finally:
        stage.reset(token)


def printable(text: str) -> str:
    """`text` as valid UTF-8, which file names and the messages that quote them need not be."""
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=4096)
def _site_outside(file: str, line: int) -> Site | None:
    return None if file.startswith(_INNER_FOLDERS) else Site(printable(file), line)


def caller(known_inner_frames: int = 0) -> Site:
    """The innermost line that is neither in this package nor in PyTorch, or that of the op."""
    if site := stage.get()[1]:
        return site
    frame: FrameType | None = sys._getframe(known_inner_frames)  # Each step up is slow.
    while frame is not None:
        site = _site_outside(frame.f_code.co_filename, frame.f_lineno)
        if site and "async_compile" not in frame.f_globals:  # Inductor's modules have that name.
            return site
        frame = frame.f_back
    return Site("", 0)


def _line_being_compiled() -> str:
    for frame in reversed(torch._guards.TracingContext.extract_stack()):
        if not frame.filename.startswith(_INNER_FOLDERS):
            return f"{printable(Path(frame.filename).name)}:{frame.lineno}"
    return ""


# This is `torch.compiler.assume_constant_result`, which would take a second to import Dynamo.
_line_being_compiled._dynamo_marked_constant = True  # type: ignore[attr-defined]


def site_argument() -> str:
    """The caller as "file.py:LINE". Dynamo finds it once, since a graph runs without its frames."""
    if torch.compiler.is_dynamo_compiling():
        return _line_being_compiled()
    site = caller()
    return f"{Path(site.file).name}:{site.line}"


def parse_site(text: str) -> Site | None:
    file, _, line = text.rpartition(":")
    return Site(file, int(line)) if file else None


def is_transformed() -> bool:
    """Under `torch.vmap` and its like, which refuse a plain autograd function."""
    return torch._C._are_functorch_transforms_active()


is_transformed._dynamo_marked_constant = True  # type: ignore[attr-defined]  # For torch 2.4.


def is_watched(types: set[type]) -> bool:
    """Whether a tracer, a mode or a tensor subclass must see a call on these types as an op."""
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return True
    if torch._C._is_torch_function_mode_enabled():
        modes = torch.overrides._get_current_function_mode_stack()
        if not all(isinstance(mode, DeviceContext) for mode in modes):
            return True
    if not types <= _plain_types:
        _plain_types.update(each for each in types if not issubclass(each, Tensor))
    return not types <= _plain_types


def is_recorded() -> bool:
    """Whether `make_fx`, `torch.export` or `torch.jit.trace` is recording a graph."""
    if torch._C._is_tracing():
        return True
    if not (torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled()):
        return False
    proxy = torch._C._TorchDispatchModeKey.PROXY
    return bool(
        torch._C._get_dispatch_mode(proxy) or torch._ops._get_dispatch_mode_pre_dispatch(proxy)
    )


def is_in_backward() -> bool:
    """True while a checkpoint of any kind computes its forward pass again."""
    return torch._C._current_graph_task_id() != -1


_keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


def is_last_plain_backward(incoming: Tensor) -> bool:
    """Whether a node may read the value of `incoming`, and give away or write what it has saved."""
    return not (
        _keeps_graph()
        or torch.compiler.is_dynamo_compiling()
        or is_watched({type(incoming)})
        or torch._C._functorch.is_legacy_batchedtensor(incoming)  # From `is_grads_batched`.
    )


def is_in_forward_mode() -> bool:
    """There a tensor may carry a tangent, which autograd must get the chance to refuse."""
    return torch.autograd.forward_ad._current_level >= 0


@_disable_dynamo
def untraced(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Breaks Dynamo's graph, and makes the call eagerly."""
    return function(*args, **named)


def with_own_code(wrapper: Function) -> Function:
    """Dynamo limits the compilations of a code object, which all wrappers would otherwise share."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=wrapper.__name__)
    return wrapper
