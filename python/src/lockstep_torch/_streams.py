"""One executor for each CUDA stream, which holds its statistics, counts and deferred errors."""

import threading

from . import _native


class Stream:
    """An executor, and a lock that serializes its use by threads, including autograd's."""

    def __init__(self, executor: _native.StreamExecutor) -> None:
        self.executor = executor
        self._lock = threading.RLock()
        self._is_held = False

    def acquire(self) -> bool:
        """Waits for other threads. False if this thread holds it, as in a signal handler."""
        self._lock.acquire()
        if self._is_held:
            self._lock.release()
            return False
        self._is_held = True
        return True

    def release(self) -> None:
        self._is_held = False
        self._lock.release()


opened: dict[str, Stream] = {}
"""The streams by `location_of`. They are never freed, and nor are PyTorch's own."""


def location_of(device: int, handle: int) -> str:
    return f"cuda:{device} (stream {handle:#x})" if handle else f"cuda:{device} (default stream)"


def open_stream(call: _native.Context, device: int, handle: int) -> Stream:
    """If two threads open one stream at once, both get the same executor."""
    location = location_of(device, handle)
    return opened.setdefault(location, Stream(_native.open_stream(call, device, handle, location)))
