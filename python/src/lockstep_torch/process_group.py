"""lockstep's checks and collectives over a `torch.distributed` group."""

import weakref

import torch
import torch.distributed as dist

from . import _native
from ._call import Call
from ._scalars import checks_scalars
from ._store import wait_until
from .communicator import Communicator, over_store, takes


class _GroupTransport:
    """All that lockstep needs of a process group: an all-gather of bytes that does not block."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank = group.rank()
        self.size = group.size()
        self._group = group

    def start_all_gather(self, mine: bytearray) -> None:
        self._all = bytearray(len(mine) * self.size)
        parts = torch.frombuffer(self._all, dtype=torch.uint8).chunk(self.size)
        sent = torch.frombuffer(mine, dtype=torch.uint8)
        self._work = self._group.allgather([list(parts)], [sent])

    def wait(self, seconds: float) -> bytearray | None:
        if not wait_until(self._work.is_completed, seconds):
            return None
        self._work.wait()  # It raises if the all-gather failed.
        return self._all


@checks_scalars
def connect_over(
    group: dist.ProcessGroup, *, timeout: float | None = None, warn_after: float = 30
) -> Communicator:
    """A communicator over an existing group. One that takes no CPU tensors lends its store.

    Give it a group that nothing else uses meanwhile, such as `dist.new_group(backend="gloo")`, and
    close it before that group is destroyed. Its `PeerTimeout` cannot name the missing ranks. The
    other arguments are `connect`'s.
    """
    with Call("connect_over", locals()) as call:
        if not isinstance(group, dist.ProcessGroup):
            remedy = "give a process group that this rank is in"
            call.refuse("group", f"of type {type(group).__name__}", remedy)
        if not takes(group, "cpu"):
            return over_store(call, group)
        comm = Communicator(call.run(_native.connect_over, transport=_GroupTransport(group)))
        comm._process_group = weakref.ref(group)
        return comm
