"""One default process group's checker, from `init_process_group` to its end."""

import contextlib
import re
import socket
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

import torch
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore
from torch.distributed import distributed_c10d as c10d

from .. import _native
from .._call import printable
from ..errors import LockstepError
from ._calls import Collective, optional_argument
from ._patch import warn_once
from ._places import Place, place_of

OWN_PREFIX = "lockstep on "
_KEY = "lockstep/check/address"
_WAITING_FILES = re.compile(r"/torch/(distributed/|nn/parallel/|autograd/|cuda/|_ops\.py)")
_MOST_REMEMBERED = 4096
_TICKS_TO_SPARE = 200  # A rank that needs a lost one is ended after 300.
_TICK = 0.1  # Seconds. It is well under the time for which a stuck rank is left alive.


class _Group(NamedTuple):
    number: int
    rank: int
    size: int
    has_backends: bool  # One for each kind of device.


_Worded = tuple[str, str, str, bool, bool, int]  # The checker's arguments but the reduction.


def _tcp_store(store: Store) -> TCPStore | None:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store if isinstance(store, TCPStore) else None


def _own_address(store: TCPStore | None) -> str:
    """Where the other ranks reach this one. Empty if that is where they reach the store."""
    if store is not None:
        with contextlib.suppress(OSError):
            family, kind, _, _, to = socket.getaddrinfo(store.host, 1, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as route:
                route.connect(to)  # It sends nothing.
                own: str = route.getsockname()[0]
            return "" if own == to[0] or own.startswith("127.") else own
    return ""


def _is_ddp(caller: FrameType | None) -> bool:
    """DDP starts its calls from C++ as asynchronous ones, but waits for them before it returns."""
    files = "/torch/nn/parallel/distributed.py", "/torch/autograd/graph.py", "/distributed/utils.py"
    return caller is not None and caller.f_code.co_filename.endswith(files)


def _is_inside_backend(frame: FrameType | None) -> bool:
    return frame is not None and _WAITING_FILES.search(frame.f_code.co_filename) is not None


def flush_output() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # It is closed, or None.
        sys.stdout.flush()


class Job:
    def __init__(self, rank: int, size: int, store: Store, strict: bool) -> None:
        self.checker = _native.CallChecker(rank, size, strict)
        self._store: Store | None = store  # Until this rank has reached rank 0.
        self.last_exit = ""
        self._main = threading.get_ident()
        self._groups: dict[str, _Group | None] = {}  # By name. None is not checked.
        self._shared: set[int] = set()  # The groups that another thread has used.
        self._worded: dict[tuple[object, ...], _Worded] = {}  # A step repeats its calls.
        self._publish = self.checker.check
        self._ended = threading.Event()
        if rank == 0:
            store.set(_KEY, f"{_own_address(_tcp_store(store))} {self.checker.address}")
        self._watcher = threading.Thread(target=self._watch, name="lockstep check", daemon=True)

    def start(self) -> None:
        """Once the default group is there."""
        self._connect()
        self._watcher.start()

    def _connect(self) -> None:
        """Does nothing if rank 0 has not published its address yet."""
        store = self._store
        if store is None or self.checker.is_connected:
            self._store = None
            return
        with contextlib.suppress(RuntimeError):  # The store has gone, and the checker will warn.
            if store.check([_KEY]):
                host, _, address = store.get(_KEY).decode(errors="replace").partition(" ")
                tcp = _tcp_store(store)
                self.checker.connect(address, host or (tcp.host if tcp else ""))

    def register(self, name: str, is_checked: bool) -> None:
        """Of a new group, which may have the name of one that was destroyed."""
        self._worded.clear()
        self._groups.pop(OWN_PREFIX + name, None)
        self._groups[name] = None
        if is_checked:
            del self._groups[name]

    def check(
        self,
        name: str,
        call: Collective,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        root: int,
        is_async: bool,
        reduction: str,
        caller: FrameType | None,
    ) -> None:
        """Publishes a call that `caller` has made in the group of this name."""
        reduction = reduction or optional_argument(call, inputs, caller)
        arguments = call.describe(inputs, outputs)
        device = (inputs or outputs)[0].is_cpu if arguments else None
        thread, stack, waiter = threading.get_ident(), _native.stack_digest(caller), None
        if thread != self._main and torch._C._current_graph_task_id() >= 0:
            # A GPU's backward pass has a thread of its own, for which the main one waits.
            thread, waiter = self._main, self._main_frame()
            stack += _native.stack_digest(waiter)
        key = name, call.operation, arguments, device, root, is_async, thread, stack
        if (worded := self._worded.get(key)) is None:
            group = self._groups[name] if name in self._groups else self._add_group(name)
            if group is None:
                return
            if group.has_backends and arguments:
                arguments += f", on {(inputs or outputs)[0].device.type}"
            if len(self._worded) > _MOST_REMEMBERED:
                self._worded.clear()
            place = place_of(caller)
            place = place_of(waiter) if waiter and not place.text else place
            is_async = is_async and not _is_ddp(caller or waiter)
            worded = self._word(group, call, arguments, root, is_async, thread, place)
            self._worded[key] = worded
        self._publish(reduction, *worded)

    def _word(
        self,
        group: _Group,
        call: Collective,
        arguments: str,
        root: int,
        is_async: bool,
        thread: int,
        place: Place,
    ) -> _Worded:
        where = place.text or f"PyTorch's own {place.function or 'code'}"
        if thread != self._main:
            where += f", in the thread {printable(threading.current_thread().name)!r}"
            if group.number not in self._shared:
                self._shared.add(group.number)
                self._worded.clear()
        is_orderly = group.number not in self._shared
        has_one_line = bool(arguments and place.text) and not (call.has_root or place.may_differ)
        collects = group.rank == root and call.operation in ("reduce", "gather")
        blocks = not is_async and (not call.has_root or group.size == 2 or collects)
        arguments += f", root={root}" if call.has_root else ""
        compares_place = is_orderly and has_one_line
        return call.operation, arguments, where, compares_place, is_orderly and blocks, group.number

    def end(self, reason: str, has_failed: bool) -> None:
        """Raises a mismatch that the script has not seen."""
        self._ended.set()
        if self._watcher.is_alive():
            self._watcher.join(1)
        self._connect()
        self._store = None
        if has_failed:
            self.checker.abort(reason)
        else:
            self.checker.leave(reason)

    def _add_group(self, name: str) -> _Group | None:
        """At its first call, since PyTorch lists a group's ranks only after it registers it."""
        world = c10d._world
        listed = name.removeprefix(OWN_PREFIX)
        group = next((each for each, its in world.pg_names.items() if its == listed), None)
        if group is None or group not in world.pg_group_ranks:
            warn_once("a group that torch.distributed does not list is not checked")
            return None
        if world.pg_map[group][0] == "fake" or self._groups.get(listed, True) is None:
            return None
        members = list(world.pg_group_ranks[group])
        backends = {each.partition(":")[2] for each in world.pg_backend_config[group].split(",")}
        is_world = group is world.default_pg and name == listed
        number = 0 if is_world else self.checker.add_group(name, members)
        self._groups[name] = _Group(number, group.rank(), group.size(), len(backends) > 1)
        return self._groups[name]

    def _watch(self) -> None:
        ticks = since_failure = 0
        while not self._ended.wait(_TICK):
            if not self.checker.has_failed:
                self._connect()
                if (ticks := ticks + 1) % 3 == 0:
                    self.checker.note(place_of(self._main_frame()).text)
                continue
            flush_output()  # A stuck rank is ended without a flush.
            if (since_failure := since_failure + 1) < _TICKS_TO_SPARE:
                continue
            if not _is_inside_backend(self._main_frame()):  # It may be saving its state.
                with contextlib.suppress(LockstepError):
                    self.checker.throw_if_failed()
                return

    def _main_frame(self) -> FrameType | None:
        return sys._current_frames().get(self._main)
