"""The requests in flight, in a small file that every step's process maps.

Triton's own queue limit cannot do this job. On the first step it bounds nothing, on the last it
refuses work that is already decoded, and on any it makes the batcher oversleep by 500 ms.
"""

import fcntl
import mmap
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .refusal import Refusal, overloaded, unavailable

MOST_BYTES = 512 << 20
# A request that Triton loses between two steps frees its place this long after its deadline.
_GRACE = 2.0


class Place(NamedTuple):
    """A request's slot, and the monotonic time past which its work is dropped."""

    slot: int
    deadline: float

    def expired(self) -> bool:
        return time.monotonic() > self.deadline


class Ledger:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._threads = threading.Lock()
        cells = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float64)
        table = cells[1:].reshape(3, -1)
        self._table_deadlines, self._table_loads = table[0], table[1:]
        # Single cells are several times quicker to reach through a memoryview.
        views: list[Any] = [row.data for row in (cells[:1], *table)]
        self._closed, self._deadlines, self._images, self._bytes = views

    @classmethod
    def create(cls, file: BinaryIO, places: int) -> "Ledger":
        file.truncate(0)
        file.truncate(8 * (1 + 3 * places))
        return cls(file)

    @classmethod
    def join(cls, path: str) -> "Ledger":
        return cls(Path(path).open("r+b"))

    def enter(self, loads: list[tuple[int, int]], timeout: float) -> list[Place | Refusal]:
        """A place for each (images, bytes), while both totals are below their limits."""
        if self._closed[0]:
            return [unavailable("the server is shutting down") for _ in loads]
        outcomes: list[Place | Refusal] = []
        with self._threads:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                now = time.monotonic()
                taken = self._table_deadlines > now - _GRACE
                flags, slot = taken.tobytes(), -1
                images, size = self._table_loads.dot(taken).tolist() if 1 in flags else (0, 0)
                for more_images, more_bytes in loads:
                    if images >= len(taken) or size >= MOST_BYTES:
                        outcomes.append(overloaded("the server's queue is full"))
                        continue
                    slot = flags.index(0, slot + 1)
                    self._images[slot], self._bytes[slot] = more_images, more_bytes
                    self._deadlines[slot] = now + timeout
                    images, size = images + more_images, size + more_bytes
                    outcomes.append(Place(slot, now + timeout))
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)
        return outcomes

    def leave(self, places: Iterable[Place]) -> None:
        for slot, deadline in places:
            if 0 <= slot < len(self._deadlines) and self._deadlines[slot] == deadline:
                self._deadlines[slot] = 0

    def in_flight(self) -> int:
        return int((self._table_deadlines > time.monotonic() - _GRACE).sum())

    def close_door(self) -> None:
        self._closed[0] = 1
