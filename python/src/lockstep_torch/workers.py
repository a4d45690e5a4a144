"""Rollout workers: versions of the weights and prompts go out, and rollouts come back."""

import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, NamedTuple, TypeVar

import torch

from . import _native
from ._call import Call, CopyingCall, printable
from ._named import BorrowedWeights, Weights
from ._named import TensorPart as TensorPart
from ._scalars import checks_scalars
from .communicator import Collective, Ranks, _describe
from .errors import ShapeError

Message = bytes | bytearray | memoryview

_TIES_REMEDY = (
    "named_parameters() leaves out a tied head, so on both sides give the model itself, or set "
    "remove_duplicate=False."
)


class RolloutEvent(NamedTuple):
    kind: Literal["joined", "updated", "message", "lost", "trainers_ended", "trainers_lost"]
    worker: int
    version: int | None
    """Of "updated", and of the weights that made a worker's message."""
    message: bytes
    reason: str


class PublishResult(NamedTuple):
    updated: list[int]
    """The workers that have the version, live or staged."""
    lost: list[RolloutEvent]
    bytes: int


class WorkerStatus(NamedTuple):
    id: int
    version: int | None
    staged: int | None
    transport: str


class _CopyingCollective(Collective):
    takes_any_dtype = True


def _finish(
    side: _native.RolloutSide, busy: threading.Lock, process: int, old_error: object, *_: object
) -> None:
    """Finalizes an unclosed side, and sends the other any uncaught exception."""
    if os.getpid() == process and busy.acquire(blocking=False):
        error = getattr(sys, "last_value", None)
        is_new = isinstance(error, BaseException) and error is not old_error
        side.close(_describe(error) if error and is_new else "")


_Self = TypeVar("_Self", bound="_Side")


class _Side:
    def __init__(self, call: Call, weights: Weights) -> None:
        self._weights = BorrowedWeights(call, weights)
        device, executor = self._weights.device, None
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        if self._stream is not None:
            handle = self._stream.cuda_stream
            executor = _native.open_stream(call.context, device.index, handle, str(device))
        self._side = _native.RolloutSide(call.context, self._weights.listed, executor)
        self._busy = threading.Lock()
        old_error = getattr(sys, "last_value", None)
        # A pool borrows its group.
        self._finalizer = weakref.finalize(
            self, _finish, self._side, self._busy, os.getpid(), old_error, call.group
        )

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_clean = error is None or (isinstance(error, SystemExit) and not error.code)
        self._close(_describe(error) if error and not is_clean else "")

    def close(self) -> None:
        """Tells the other side that this one has ended. What was sent still arrives."""
        self._close("")

    def _close(self, failure: str) -> None:
        if self._finalizer.alive:
            with self._call("close"):
                self._side.close(failure)
                self._finalizer.detach()
                del self._weights

    @contextmanager
    def _use(self, call: Call, *, touches_weights: bool) -> Iterator[None]:
        if not self._finalizer.alive:
            call.refuse("this object", "closed", "use it before closing it")
        if not self._busy.acquire(blocking=False):
            call.refuse("this object", "in use by another call", "make its calls from one thread")
        try:
            if touches_weights:
                self._weights.require_in_place(call)
                if self._stream is not None:
                    self._stream.wait_stream(torch.cuda.current_stream(self._weights.device))
            yield
        finally:
            self._busy.release()

    def _call(self, method: str, *, touches_weights: bool = False) -> AbstractContextManager[Call]:
        # It is made here, since within the generator its caller would be contextlib.
        return self._enter(Call(f"{type(self).__name__}.{method}"), touches_weights=touches_weights)

    @contextmanager
    def _enter(self, call: Call, *, touches_weights: bool) -> Iterator[Call]:
        with call, self._use(call, touches_weights=touches_weights):
            yield call

    def _receive(self, call: Call, timeout: float | None) -> RolloutEvent | None:
        fields = self._side.receive(call.context, call.operation, timeout)
        return None if fields is None else RolloutEvent(*fields)


def _as_bytes(call: Call, message: Message) -> bytes:
    if not isinstance(message, Message):
        remedy = "give bytes, as from safetensors.torch.save or str.encode"
        call.refuse("message", f"of type {type(message).__name__}", remedy)
    return bytes(message)


class WorkerPool(_Side):
    """The rollout workers, as the trainers see them. No fault of a worker fails the trainers.

    Making it and `publish` are collectives; the other calls are rank 0's. Each rank gives its
    model, or whole tensors, `TensorPart`s or DTensors. They must stay in their memory. Without a
    `host` and a `port`, only this user's processes on this machine can join.

    An update waits `timeout` seconds for a worker. With `deltas` rank 0 keeps a copy of what the
    workers hold, and sends only what has changed. `scales` names those of each float8 tensor, by
    default NAME_scale or NAME_scale_inv. As a `with` block it tells the workers of an exception.
    """

    @checks_scalars
    def __init__(
        self,
        comm: Ranks,
        weights: Weights,
        *,
        job: str,
        host: str = "",
        port: int | None = None,
        timeout: float = 60,
        deltas: bool = False,
        bucket_bytes: int | None = None,
        scales: Mapping[str, str] | None = None,
    ) -> None:
        with _CopyingCollective("WorkerPool", comm, locals(), takes_cuda=True) as call:
            pairs = list(dict(scales or {}).items())
            if not all(isinstance(name, str) for pair in pairs for name in pair):
                call.refuse("scales", repr(scales), "give names by name")
            super().__init__(call, weights)
            self._comm = call.comm
            call.run(_native.open_pool, side=self._side, scales=pairs)

    @checks_scalars
    def publish(self, version: int, *, label: str = "") -> PublishResult:
        """Sends the weights to the workers that have joined, and waits until each has proved them.

        The last version may be published again for late workers, if the weights have not changed.
        """
        with (
            Collective("WorkerPool.publish", self._comm, locals()) as call,
            self._use(call, touches_weights=True),
        ):
            updated, lost, sent = call.run(_native.publish, side=self._side)
        return PublishResult(updated, [RolloutEvent(*each) for each in lost], sent)

    @checks_scalars
    def send(self, worker: int, message: Message) -> bool:
        """Queues up to 32 MiB, such as prompts. False if the worker is gone, or has no version."""
        with self._call("send") as call:
            return self._side.send_to_worker(call.context, worker, _as_bytes(call, message))

    @checks_scalars
    def receive(self, timeout: float | None = None) -> RolloutEvent | None:
        """The next "joined", "message" or "lost" of any worker, or None after `timeout` seconds."""
        with self._call("receive") as call:
            return self._receive(call, timeout)

    def workers(self) -> list[WorkerStatus]:
        """Those that are there now, by ascending id."""
        with self._call("workers") as call:
            return [WorkerStatus(*each) for each in self._side.workers(call.context)]

    @checks_scalars
    def drop(self, worker: int, reason: str) -> bool:
        """Makes a worker "lost", as when its rollouts are overdue. False if it is not there."""
        with self._call("drop") as call:
            return self._side.drop(call.context, worker, printable(reason))


class RolloutWorker(_Side):
    """One process's weights, kept up to date by the `WorkerPool` of the same job, host and port.

    It joins in the background, and again once `receive` has returned its loss. The weights change
    in place, and only inside `receive`.

    With `staged`, updates arrive in a second copy while the worker generates. With `partial`, it
    may lack some of the trainers' tensors. `timeout`, by default LOCKSTEP_TIMEOUT or 600, is for
    trainers that cannot be reached or that stall within an update.
    """

    @checks_scalars
    def __init__(
        self,
        weights: Weights,
        *,
        job: str,
        id: int,
        host: str = "",
        port: int | None = None,
        staged: bool = False,
        partial: bool = False,
        shared_memory: bool = True,
        timeout: float | None = None,
        warn_after: float = 30,
    ) -> None:
        with CopyingCall("RolloutWorker", locals()) as call:
            super().__init__(call, weights)
            call.run(_native.open_worker, side=self._side)

    @property
    def version(self) -> int | None:
        """That of the live weights. Do not generate without one."""
        with self._call("version"):
            return self._side.version()

    @checks_scalars
    def receive(self, timeout: float | None = None) -> RolloutEvent | None:
        """The next event, or None after `timeout` seconds. An update is finished once it has begun.

        Raises `ShapeError`, naming the tensors, if the weights do not fit the trainers'.
        """
        with self._call("receive", touches_weights=True) as call:
            try:
                event = self._receive(call, timeout)
            except ShapeError as error:
                error.args = (f"{error}\n  {_TIES_REMEDY}",)
                raise
            if event and event.kind == "updated":
                self._weights.mark_written()
        return event

    @checks_scalars
    def send(self, message: Message, *, version: int | None = None) -> bool:
        """Queues up to 32 MiB with the weights' version, or with the earlier one that made it.

        False if this worker or the trainers are gone, which `receive` explains.
        """
        with self._call("send") as call:
            return self._side.send_to_trainers(call.context, _as_bytes(call, message), version)

    def verify(self) -> bool:
        """Whether the weights still have their version's digest. If not, the worker is lost."""
        with self._call("verify", touches_weights=True) as call:
            return self._side.verify(call.context)
