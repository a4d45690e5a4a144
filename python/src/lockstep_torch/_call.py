"""Prepares a call of the native module: its caller's line, its executor and its tensors."""

import inspect
import os
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]  # It is documented.

from . import _native, _streams
from .errors import ArgumentError

Arguments = dict[str, Any]
Result = TypeVar("Result")
NativeOp = Callable[[_native.Context, _native.Group | None, object, Arguments], Result]
Stats = (
    _native.PolicyStats
    | _native.ValueStats
    | _native.LossStats
    | _native.RewardStats
    | _native.PreferenceStats
    | _native.ImportanceStats
)
Preset = Literal["none", "verl", "openrlhf", "trl", "trlx", "trlx_distributed", "deepspeed_chat"]

# A module or an autograd function puts PyTorch's frames between the user's and this package's.
_INNER_FOLDERS = tuple(f"{Path(file).parent}{os.sep}" for file in (__file__, torch.__file__))
_DTYPES = frozenset(
    {torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64}
    | {torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)

# A CPU executor serves one call at a time, so each call takes one from this pool.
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


def argument_error(
    operation: str, site: Site, argument: str, value: str, remedy: str
) -> ArgumentError:
    """An `ArgumentError` with the same fields and wording as those from C++."""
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
    """One public call, as a `with` block. `arguments` are the public function's `locals()`.

    It runs on its first tensor's device: on the CPU, or on that GPU's current stream. A backward
    pass gives its forward pass's `site`.
    """

    group: _native.Group | None = None

    def __init__(
        self, operation: str, arguments: Arguments | None = None, site: Site | None = None
    ) -> None:
        self.operation = operation
        self.arguments = arguments or {}
        self.cu_seqlens: Tensor | None = self.arguments.get("cu_seqlens")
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
            self._stream.release()

    def run(self, op: NativeOp[Result], /, **more: object) -> Result:
        """Runs `op` on the call's arguments and on `more`, such as outputs, which override them.

        The field list of `op`, in python/native, reads them by name, and checks them with the
        methods below. Check one tensor before this, since that chooses the device.
        """
        return op(self.context, self.group, self, self.arguments | more)

    def refuse(self, argument: str, value: str, remedy: str) -> NoReturn:
        raise argument_error(self.operation, self.site, argument, value, remedy)

    def normalizer(self, given: object) -> _native.TokenCount | float:
        if isinstance(given, Real):
            return float(given)
        if not isinstance(given, _native.TokenCount):
            remedy = "give the result of count_tokens, or a number"
            self.refuse("normalizer", f"of type {type(given).__name__}", remedy)
        if (location := _native.location_of(given)) != "cpu":
            remedy = "count them here, or give its .tokens or .rows"
            self._require_location("normalizer", location, remedy)
        return given

    def require_stats(self, stats: Stats, kind: type) -> None:
        if not isinstance(stats, kind):
            given = "a class" if isinstance(stats, type) else f"of type {type(stats).__name__}"
            self.refuse("stats", given, f"give a {kind.__name__}")
        if location := _native.location_of(stats):
            self._require_location("stats", location, f"give another {kind.__name__} here")

    def run_on(self, stream: _streams.Stream) -> None:
        if not stream.acquire():
            remedy = "make this call after that one, and not from a signal handler"
            self.refuse("the stream", "in use by another call of this thread", remedy)
        self._stream = stream
        self.context.run_on(stream.executor)

    def require_tensor(self, name: str, tensor: object) -> Tensor:
        """Checks the type, device, layout and dtype, as DLPack needs. C++ checks the rest."""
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

    def borrow(
        self, name: str, tensor: Tensor, offsets: _native.Operand | None = None
    ) -> _native.Operand:
        """A view of the tensor for C++, without a copy."""
        # Unlike `Tensor.__dlpack__`, `to_dlpack` takes a GPU that is not the current one, and does
        # not synchronize streams. The kernels need no event, since they run on the current stream.
        capsule = to_dlpack(aligned(self.require_tensor(name, tensor).detach()))
        return _native.borrow(self.context, capsule, offsets)

    def borrow_rows(self, name: str, tensor: Tensor) -> _native.Operand:
        """A view of padded rows, or of packed ones if the call has `cu_seqlens`."""
        packed = self.cu_seqlens
        return self.borrow(
            name, tensor, None if packed is None else self.borrow("cu_seqlens", packed)
        )

    def output_like(self, name: str, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialized tensor with the shape and device of `tensor`."""
        return self.require_tensor(name, tensor).new_empty(tensor.shape, dtype=dtype)

    def _require_location(self, name: str, location: str, remedy: str) -> None:
        here = self.context.location
        if location != here:
            self.refuse(name, f"on {location}, but the tensors are on {here}", remedy)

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
                "with LOCKSTEP_TORCH_CUDA=ON and nvcc 12.1 or later"
            )
            self.refuse(name, f"on device {device}", remedy)
        handle = torch.cuda.current_stream(device).cuda_stream
        stream = _streams.opened.get(_streams.location_of(device.index, handle))
        if stream is None:
            if torch.cuda.is_current_stream_capturing():  # The set-up would only be recorded.
                remedy = "make one call on it first, and give it to torch.cuda.graph as stream="
                self.refuse("the stream", "new to lockstep and being captured", remedy)
            stream = _streams.open_stream(self.context, device.index, handle)
        self.run_on(stream)
