"""An all-gather of bytes through a process group's store, which every backend has."""

import time
import uuid
from collections.abc import Callable

from torch._C._distributed_c10d import Store

FIRST_ROUND_SECONDS = 5


def wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    """Polls, since a wait of PyTorch's that times out logs an error or breaks the group."""
    began = time.monotonic()
    while not is_done():
        waited = time.monotonic() - began
        if waited >= seconds:
            return False
        time.sleep(min(waited / 8, 0.002))
    return True


class StoreTransport:
    """What python_transport.hpp needs. The ranks that give one `name` meet.

    A store can outlive a job, as at a restart. So the keys start with a random prefix, which rank 0
    gives to each rank under a random key of that rank's choice.
    """

    def __init__(self, store: Store, rank: int, size: int, name: str) -> None:
        self.rank, self.size = rank, size
        self._store = store
        self._own_key = f"lockstep/{uuid.uuid4().hex}"
        self._greetings = [f"lockstep/{name}/{peer}" for peer in range(size)]
        self._prefix = self._own_key if rank == 0 else None
        self._round = -1
        self._unsent: bytes | None = None

    def start_all_gather(self, mine: bytearray) -> None:
        self._round += 1
        self._unsent = bytes(mine)
        if self._round == 0:
            self._store.set(self._greetings[self.rank], self._own_key)
            # A rank that sends its failure does not wait afterwards, so it must get the prefix now.
            wait_until(self._has_ended, FIRST_ROUND_SECONDS)
        self._send()

    def wait(self, seconds: float) -> bytearray | None:
        if not wait_until(self._has_ended, seconds):
            return None
        gathered = bytearray().join(self._store.multi_get(self._keys(self._round)))
        if self._round > 0:  # Every rank has begun this round, and so has read the last.
            self._store.delete_key(self._keys(self._round - 1)[self.rank])
        return gathered

    def _keys(self, number: int) -> list[str]:
        return [f"{self._prefix}/{number}/{peer}" for peer in range(self.size)]

    def _send(self) -> bool:
        if self._prefix is None and self._store.check([self._own_key]):
            self._prefix = self._store.get(self._own_key).decode()
        if self._prefix is not None and self._unsent is not None:
            self._store.set(self._keys(self._round)[self.rank], self._unsent)  # type: ignore[arg-type]
            self._unsent = None
        return self._unsent is None

    def _has_ended(self) -> bool:
        if self.rank == 0 and self._round == 0:
            for greeting in self._greetings[1:]:
                if self._store.check([greeting]):
                    self._store.set(self._store.get(greeting).decode(), self._own_key)
        return self._send() and self._store.check(self._keys(self._round))
