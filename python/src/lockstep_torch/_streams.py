"""One executor for each CUDA stream, since statistics, counts and faults stay with theirs."""

import threading

from . import _native


class Stream:
    """An executor, and the lock by which threads, autograd's among them, take turns at it."""

    def __init__(self, executor: _native.StreamExecutor) -> None:
        self.executor = executor
        self._lock = threading.RLock()
        self._is_taken = False

    def take(self) -> bool:
        """Waits for other threads. False if this one has it, as a signal handler's might."""
        self._lock.acquire()
        if self._is_taken:
            self._lock.release()
            return False
        self._is_taken = True
        return True

    def give_back(self) -> None:
        self._is_taken = False
        self._lock.release()


opened: dict[str, Stream] = {}
"""By place. They stay for the life of the process, as PyTorch's own streams do."""


def place_of(device: int, handle: int) -> str:
    return f"cuda:{device} (stream {handle:#x})" if handle else f"cuda:{device} (default stream)"


def open_stream(call: _native.Context, device: int, handle: int) -> Stream:
    """Of two threads that open one stream at once, both get the first's."""
    place = place_of(device, handle)
    return opened.setdefault(place, Stream(_native.open_stream(call, device, handle, place)))
