"""Holds the job, and ends it with its reason in each way that a process can end."""

import atexit
import multiprocessing.process
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import TracebackType

from .._call import printable
from ..errors import CollectiveMismatch, LockstepError, PeerFailure, PeerTimeout
from ._job import Job, flush_output
from ._patch import wrap
from ._places import place_of, raised_at

job: Job | None = None
_ending = threading.RLock()


def install() -> None:
    wrap(multiprocessing.process.BaseProcess, "run", _run_process)
    wrap(os, "_exit", _exit_now)
    wrap(sys, "exit", _exit)
    wrap(sys, "excepthook", _report_exception)
    atexit.register(_end_at_exit)
    os.register_at_fork(after_in_child=_forget_job)


def _forget_job() -> None:
    global job, _ending
    job, _ending = None, threading.RLock()


def _describe(error: BaseException) -> str:
    lines = traceback.format_exception_only(error)  # A SyntaxError's first ones are indented.
    first, *rest = next(each for each in lines if each[:1] != " ").strip().splitlines()
    # A long one, such as a data loader's, quotes a traceback and ends with the cause.
    last = f" ... {rest[-1][:500]}" if rest else ""
    return printable(f"{first[:500]}{last} (raised at {raised_at(error)})")


def end(error: BaseException | None = None, is_uncaught: bool = False, how: str = "") -> None:
    """Leaves the job. An exception that may yet be handled fails it only if this rank is missed."""
    global job
    with _ending:
        ended, job = job, None
        if ended is None:
            return
        if isinstance(error, SystemExit):  # `mp.spawn` turns an exception into one.
            is_uncaught = is_uncaught and bool(error.code)
            error = (error.__context__ or error) if error.code else None
        is_uncaught = is_uncaught and not isinstance(error, KeyboardInterrupt)
        ended.end(
            _describe(error) if error else how or ended.last_exit,
            is_uncaught and bool(error or how),
        )


def left_at(function: str) -> str:
    return f"it called {function} at {place_of(sys._getframe()).text or 'its exit'}"


def _run_process(original: Callable[..., None], process: object) -> None:
    try:
        original(process)
    finally:
        end_if_raising()


def end_if_raising() -> None:
    """Without an exception the job goes on, since other threads may still make calls."""
    error = sys.exc_info()[1]
    if error is not None and (not isinstance(error, SystemExit) or error.code):
        end(error, is_uncaught=True)


def _report_exception(
    original: Callable[..., None], kind: type, error: BaseException, trace: TracebackType | None
) -> None:
    # The process goes on at a prompt, and if the script has called the hook itself.
    if getattr(sys, "last_value", None) is error and not hasattr(sys, "ps1"):
        end(error, is_uncaught=True)
    is_ours = isinstance(error, CollectiveMismatch | PeerFailure | PeerTimeout)
    if is_ours and isinstance(error, LockstepError) and error.operation == "check":
        error.args = (f"{str(error).splitlines()[0].removeprefix('lockstep::check: ')}; see above",)
    original(kind, error, trace)


def _exit(original: Callable[..., None], *status: object) -> None:
    """Nothing else can tell at exit why the script ended."""
    if job is not None:
        handled = sys.exc_info()[1]
        job.last_exit = left_at(printable(f"sys.exit({', '.join(map(repr, status))[:300]})"))
        job.last_exit += f", after {_describe(handled)}" if handled else ""
    original(*status)


def _exit_now(original: Callable[[int], None], status: int) -> None:
    try:
        if job is not None:
            end(is_uncaught=status != 0, how=left_at(f"os._exit({status})"))
    except LockstepError:
        status = status or 1
    finally:
        original(status)


def _end_at_exit() -> None:
    try:
        end(getattr(sys, "last_value", None), is_uncaught=True)
    except LockstepError:
        flush_output()
        os._exit(1)
