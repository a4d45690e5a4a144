"""Starts a job with the default process group, and finds the script's other groups."""

import atexit
import inspect
import multiprocessing.process
import multiprocessing.util
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.distributed import distributed_c10d as c10d

from ..errors import LaunchError
from . import _exits
from ._hooks import attach, remove_hooks
from ._job import Job
from ._patch import warn_once, wrap

_strict = False
_is_starting = False


def install(strict: bool) -> None:
    global _strict
    _strict = strict
    wrap(c10d, "_new_process_group_helper", _make_group)
    wrap(c10d, "_register_process_group", _register_group)
    wrap(c10d, "_update_default_pg", _replace_default_group)
    wrap(c10d, "destroy_process_group", _destroy_group)
    dist.destroy_process_group = c10d.destroy_process_group
    atexit.register(remove_hooks)
    _exits.install()
    if dist.is_initialized():
        _start(
            dist.get_rank(), dist.get_world_size(), dist.get_backend(), c10d._get_default_store()
        )
        for group, name in c10d._world.pg_names.items():
            attach(name, group, _strict)
        if _exits.job is not None:
            _exits.job.start()


def _start(rank: int, size: int, backend: str, store: Store) -> None:
    _exits.end()
    if size == 1:
        return
    if backend in ("mpi", "fake", "threaded"):
        warn_once(f"collectives are not checked, since the default group's backend is {backend}")
        return
    try:
        _exits.job = Job(rank, size, store, _strict)
    except RuntimeError as error:
        if isinstance(error, LaunchError) and error.setting:  # A variable that the user has set.
            raise
        warn_once(f"collectives are not checked: {error}")
        return
    # For a child of multiprocessing that was already inside `run` when the check was installed.
    multiprocessing.util.Finalize(None, _exits.end_if_raising, exitpriority=0)


def _make_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _is_starting
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if given.get("global_ranks_in_group"):
        return original(*args, **kwargs)
    if sys._getframe(2).f_globals is not vars(c10d):
        # Trainers make such a group with their rollout workers, to send them weights.
        made = original(*args, **kwargs)
        if _exits.job is not None:
            _exits.job.register(given["group_name"], is_checked=False)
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
        _exits.end(error)
        raise
    if _exits.job is not None:
        _exits.job.start()
    return made


def _register_group(original: Callable[..., None], name: str, group: dist.ProcessGroup) -> None:
    original(name, group)
    attach(name, group, _strict)


def _destroy_group(original: Callable[..., None], group: Any = None, **kwargs: Any) -> None:
    # First, since the backend's shutdown may wait for ranks that wait for this one.
    if group is None or group is c10d._world.default_pg:
        # The others see this only if they make a further call.
        hint = "too early; look for a skipped step, or for unequal numbers of batches"
        _exits.end(sys.exc_info()[1], how=f"{_exits.left_at('destroy_process_group')}, {hint}")
    original(group, **kwargs)


def _replace_default_group(original: Callable[..., None], group: Any) -> None:
    global _is_starting
    was_starting, _is_starting = _is_starting, False
    original(group)
    if was_starting or _exits.job is None:
        return
    if group is not None:
        warn_once("collectives are no longer checked, since the default group was replaced")
    _exits.end(sys.exc_info()[1])
