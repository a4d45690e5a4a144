"""Joining a job, and leaving it in a way that the other ranks understand."""

import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from . import _native
from ._call import Arguments, Call, Site, aligned, argument_error, caller, printable
from ._scalars import checks_scalars
from ._store import StoreTransport
from .check import _announce

by_handle: "weakref.WeakValueDictionary[str, Communicator]" = weakref.WeakValueDictionary()
"""The communicators by a name, since an op's argument can be no other object."""
_numbers = itertools.count()


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    origin = f" (raised at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return printable(f"{type(error).__name__}: {error}{origin}")


def _leave(group: _native.Group, busy: threading.Lock, old_error: object) -> None:
    """Finalizes an unclosed communicator, and sends the peers any uncaught exception."""
    if not busy.acquire(blocking=False):
        return  # A daemon thread is still inside a collective.
    error = getattr(sys, "last_value", None)
    if isinstance(error, BaseException) and error is not old_error:
        group.abort(_describe(error), "", 0)
    group.leave()


class Communicator:
    """One rank's handle on a group of ranks. Get one from `connect`, or use `LOCAL`.

    Every collective first compares its arguments, its Python line and its scope with the other
    ranks', and can raise `CollectiveMismatch`, `PeerFailure` or `PeerTimeout`. After those, a
    refused argument or Ctrl-C, the communicator stays failed, and every later call raises.

    As a `with` block it closes at the end, and an exception that leaves the block reaches the other
    ranks as the reason of their `PeerFailure`. Any thread may call `abort`, `has_failed` and
    `flight_record`; the other calls refuse a second thread while one is inside.
    """

    def __init__(self, group: _native.Group | None) -> None:
        self.rank: int = group.rank if group else 0
        self.size: int = group.size if group else 1
        self._group = group
        self._scopes: list[str] = []
        self._busy = threading.Lock()
        self._closed = False
        self._handle = f"lockstep communicator {next(_numbers)}"
        by_handle[self._handle] = self
        self._process_group: Callable[[], dist.ProcessGroup | None] | None = None
        self._packs_cpu = False  # Whether that group carries CPU tensors too.
        self._is_whole_job = False
        if group:
            old_error = getattr(sys, "last_value", None)
            self._finalizer = weakref.finalize(self, _leave, group, self._busy, old_error)

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if error is not None and not is_clean_exit and not self._closed:
            self.abort(_describe(error))
        self.close()

    def __repr__(self) -> str:
        return f"Communicator(rank={self.rank}, size={self.size})"

    @property
    def has_failed(self) -> bool:
        """Whether this rank or any other has failed."""
        return self._open_group("has_failed").has_failed

    def flight_record(self) -> list[str]:
        """This rank's last 32 collectives, oldest first, as errors quote them."""
        return self._open_group("flight_record").flight_record()

    def abort(self, reason: str) -> None:
        """Fails the job and returns. Every rank's current or next collective raises the reason."""
        self._open_group("abort").abort(printable(reason), *caller())

    def close(self) -> None:
        """Leaves the job. A rank that still waits for this one raises `PeerFailure`."""
        if self._group is None or self._closed:
            return
        with self._lock("close") as group:
            self._closed = True
            self._finalizer.detach()
            group.leave()

    @contextmanager
    def scope(self, name: str, number: int | None = None) -> Iterator[None]:
        """Adds context, such as "step 3", to the collectives in the block.

        Errors quote it, and ranks whose scopes differ cannot meet by accident.
        """
        self._scopes.append(name if number is None else f"{name} {number}")
        try:
            yield
        finally:
            self._scopes.pop()

    def _carrier(self, device_type: str) -> dist.ProcessGroup | None:
        """The process group with these ranks that takes tensors of that device, if there is one."""
        group = self._process_group() if self._process_group else None
        if group is None or (group.rank(), group.size()) != (self.rank, self.size):
            return None
        return group if takes(group, device_type) else None

    def _open_group(self, operation: str) -> _native.Group:
        if self._closed:
            raise argument_error(operation, caller(), "comm", "closed", "use it before closing it")
        return self._group or _native.Group()

    def _lock(self, operation: str) -> "_GroupLock":
        return _GroupLock(self, operation)


Ranks = Communicator | dist.ProcessGroup
"""What a collective takes as `comm`."""

_of_groups: "weakref.WeakKeyDictionary[dist.ProcessGroup, Communicator]"
_of_groups = weakref.WeakKeyDictionary()
_connections: "weakref.WeakKeyDictionary[dist.ProcessGroup, int]" = weakref.WeakKeyDictionary()


def takes(group: dist.ProcessGroup, device_type: str) -> bool:
    """Whether the group has a backend for that kind of device."""
    return f"{device_type}:" in dist.get_backend_config(group)


def over_store(call: Call, group: dist.ProcessGroup, name: str | None = None) -> Communicator:
    """Compares calls through the group's store, and lets the group carry whole tensors.

    It does not keep the group alive. Those without a `name` meet in the order of their making.
    """
    if name is None:
        _connections[group] = _connections.get(group, 0) + 1
        name = str(_connections[group])
    store = dist.distributed_c10d._get_process_group_store(group)
    timeout = call.arguments["timeout"]
    if timeout is None and "LOCKSTEP_TIMEOUT" not in os.environ:
        # The script may allow longer waits.
        timeout = max(600, store.timeout.total_seconds())  # type: ignore[attr-defined]
    transport = StoreTransport(store, group.rank(), group.size(), name)
    comm = Communicator(call.run(_native.connect_over, transport=transport, timeout=timeout))
    comm._process_group, comm._packs_cpu = weakref.ref(group), True
    return comm


def _default_group() -> dist.ProcessGroup | None:
    return dist.group.WORLD


def _default_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


class _GroupLock:
    """Gives one thread exclusive use of the communicator's group, for a `with` block."""

    def __init__(self, comm: Communicator, operation: str) -> None:
        self._comm = comm
        self._operation = operation

    def __enter__(self) -> _native.Group:
        comm = self._comm
        group = comm._open_group(self._operation)
        if comm._group is None:
            return group
        if not comm._busy.acquire(blocking=False):
            remedy = "make its calls from one thread, so that every rank has the same order"
            raise argument_error(
                self._operation, caller(), "comm", "in use by another call", remedy
            )
        group.scope = " > ".join(comm._scopes)
        return group

    def __exit__(self, *_: object) -> None:
        if self._comm._group is not None:
            self._comm._busy.release()


_Entered = TypeVar("_Entered", bound="Collective")


class Collective(Call):
    """A call that communicates. Whatever it raises reaches the peers, so that none waits for it."""

    group: _native.Group

    def __init__(
        self,
        operation: str,
        comm: Ranks,
        arguments: Arguments,
        *,
        takes_cuda: bool = False,
        site: Site | None = None,
    ) -> None:
        super().__init__(operation, arguments, site)
        if isinstance(comm, dist.ProcessGroup):
            _announce(comm)
            if comm not in _of_groups:
                with Call(operation, {"timeout": None, "warn_after": 30}, self.site) as first:
                    _of_groups[comm] = over_store(first, comm, "group")
            comm = _of_groups[comm]
        elif isinstance(comm, Communicator) and comm._process_group is not None:
            group = comm._process_group()
            _announce(group if group is not None and group.size() == comm.size else None)
        if not isinstance(comm, Communicator):
            remedy = (
                "give the result of connect(), a torch.distributed group that this rank is in, or "
                "LOCAL for this process alone"
            )
            self.refuse("comm", f"of type {type(comm).__name__}", remedy)
        if comm._is_whole_job and comm.size == 1 and _default_size() > 1:
            value = f"a world of one, but torch.distributed has {_default_size()} ranks"
            self.refuse("comm", value, "call connect() after init_process_group(), or give LOCAL")
        self.comm = comm
        self._group_lock = comm._lock(operation)
        self._takes_cuda = takes_cuda
        self._aligned_copies: list[tuple[Tensor, Tensor]] = []

    def __enter__(self: _Entered) -> _Entered:
        super().__enter__()
        self.group = self._group_lock.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                self.group.abort(printable(str(error) or type(error).__name__), *self.site)
                return
            for tensor, copy in self._aligned_copies:
                tensor.copy_(copy)
        finally:
            self._group_lock.__exit__()
            super().__exit__(kind, error, traceback)

    def require_no_graph(self, name: str, tensor: object) -> None:
        if isinstance(tensor, Tensor) and tensor.grad_fn is not None and torch.is_grad_enabled():
            remedy = "this call is not differentiable, so give .detach().clone()"
            self.refuse(name, "part of an autograd graph", remedy)

    def writable(self, name: str, tensor: Tensor) -> Tensor:
        """What to write in place of the tensor. It bumps the version counter for autograd."""
        torch.autograd.graph.increment_version(self.require_tensor(name, tensor))
        tensor = tensor.detach()
        usable = aligned(tensor)
        if usable is not tensor:
            self._aligned_copies.append((tensor, usable))
        return usable

    def _use_gpu(self, name: str, device: torch.device) -> None:
        if not self._takes_cuda:
            remedy = "this call takes only CPU tensors, so use torch.distributed, or give a copy"
            self.refuse(name, f"on device {device}", remedy)
        super()._use_gpu(name, device)


LOCAL = Communicator(None)
"""A world of one, for statistics over this process alone. It never fails, and threads share it."""


@checks_scalars
def connect(*, timeout: float | None = None, warn_after: float = 30) -> Communicator:
    """Joins the ranks that a launcher such as torchrun started. Without one, there is one rank.

    On one machine they meet in shared memory. It needs no `torch.distributed`. A wait
    gives a `WaitWarning` after `warn_after` seconds, and raises `PeerTimeout` after `timeout`, by
    default LOCKSTEP_TIMEOUT or 600. Signal handlers run during a wait, so Ctrl-C ends it.

    Where no launcher describes the job, as under `mp.spawn`, call it after `init_process_group`: it
    then joins the default group's ranks. That group also carries CUDA tensors.
    """
    with Call("connect", locals()) as call:
        comm = Communicator(call.run(_native.connect))
        if comm.size == 1 and (group := _default_group()) is not None and group.size() > 1:
            comm.close()
            return over_store(call, group)
        comm._process_group, comm._is_whole_job = _default_group, True
        return comm
