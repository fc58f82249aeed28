"""The requests in flight, in a small file that every step's process maps.

In an ensemble, Triton's own queue limit cannot do this job. On the first step it bounds nothing,
on the last it refuses work that is already decoded, and on any it makes the batcher oversleep by
500 ms.
"""

import fcntl
import mmap
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .refusal import Refusal, queue_is_full, unavailable

MOST_BYTES = 512 << 20
# Triton drops a cancelled request between two steps, and tells neither. Its place is freed this
# long after its deadline, or once no step has had anything to do for this long.
_GRACE = 1.0
_CLOSED, _WORKERS, _LAST_ACTIVE = range(3)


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
        table = cells[3:].reshape(3, -1)
        self._table_deadlines, self._table_loads = table[0], table[1:]
        # Single cells are several times quicker to reach through a memoryview.
        views: list[Any] = [row.data for row in (cells[:3], *table)]
        self._state, self._deadlines, self._images, self._bytes = views

    @classmethod
    def create(cls, file: BinaryIO, places: int) -> "Ledger":
        file.truncate(0)
        file.truncate(8 * 3 * (1 + places))
        return cls(file)

    @classmethod
    def join(cls, path: str) -> "Ledger":
        return cls(Path(path).open("r+b"))

    def enter(self, loads: list[tuple[int, int]], timeout: float) -> list[Place | Refusal]:
        """A place for each (images, bytes), while both totals are below their limits."""
        if self._state[_CLOSED]:
            return [unavailable("the server is shutting down") for _ in loads]
        outcomes: list[Place | Refusal] = []
        with self._locked():
            now = time.monotonic()
            taken = self._taken(now)
            flags, slot = taken.tobytes(), -1
            images, size = self._table_loads.dot(taken).tolist() if 1 in flags else (0, 0)
            for more_images, more_bytes in loads:
                if images >= len(flags) or size >= MOST_BYTES:
                    outcomes.append(queue_is_full())
                    continue
                slot = flags.index(0, slot + 1)
                self._images[slot], self._bytes[slot] = more_images, more_bytes
                self._deadlines[slot], self._state[_LAST_ACTIVE] = now + timeout, now
                images, size = images + more_images, size + more_bytes
                outcomes.append(Place(slot, now + timeout))
        return outcomes

    def leave(self, places: Iterable[Place]) -> None:
        for slot, deadline in places:
            if 0 <= slot < len(self._deadlines) and self._deadlines[slot] == deadline:
                self._deadlines[slot] = 0

    @contextmanager
    def working(self) -> Iterator[None]:
        """While any step is in here, requests may be waiting for it, and keep their places."""
        self._count_workers(+1)
        try:
            yield
        finally:
            self._count_workers(-1)

    def is_idle(self) -> bool:
        with self._locked():
            return not self._state[_WORKERS] and not self._taken(time.monotonic()).any()

    def images(self) -> int:
        """About how many are in flight. It takes no lock, which a frozen step could hold."""
        now = time.monotonic()
        if self._is_abandoned(now):
            return 0
        return int(self._table_loads[0].dot(self._table_deadlines > now))

    def close_door(self) -> None:
        self._state[_CLOSED] = 1

    def _taken(self, now: float) -> np.ndarray[Any, np.dtype[np.bool_]]:
        if self._is_abandoned(now):
            self._table_deadlines[:] = 0
        taken: np.ndarray[Any, np.dtype[np.bool_]] = self._table_deadlines > max(0, now - _GRACE)
        return taken

    def _is_abandoned(self, now: float) -> bool:
        return bool(not self._state[_WORKERS] and now - self._state[_LAST_ACTIVE] > _GRACE)

    def _count_workers(self, change: int) -> None:
        with self._locked():
            self._state[_WORKERS] += change
            self._state[_LAST_ACTIVE] = time.monotonic()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._threads:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)
