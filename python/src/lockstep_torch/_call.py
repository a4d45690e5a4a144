"""Prepares a call of the native module: its caller's line, its executor and its tensors."""

from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]  # It is documented.

from . import _native, _streams
from ._count import TokenCount
from ._dtypes import NUMBERS, OTHERS, exportable
from ._tracing import Site as Site
from ._tracing import caller as caller
from ._tracing import is_recorded, stage
from ._tracing import printable as printable
from .errors import ArgumentError, LockstepError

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
Preset = Literal[
    "none",
    "verl",
    "openrlhf",
    "trl",
    "trlx",
    "trlx_distributed",
    "deepspeed_chat",
    "verl_0_9",
    "trl_1_21",
    "openrlhf_0_11",
]

# What the library's messages call things that have other names in Python.
_PYTHON_WORDS = {
    "std::nullopt": "None",
    ": lambda is": ": lam is",
    ": row_lambdas is": ": lam is",
    ": returns_lambda is": ": returns_lam is",
    "sample_tokens: steps is": "sample_tokens: step is",
    "the .first at": "the VocabShard.first at",
    "packed(values, cu_seqlens)": "cu_seqlens",
    "use a cpu_executor": "move the tensors to the cpu",
}
_DTENSOR_REMEDY = (
    "under FSDP2, make this call in the forward of the module that fully_shard wrapped, or give "
    '.full_tensor(grad_placements=[Partial("avg")] * mesh.ndim); under tensor parallelism, give '
    ".full_tensor(), or for a sharded vocabulary .to_local() together with shard=VocabShard(...)"
)

_CPU, _DLPACK_CPU, _DLPACK_CUDA = torch.device("cpu"), (1, 0), 2

_native.find_pytorch()

# A CPU executor serves one call at a time, so each call takes one from this pool.
_idle_executors: list[_native.Executor] = []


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

    It runs on its first tensor's device: on the CPU, or on that GPU's current stream. In an op's
    fake kernel it `is_fake`: it checks nothing and runs nothing, so that the body only allocates.
    """

    group: _native.Group | None = None
    takes_any_dtype = False
    is_flat = False
    dlpack_device: tuple[int, int] | None = None
    """The native module takes plain tensors of this device itself, and `borrow`s any other."""
    _first: tuple[str, torch.device] | None = None
    _stream: _streams.Stream | None = None

    def __init__(
        self, operation: str, arguments: Arguments | None = None, site: Site | None = None
    ) -> None:
        self.operation = operation
        self.arguments = arguments or {}
        self.cu_seqlens: Tensor | None = self.arguments.get("cu_seqlens")
        self.stage, known_site = stage.get()
        self.site = site or known_site or caller()
        self.is_fake = self.stage == "fake"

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
        if self.is_fake:
            return cast(Result, None)
        if is_recorded():
            remedy = "make it outside the traced function, or give it only what its types name"
            self.refuse("this call", "not an op that a graph can record", remedy)
        try:
            return op(self.context, self.group, self, self.arguments | more)
        except LockstepError as error:
            for theirs, ours in _PYTHON_WORDS.items():
                if theirs in str(error):
                    error.args = (str(error).replace(theirs, ours),)
            raise

    def refuse(self, argument: str, value: str, remedy: str) -> NoReturn:
        raise argument_error(self.operation, self.site, argument, value, remedy)

    def normalizer(self, given: object) -> _native.Operand | float:
        """A number, or a float64 on the call's GPU, which the host does not wait for."""
        if isinstance(given, TokenCount):
            if given._basis and "context" in self.arguments:
                self._require_same_rows(given._basis)
            location = given._location or self._location_of(given._counts)
            if location != "cpu":
                remedy = "count them here, or give its .tokens or .rows"
                self._require_location("normalizer", location, remedy)
            index = int(self.arguments.get("aggregation", "token_mean") != "token_mean")
            if location == "cpu":
                return float(given._counts.tolist()[index])
            return self.borrow("normalizer", given._counts[index].double())
        if isinstance(given, Real) and not isinstance(given, bool):
            return float(given)
        remedy = "give the result of count_tokens, a number, or a tensor of one number"
        if not isinstance(given, Tensor):
            remedy = "give its .normalizer" if hasattr(given, "normalizer") else remedy
            self.refuse("normalizer", f"of type {type(given).__name__}", remedy)
        self._require_plain("normalizer", given)
        if given.numel() != 1 or given.dtype == torch.bool:
            self.refuse("normalizer", f"{given.dtype} of shape {tuple(given.shape)}", remedy)
        if self._location_of(given) == "cpu":
            return float(given.item())
        return self.borrow("normalizer", given.double())

    def _require_same_rows(self, basis: str) -> None:
        """As C++ does for a count, which it gets from here only as a number."""
        if basis == "cut_rows" and self.arguments["context"] is None:
            remedy = "count_tokens was told that the rows are cut, so give the same context here"
            self.refuse("context", "missing", remedy)
        is_given = self.arguments["rollout_tokens"] is not None
        is_used = self.arguments["aggregation"] == "seq_mean_token_mean"
        if is_used and is_given != (basis == "rollouts"):
            remedy = "give it together with the normalizer from count_rollouts, or give neither"
            self.refuse("rollout_tokens", "given" if is_given else "missing", remedy)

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
        if _native.is_plain(tensor, *self.dlpack_device or _DLPACK_CPU):
            if self._first is None:
                self._require_device(name, _CPU)
            return tensor  # type: ignore[return-value]
        if not isinstance(tensor, Tensor):
            self.refuse(name, f"of type {type(tensor).__name__}", "give a torch.Tensor")
        if not self.is_fake:
            if self._first is None or tensor.device != self._first[1]:
                self._require_device(name, tensor.device)
            self._require_plain(name, tensor)
        return tensor

    def _require_plain(self, name: str, tensor: Tensor) -> None:
        if tensor.is_nested:
            self.refuse(name, "a nested tensor", "give its values, and its offsets as cu_seqlens")
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            kind = type(tensor).__name__
            remedy = _DTENSOR_REMEDY if kind == "DTensor" else "give a plain torch.Tensor"
            self.refuse(name, f"of type {kind}", remedy)
        if tensor.layout != torch.strided:
            self.refuse(name, f"in layout {tensor.layout}", "make it strided, with .to_dense()")
        if tensor.dtype not in NUMBERS and not (self.takes_any_dtype and tensor.dtype in OTHERS):
            self.refuse(name, str(tensor.dtype), "convert it to a real dtype, such as float32")
        if tensor.is_conj():
            self.refuse(name, "a lazily conjugated view", "give .resolve_conj()")
        if tensor.is_neg():
            self.refuse(name, "a lazily negated view", "give .resolve_neg()")
        has_no_memory = tensor.data_ptr() == tensor.storage_offset() * tensor.element_size()
        if has_no_memory and tensor.numel() and not tensor.is_meta:
            remedy = "if FSDP has freed it, make this call in the forward of the wrapped module"
            self.refuse(name, "a tensor whose storage has no memory", remedy)

    def borrow(
        self, name: str, tensor: Tensor, offsets: _native.Operand | None = None
    ) -> _native.Operand:
        """A view of the tensor for C++, without a copy."""
        if self.is_fake:
            return cast(_native.Operand, None)
        tensor, dtype = exportable(aligned(self.require_tensor(name, tensor)))
        # Unlike `Tensor.__dlpack__`, `to_dlpack` takes a GPU that is not the current one, and does
        # not synchronize streams. The kernels need no event, since they run on the current stream.
        return _native.borrow(self.context, to_dlpack(tensor), offsets, dtype)

    def borrow_rows(self, name: str, tensor: Tensor) -> _native.Operand:
        """A view of padded rows, or of packed ones if the call has `cu_seqlens`."""
        packed = self.cu_seqlens
        if self.is_flat and self.require_tensor(name, tensor).dim() > 0:
            tensor = tensor.detach().unsqueeze(1)
        if packed is None:
            return self.borrow(name, tensor)
        return self.borrow(name, tensor, self.borrow("cu_seqlens", packed))

    def allow_flat(self, vectors: object, tokens: object = None) -> None:
        """Takes (N, vocab) or (N, feature) without `cu_seqlens` as N rows of one token."""
        is_matrix = isinstance(vectors, Tensor) and vectors.dim() == 2
        tokens_agree = not isinstance(tokens, Tensor) or tokens.dim() == 1
        self.is_flat = is_matrix and tokens_agree and self.cu_seqlens is None

    def borrow_per_row(self, name: str, tensor: Tensor) -> _native.Operand:
        """A view of one value for each row, as (batch) or (batch, 1)."""
        is_column = not self.is_fake and self.require_tensor(name, tensor).shape[1:] == (1,)
        return self.borrow(name, tensor.detach()[:, 0] if is_column else tensor)

    def output_like(self, name: str, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialized tensor with the shape and device of `tensor`."""
        self.require_tensor(name, tensor)
        return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)

    def _location_of(self, tensor: Tensor) -> str:
        """A tensor on the call's GPU counts as on its stream, as it does for PyTorch."""
        is_here = self._first is not None and tensor.device == self._first[1]
        return self.context.location if is_here else str(tensor.device)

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
        self.dlpack_device = _DLPACK_CPU if device.type == "cpu" else (_DLPACK_CUDA, device.index)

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


class CopyingCall(Call):
    """A call that only moves elements, and so takes complex and float8 tensors too."""

    takes_any_dtype = True
