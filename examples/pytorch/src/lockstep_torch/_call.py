"""What every call needs on its way to the extension module: a place, an executor and operands."""

import enum
import inspect
import os
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor

from . import _native
from .errors import ArgumentError

Choice = TypeVar("Choice", bound=enum.Enum)

ABSENT = _native.Operand()

# PyTorch's frames lie between a caller and us when a module or an autograd function is called.
_INNER_FOLDERS = tuple(f"{Path(file).parent}{os.sep}" for file in (__file__, torch.__file__))
_DTYPES = frozenset(
    {torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64}
    | {torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)

# An executor serves one call at a time, so each call takes one out and puts it back.
_idle_executors: list[_native.Executor] = []


class Site(NamedTuple):
    file: str
    line: int


def printable(text: str) -> str:
    """`text` as valid UTF-8, which file names and the messages that quote them need not be."""
    return text.encode(errors="backslashreplace").decode()


def caller() -> Site:
    """The innermost line that is neither in this package nor in PyTorch."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_INNER_FOLDERS):
        frame = frame.f_back
    if frame is None:
        return Site("", 0)
    return Site(printable(frame.f_code.co_filename), frame.f_lineno)


def refusal(operation: str, site: Site, argument: str, value: str, remedy: str) -> ArgumentError:
    """An error in the same form as the library's own."""
    file = Path(site.file).name
    error = ArgumentError(
        f"lockstep::{operation}: {argument} is {value}; {remedy} (called at {file}:{site.line})"
    )
    error.operation, error.file, error.line = operation, file, site.line
    error.argument, error.value = argument, value
    return error


def aligned(tensor: Tensor) -> Tensor:
    """The tensor itself, or a copy if its address is no multiple of its element size.

    Weights that are mapped from a safetensors file can lie at any address. distilgpt2's are odd.
    """
    return tensor.clone() if tensor.data_ptr() % tensor.element_size() else tensor


def _take_executor(site: Site) -> _native.Executor:
    threads = torch.get_num_threads()
    try:
        executor = _idle_executors.pop()
    except IndexError:
        return _native.Executor(threads, *site)
    return executor if executor.threads == threads else _native.Executor(threads, *site)


class Call:
    """One public call, as a `with` block. A backward pass gives its forward pass's `site`."""

    def __init__(
        self, operation: str, cu_seqlens: Tensor | None = None, site: Site | None = None
    ) -> None:
        self.operation = operation
        self.cu_seqlens = cu_seqlens
        self.site = site or caller()

    def __enter__(self) -> "Call":
        self._executor = _take_executor(self.site)
        self.context = _native.Context(self._executor, *self.site)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _idle_executors.append(self._executor)

    def refuse(self, argument: str, value: str, remedy: str) -> NoReturn:
        raise refusal(self.operation, self.site, argument, value, remedy)

    def choice(self, name: str, value: str, choices: type[Choice]) -> Choice:
        if value not in choices.__members__:
            self.refuse(name, repr(value), f"give one of {', '.join(choices.__members__)}")
        return choices[value]

    def require_stats(self, stats: object, kind: type) -> None:
        if stats is not None and not isinstance(stats, kind):
            self.refuse("stats", f"of type {type(stats).__name__}", f"give a {kind.__name__}")

    def require_tensor(self, name: str, tensor: object) -> Tensor:
        """Refuses what DLPack cannot describe or the CPU cannot read. C++ checks the rest."""
        if not isinstance(tensor, Tensor):
            self.refuse(name, f"of type {type(tensor).__name__}", "give a torch.Tensor")
        if not tensor.is_cpu:
            self.refuse(name, f"on device {tensor.device}", "move it to the cpu")
        if tensor.is_nested:
            self.refuse(name, "a nested tensor", "give its values, and its offsets as cu_seqlens")
        if tensor.layout != torch.strided:
            self.refuse(name, f"in layout {tensor.layout}", "make it strided, with .to_dense()")
        if tensor.dtype not in _DTYPES:
            self.refuse(name, str(tensor.dtype), "convert it to a real dtype, such as float32")
        if tensor.is_neg():
            self.refuse(name, "a lazily negated view", "give .resolve_neg()")
        return tensor

    def whole(self, name: str, tensor: Tensor) -> _native.Operand:
        """Borrows a tensor that is not per token."""
        return self._borrow(name, tensor, None)

    def per_token(self, name: str, tensor: Tensor) -> _native.Operand:
        """Borrows padded rows, or packed ones if the call has `cu_seqlens`."""
        packed = self.cu_seqlens
        return self._borrow(
            name, tensor, None if packed is None else self.whole("cu_seqlens", packed)
        )

    def maybe_per_token(self, name: str, tensor: Tensor | None) -> _native.Operand:
        return ABSENT if tensor is None else self.per_token(name, tensor)

    def maybe_per_row(self, name: str, tensor: Tensor | None) -> _native.Operand:
        return ABSENT if tensor is None else self.whole(name, tensor)

    def output_like(self, name: str, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Room for one value for each of `tensor`'s."""
        return self.require_tensor(name, tensor).new_empty(tensor.shape, dtype=dtype)

    def _borrow(
        self, name: str, tensor: Tensor, offsets: _native.Operand | None
    ) -> _native.Operand:
        capsule = aligned(self.require_tensor(name, tensor).detach()).__dlpack__()
        return _native.borrow(self.context, capsule, offsets)
