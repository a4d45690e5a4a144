"""Runs a function on forked ranks over Gloo, as a script would run under the check."""

import inspect
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

from lockstep_torch import check


class Ended(NamedTuple):
    status: int  # Negative for a signal.
    output: str


def line_of(function, marker):
    """Where `function` has the comment `marker`, as messages write it."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = [i for i, line in enumerate(lines) if line.rstrip().endswith(f"# {marker}")]
    return f"{Path(inspect.getfile(function)).name}:{first + offset}"


def hang():
    """Stands for a rank that is slow. The test ends it."""
    time.sleep(1000)


def _run_rank(body, rank, size, folder, strict, is_checked, variables, timeout):
    status = 1
    try:
        log = os.open(folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.stdout, sys.stderr = os.fdopen(1, "w", closefd=False), sys.__stderr__
        sys.excepthook = sys.__excepthook__
        os.environ.update(variables, GLOO_SOCKET_IFNAME="lo")
        if is_checked:
            check.install(strict=strict)
        store = dist.FileStore(str(folder / "store"), size)
        seconds = timedelta(seconds=timeout)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=seconds)
        body(rank)
        status = 0
    except BaseException as error:
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def run_ranks(
    body, folder, size=2, *, strict=False, unchecked=(), left_running=(), timeout=100, **variables
):
    """Each rank's `Ended`. The ranks of `left_running` are killed once the others have ended."""
    (folder / "store").unlink(missing_ok=True)
    children = []
    for rank in range(size):
        children.append(os.fork())
        if children[-1] == 0:
            _run_rank(body, rank, size, folder, strict, rank not in unchecked, variables, timeout)
    statuses = {}
    deadline = time.monotonic() + 90
    while len(statuses) < size:
        is_over = all(rank in statuses or rank in left_running for rank in range(size))
        for rank, child in enumerate(children):
            if rank in statuses:
                continue
            if is_over or time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                statuses[rank] = os.waitstatus_to_exitcode(status)
        time.sleep(0.01)
    return [Ended(statuses[i], (folder / f"{i}.log").read_text()) for i in range(size)]
