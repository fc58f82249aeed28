"""The few numbers that a gateway's processes share, in a file that each of them maps."""

import fcntl
import hashlib
import mmap
import os
import struct
import time
from pathlib import Path
from typing import Any

_DRAINING, _LAST_ANSWER, _FIRST_WORKER = range(3)
_MOMENT = struct.Struct("d")


class Board:
    """A worker writes only its own cells, so counting needs no lock."""

    def __init__(self, folder: Path, workers: int) -> None:
        self._folder = folder
        self._turns: dict[str, int] = {}
        with (folder / "board").open("a+b") as file:
            file.truncate(8 * (_FIRST_WORKER + 3 * workers))
            self._cells: Any = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self.up, self.requests, self.bytes = (
            self._cells[_FIRST_WORKER + row * workers :][:workers] for row in range(3)
        )

    @property
    def draining(self) -> bool:
        return bool(self._cells[_DRAINING])

    def start_draining(self) -> None:
        self._cells[_DRAINING] = 1

    @property
    def last_answer(self) -> float:
        """When any worker last had an image classified, on the monotonic clock."""
        return float(self._cells[_LAST_ANSWER])

    def note_answer(self) -> None:
        self._cells[_LAST_ANSWER] = time.monotonic()

    def clear(self, worker: int) -> None:
        self.up[worker] = self.requests[worker] = self.bytes[worker] = 0

    def spend(self, name: str, rate: float, images: int, *, on_credit: bool = False) -> float:
        """0 if a key's rate allows `images` now, or else the seconds to wait.

        A key may save up one second's worth. Its file holds the time that it has spent up to.
        """
        if name not in self._turns:
            path = self._folder / f"key-{hashlib.sha256(name.encode()).hexdigest()}"
            self._turns[name] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        file = self._turns[name]
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            now = time.monotonic()
            spent = max(now, *_MOMENT.unpack(os.pread(file, 8, 0).ljust(8, b"\0")))
            wait: float = spent - now - max(0, 1 - 1 / rate)
            if wait > 0 and not on_credit:
                return wait
            os.pwrite(file, _MOMENT.pack(spent + images / rate), 0)
            return 0
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
