"""Finds a script's process groups, its collectives and its end."""

import atexit
import inspect
import multiprocessing.process
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store
from torch.distributed import distributed_c10d as c10d

from .._call import printable
from ..errors import CollectiveMismatch, LaunchError, LockstepError, PeerFailure, PeerTimeout
from ._calls import COLLECTIVES, OPERATORS, REDUCTIONS, Collective, is_async
from ._job import OWN_PREFIX, Job, flush_output
from ._patch import untraced, warn_once, wrap
from ._places import place_of, raised_at

# lockstep compares these itself, so they all look alike here, in a group of their own.
_OWN_CALL = Collective("lockstep_torch's collective", lambda *_: "")
_HOOK_ID = 0x6C6F636B
_UNCHECKED = frozenset({"SEND", "RECV", "SPLIT", "NEW_WINDOW", "RECONFIGURE"})


class _HookedCollectives(dict[int, Collective | None]):
    """By the hook's numbers, whose names are slow to read."""

    def __missing__(self, number: int) -> Collective | None:
        kind = torch._C._distributed_c10d.HookOpName(number).name
        if kind not in COLLECTIVES and kind not in _UNCHECKED:
            warn_once(f"collectives of the kind {kind} are not checked")
        return self.setdefault(number, COLLECTIVES.get(kind))


_by_number = _HookedCollectives()
_job: Job | None = None
_strict = False
_is_starting = False
_kernels: torch.library.Library | None = None
_hooked: WeakSet[dist.ProcessGroup] = WeakSet()
_ending = threading.RLock()


def install(strict: bool) -> None:
    global _strict
    _strict = strict
    wrap(c10d, "_new_process_group_helper", _make_group)
    wrap(c10d, "_register_process_group", _register_group)
    wrap(c10d, "_update_default_pg", _replace_default_group)
    wrap(c10d, "destroy_process_group", _destroy_group)
    dist.destroy_process_group = c10d.destroy_process_group
    wrap(multiprocessing.process.BaseProcess, "run", _run_process)
    wrap(os, "_exit", _exit_now)
    wrap(sys, "exit", _exit)
    wrap(sys, "excepthook", _report_exception)
    atexit.register(_remove_hooks)
    atexit.register(_end_at_exit)
    os.register_at_fork(after_in_child=_forget_job)
    if dist.is_initialized():
        _start(
            dist.get_rank(), dist.get_world_size(), dist.get_backend(), c10d._get_default_store()
        )
        for group, name in c10d._world.pg_names.items():
            _attach(name, group)
        if _job is not None:
            _job.start()


def _start(rank: int, size: int, backend: str, store: Store) -> None:
    global _job
    _end()
    if size == 1:
        return
    if backend in ("mpi", "fake", "threaded"):
        warn_once(f"collectives are not checked, since the default group's backend is {backend}")
        return
    try:
        _job = Job(rank, size, store, _strict)
    except RuntimeError as error:
        if isinstance(error, LaunchError) and error.setting:  # A variable that the user has set.
            raise
        warn_once(f"collectives are not checked: {error}")
        return
    # For a child of multiprocessing that was already inside `run` when the check was installed.
    multiprocessing.util.Finalize(None, _end_if_raising, exitpriority=0)


def _make_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _is_starting
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if given.get("global_ranks_in_group"):
        return original(*args, **kwargs)
    if sys._getframe(2).f_globals is not vars(c10d):
        # Trainers make such a group with their rollout workers, to send them weights.
        made = original(*args, **kwargs)
        if _job is not None:
            _job.register(given["group_name"], is_checked=False)
        warn_once(
            f"group {given['group_name']!r} is not checked, since its ranks are not the job's"
        )
        return made
    try:
        # Rank 0 publishes its address first, so that a backend which waits for all has it there.
        _start(given["group_rank"], given["group_size"], given["backend"], given["store"])
    except KeyError as missing:
        warn_once(f"collectives are not checked, since torch {torch.__version__} lacks {missing}")
    _is_starting = True
    try:
        made = original(*args, **kwargs)
    except BaseException as error:
        _is_starting = False
        _end(error)
        raise
    if _job is not None:
        _job.start()
    return made


def _register_group(original: Callable[..., None], name: str, group: dist.ProcessGroup) -> None:
    original(name, group)
    _attach(name, group)


def _attach(name: str, group: dist.ProcessGroup) -> None:
    job = _job
    if job is None:
        return
    job.register(name, is_checked=True)
    if type(group) is not dist.ProcessGroup:
        warn_once(f"a group of type {type(group).__name__} may bypass the check")
    if _strict or not hasattr(group, "register_pre_hook"):
        _register_kernels()
        return

    def hook(given: Any) -> None:
        if job is _job and (call := _by_number[given.name.__index__()]) is not None:
            # Each field costs a microsecond, so only those that count are read.
            inputs, outputs = given.input_tensors, given.output_tensors if call.by_outputs else ()
            root, caller = given.root if call.has_root else -1, sys._getframe().f_back
            job.check(name, call, inputs, outputs, root, given.async_op, "", caller)

    group.register_pre_hook(_HOOK_ID, untraced(hook))
    _hooked.add(group)


def _remove_hooks() -> None:
    """PyTorch frees its groups after the interpreter has ended, and crashes on a Python hook."""
    for group in _hooked:
        group.unregister_pre_hook(_HOOK_ID)


def _caller() -> FrameType | None:
    """The frame that called into C++, from within a kernel. A thread may have none."""
    frame = sys._getframe(1).f_back
    return frame.f_back if frame and frame.f_globals is untraced.__globals__ else frame


def _register_kernels() -> None:
    """Before torch 2.14 there is no hook, and a hook is not told the reduction."""
    global _kernels
    if _kernels is not None:
        return
    _kernels = torch.library.Library("c10d", "IMPL")
    for name in OPERATORS:
        if hasattr(torch.ops.c10d, name):
            _kernels.impl(name, _kernel_for(name), "BackendSelect", with_keyset=True)


def _flat(tensors: Any) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    return [each for part in tensors for each in _flat(part)]


def _kernel_for(name: str) -> Callable[..., Any]:
    operator = getattr(torch.ops.c10d, name).default
    kind, inputs, outputs = OPERATORS[name]
    names = [each.name for each in operator._schema.arguments]

    def kernel(keys: Any, *args: Any) -> Any:
        tensors = _flat(args[inputs]), _flat(args[outputs])
        if _job is not None and not any(each.is_meta for each in tensors[0] or tensors[1]):
            given = dict(zip(names, args, strict=False))
            op, caller = given.get("reduce_op"), _caller()
            _job.check(
                dist.ProcessGroup.unbox(given["process_group"]).group_name,
                COLLECTIVES[kind],
                *tensors,
                given.get("root_rank", -1),
                given.get("async_op", True) if "async_op" in names else is_async(caller),
                REDUCTIONS.get(op.op(), "") if op is not None and op._has_method("op") else "",
                caller,
            )
        return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args)

    return untraced(kernel)


def announce(group: dist.ProcessGroup) -> None:
    if _job is not None:
        _job.check(OWN_PREFIX + group.group_name, _OWN_CALL, (), (), -1, False, "", sys._getframe())


def _forget_job() -> None:
    global _job, _ending
    _job, _ending = None, threading.RLock()


def _describe(error: BaseException) -> str:
    lines = traceback.format_exception_only(error)  # A SyntaxError's first ones are indented.
    first, *rest = next(each for each in lines if each[:1] != " ").strip().splitlines()
    # A long one, such as a data loader's, quotes a traceback and ends with the cause.
    last = f" ... {rest[-1][:500]}" if rest else ""
    return printable(f"{first[:500]}{last} (raised at {raised_at(error)})")


def _end(error: BaseException | None = None, is_uncaught: bool = False, how: str = "") -> None:
    """Leaves the job. An exception that may yet be handled fails it only if this rank is missed."""
    global _job
    with _ending:
        job, _job = _job, None
        if job is None:
            return
        if isinstance(error, SystemExit):  # `mp.spawn` turns an exception into one.
            is_uncaught = is_uncaught and bool(error.code)
            error = (error.__context__ or error) if error.code else None
        is_uncaught = is_uncaught and not isinstance(error, KeyboardInterrupt)
        job.end(
            _describe(error) if error else how or job.last_exit, is_uncaught and bool(error or how)
        )


def _destroy_group(original: Callable[..., None], group: Any = None, **kwargs: Any) -> None:
    # First, since the backend's shutdown may wait for ranks that wait for this one.
    if group is None or group is c10d._world.default_pg:
        _end(sys.exc_info()[1], how=_left_at("destroy_process_group"))
    original(group, **kwargs)


def _left_at(function: str) -> str:
    return f"it called {function} at {place_of(sys._getframe()).text or 'its exit'}"


def _replace_default_group(original: Callable[..., None], group: Any) -> None:
    global _is_starting
    was_starting, _is_starting = _is_starting, False
    original(group)
    if was_starting or _job is None:
        return
    if group is not None:
        warn_once("collectives are no longer checked, since the default group was replaced")
    _end(sys.exc_info()[1])


def _run_process(original: Callable[..., None], process: object) -> None:
    try:
        original(process)
    finally:
        _end_if_raising()


def _end_if_raising() -> None:
    """Without an exception the job goes on, since other threads may still make calls."""
    error = sys.exc_info()[1]
    if error is not None and (not isinstance(error, SystemExit) or error.code):
        _end(error, is_uncaught=True)


def _report_exception(
    original: Callable[..., None], kind: type, error: BaseException, trace: TracebackType | None
) -> None:
    # The process goes on at a prompt, and if the script has called the hook itself.
    if getattr(sys, "last_value", None) is error and not hasattr(sys, "ps1"):
        _end(error, is_uncaught=True)
    is_ours = isinstance(error, CollectiveMismatch | PeerFailure | PeerTimeout)
    if is_ours and isinstance(error, LockstepError) and error.operation == "check":
        error.args = (f"{str(error).splitlines()[0].removeprefix('lockstep::check: ')}; see above",)
    original(kind, error, trace)


def _exit(original: Callable[..., None], *status: object) -> None:
    """Nothing else can tell at exit why the script ended."""
    if _job is not None:
        handled = sys.exc_info()[1]
        _job.last_exit = _left_at(printable(f"sys.exit({', '.join(map(repr, status))[:300]})"))
        _job.last_exit += f", after {_describe(handled)}" if handled else ""
    original(*status)


def _exit_now(original: Callable[[int], None], status: int) -> None:
    try:
        if _job is not None:
            _end(is_uncaught=status != 0, how=_left_at(f"os._exit({status})"))
    except LockstepError:
        status = status or 1
    finally:
        original(status)


def _end_at_exit() -> None:
    try:
        _end(getattr(sys, "last_value", None), is_uncaught=True)
    except LockstepError:
        flush_output()
        os._exit(1)
