"""Bounds every embedding lookup, by a kernel that the dispatcher calls just before the device's.

There it sees a subclass's own indices, and only real tensors, so tracing is left alone.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._call import printable
from ..errors import IndexOutOfRange
from ._patch import untraced
from ._places import place_of

NAME = "_lockstep_name"
"""The attribute in which `check_embeddings` leaves a table's name."""

_kernels: torch.library.Library | None = None


def install() -> None:
    global _kernels
    if _kernels is not None:
        return
    _kernels = torch.library.Library("aten", "IMPL")
    for name in "embedding", "embedding_renorm_":
        _kernels.impl(name, _kernel_for(name), "BackendSelect", with_keyset=True)
    nn.modules.module.register_module_parameter_registration_hook(bound_if_sharded)


def _kernel_for(name: str) -> Callable[..., Any]:
    operator = getattr(torch.ops.aten, name).default

    def look_up(keys: Any, table: Tensor, indices: Tensor, *options: Any) -> Any:
        if indices.is_cuda and table.dim() == 2:
            require_in_range(indices, len(table))
        try:
            keys = keys.remove(torch._C.DispatchKey.BackendSelect)
            return operator.redispatch(keys, table, indices, *options)
        except IndexError:  # The CPU's kernel has checked them, but names nothing.
            require_in_range(indices, len(table))
            raise

    return untraced(look_up)


class _ShardedLookups(TorchFunctionMode):
    """Tensor parallelism gives zeros for an index that no shard holds, before any kernel runs."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is nn.functional.embedding:
            require_in_sharded_range(*args[:2])
        return function(*args, **kwargs or {})


def require_in_sharded_range(indices: Tensor, table: Tensor) -> None:
    local = getattr(indices, "_local_tensor", indices)
    if not torch.compiler.is_compiling() and type(local) is Tensor and not local.is_meta:
        require_in_range(local, table.shape[0])


def bound_if_sharded(module: nn.Module, name: str, parameter: Tensor | None) -> None:
    is_table = isinstance(module, nn.Embedding) and name == "weight"
    hooks = module._forward_pre_hooks.values()
    if is_table and hasattr(parameter, "placements") and _before_forward not in hooks:
        module.register_forward_pre_hook(_before_forward)
        module.register_forward_hook(_after_forward, always_call=True)


def _before_forward(module: nn.Module, _: object) -> None:
    if not torch.compiler.is_compiling() and hasattr(module.weight, "placements"):
        torch.overrides._push_mode(_ShardedLookups())


def _after_forward(*_: object) -> None:
    if not torch.compiler.is_compiling():
        mode = torch.overrides._get_current_function_mode()
        if isinstance(mode, _ShardedLookups):
            torch.overrides._pop_mode()


def require_in_range(indices: Tensor, bound: int) -> None:
    """On a GPU it waits for the stream, unless that is being captured."""
    if not indices.numel() or (indices.is_cuda and torch.cuda.is_current_stream_capturing()):
        return
    least, most = torch.stack(torch.aminmax(indices)).tolist()
    if least >= 0 and most < bound:
        return
    outside = ((indices < 0) | (indices >= bound)).nonzero()
    position = outside[0].tolist()
    value = int(indices[tuple(position)])
    table, place = _table_name(sys._getframe()), place_of(sys._getframe())
    others = f", the first of {len(outside)} that are" if len(outside) > 1 else ""
    remedy = (
        "give padding and ignored labels a valid index"
        if value < 0
        else "shorten the sequence or resize the table, and check that the tokenizer is the model's"
    )
    error = IndexOutOfRange(
        f"lockstep::embedding: index {value} at position {position} is outside [0, {bound}) of "
        f"'{table}'{others}; {remedy} (called at {place.text})"
    )
    error.operation, error.file, error.line = "embedding", place.file, place.line
    error.table, error.value, error.bound = table, value, bound
    error.row, error.column = position if len(position) == 2 else (-1, -1)
    raise error from None


def _running_modules(frame: FrameType | None) -> Iterator[nn.Module]:
    while frame is not None:
        if "self" in frame.f_code.co_varnames[:1]:
            module = frame.f_locals.get("self")
            if isinstance(module, nn.Module) and not isinstance(module, torch.fx.GraphModule):
                yield module
        frame = frame.f_back


def _table_name(frame: FrameType) -> str:
    """The innermost running module's path within the outermost one that holds it."""
    running = list(_running_modules(frame))
    if not running:
        return "the table"
    if NAME in vars(running[0]):
        return printable(vars(running[0])[NAME])
    for outer in reversed(running):
        for path, module in outer.named_modules(prefix=type(outer).__name__):
            if module is running[0]:
                return printable(path if isinstance(module, nn.Embedding) else f"a table of {path}")
    return "the table"
