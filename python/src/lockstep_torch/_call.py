"""What every call needs on its way to the extension module: a place, an executor and operands."""

import enum
import inspect
import os
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]  # It is documented.

from . import _native, _streams
from .errors import ArgumentError

Choice = TypeVar("Choice", bound=enum.Enum)
Stats = (
    _native.PolicyStats
    | _native.ValueStats
    | _native.LossStats
    | _native.RewardStats
    | _native.PreferenceStats
    | _native.ImportanceStats
)
Preset = Literal["none", "verl", "openrlhf", "trl", "trlx", "trlx_distributed", "deepspeed_chat"]
Kept = TypeVar("Kept", bound=Stats)

ABSENT = _native.Operand()

# PyTorch's frames lie between a caller and us when a module or an autograd function is called.
_INNER_FOLDERS = tuple(f"{Path(file).parent}{os.sep}" for file in (__file__, torch.__file__))
_DTYPES = frozenset(
    {torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64}
    | {torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)

# A CPU executor serves one call at a time, so each call takes one out and puts it back.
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
    """One public call, as a `with` block. A backward pass gives its forward pass's `site`.

    It runs where its first tensor lies: on the CPU, or on that GPU's current stream.
    """

    def __init__(
        self, operation: str, cu_seqlens: Tensor | None = None, site: Site | None = None
    ) -> None:
        self.operation = operation
        self.cu_seqlens = cu_seqlens
        self.site = site or caller()
        self._first: tuple[str, torch.device] | None = None
        self._stream: _streams.Stream | None = None

    def __enter__(self) -> "Call":
        self._executor = _take_executor(self.site)
        self.context = _native.Context(self._executor, *self.site)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _idle_executors.append(self._executor)
        if self._stream is not None:
            self._stream.give_back()

    def refuse(self, argument: str, value: str, remedy: str) -> NoReturn:
        raise refusal(self.operation, self.site, argument, value, remedy)

    def choice(self, name: str, value: str, choices: type[Choice]) -> Choice:
        if value not in choices.__members__:
            self.refuse(name, repr(value), f"give one of {', '.join(choices.__members__)}")
        return choices[value]

    def preset(self, name: str) -> _native.Preset:
        return self.choice("preset", name, _native.Preset)

    def stats(self, stats: Kept | None, kind: type[Kept]) -> Kept | None:
        """Checks statistics to add to. It must come after the call's first tensor."""
        if stats is None:
            return None
        if not isinstance(stats, kind):
            self.refuse("stats", f"of type {type(stats).__name__}", f"give a {kind.__name__}")
        any_stats: Stats = stats
        if place := _native.place_of(any_stats):
            self.require_place("stats", place, f"give another {kind.__name__} here")
        return stats

    def require_place(self, name: str, place: str, remedy: str) -> None:
        if place != self.context.place:
            self.refuse(name, f"on {place}, but the tensors are on {self.context.place}", remedy)

    def run_on(self, stream: _streams.Stream) -> None:
        if not stream.take():
            remedy = "make this call after that one, and not from a signal handler"
            self.refuse("the stream", "in use by another call of this thread", remedy)
        self._stream = stream
        self.context.run_on(stream.executor)

    def require_tensor(self, name: str, tensor: object) -> Tensor:
        """Refuses what DLPack cannot describe or this call cannot read. C++ checks the rest."""
        if not isinstance(tensor, Tensor):
            self.refuse(name, f"of type {type(tensor).__name__}", "give a torch.Tensor")
        self._require_device(name, tensor.device)
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            remedy = "give the plain tensor that it wraps, such as a DTensor's .to_local()"
            self.refuse(name, f"of type {type(tensor).__name__}", remedy)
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

    def _require_device(self, name: str, device: torch.device) -> None:
        if self._first is not None and device == self._first[1]:
            return
        if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
            self.refuse(name, f"on device {device}", "move it to the cpu or to an NVIDIA GPU")
        if self._first is not None:
            first_name, first_device = self._first
            value = f"on device {device}, but {first_name} is on {first_device}"
            self.refuse(name, value, "move them to one device")
        if device.type == "cuda":
            self._use_gpu(name, device)
        self._first = name, device

    def _use_gpu(self, name: str, device: torch.device) -> None:
        if not _native.built_with_cuda():
            remedy = (
                "lockstep_torch was built without CUDA, so move it to the cpu, or install again "
                "with LOCKSTEP_TORCH_CUDA=ON and nvcc 12.8 or later"
            )
            self.refuse(name, f"on device {device}", remedy)
        handle = torch.cuda.current_stream(device).cuda_stream
        stream = _streams.opened.get(_streams.place_of(device.index, handle))
        if stream is None:
            if torch.cuda.is_current_stream_capturing():  # The graph would swallow the set-up.
                remedy = "make one call on it first, and give it to torch.cuda.graph as stream="
                self.refuse("the stream", "new to lockstep and being captured", remedy)
            stream = _streams.open_stream(self.context, device.index, handle)
        self.run_on(stream)

    def _borrow(
        self, name: str, tensor: Tensor, offsets: _native.Operand | None
    ) -> _native.Operand:
        # Unlike `Tensor.__dlpack__`, this takes a GPU that is not the current one, and knows
        # nothing of streams. The kernels need no event, since they join the current stream.
        capsule = to_dlpack(aligned(self.require_tensor(name, tensor).detach()))
        return _native.borrow(self.context, capsule, offsets)
