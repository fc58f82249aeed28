"""Carry batches from the fronts to an engine, through shared memory and a Unix socket.

The fronts could call the engine's model through Triton instead. That costs three more copies
and some ten thread switches, which doubles the time of a lone request.
"""

import mmap
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from .picture import Bytes, Done, Faults, Picture, Probabilities

_MOST_PICTURES = 2048
_ARENA_BYTES = 32 << 20
_DEADLINE = struct.Struct("d")
_SUFFIX = ".engine"


def engines_beside(ledger: str, version: str = "") -> list[Path]:
    """An engine's name is its model's version, a dash, and its GPU."""
    return sorted(Path(ledger).parent.glob(f"{version or '*'}-*{_SUFFIX}"))


class Link:
    """A front's end, for one thread.

    A message is a deadline, then the length and pixels of each picture. The arena holds the
    files, back to back, and afterwards their probabilities and faults.
    """

    def __init__(self, address: Path, classes: int) -> None:
        self._classes = classes
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with _short(address) as name:
            self._socket.connect(name)
        self._arena: Bytes = np.empty(0, np.uint8)

    def classify(
        self, pictures: list[Picture], deadline: float, meanwhile: Callable[[], None]
    ) -> tuple[Probabilities, Faults]:
        """`meanwhile` runs while the engine works. Raises OSError if the engine has gone."""
        probabilities = np.empty((len(pictures), self._classes), np.float32)
        faults = np.empty(len(pictures), np.uint8)
        for at in _bundles(pictures):
            self._send(pictures[at], deadline)
            meanwhile()
            if not self._socket.recv(1):
                raise ConnectionResetError
            probabilities[at], faults[at] = _results(self._arena, at.stop - at.start, self._classes)
        return probabilities, faults

    def _send(self, pictures: list[Picture], deadline: float) -> None:
        sizes = np.array([(len(data), pixels) for data, pixels in pictures], np.int64)
        length = int(sizes[:, 0].sum())
        needed = max(length, len(pictures) * (4 * self._classes + 1))
        files = []
        if needed > len(self._arena):
            files.append(os.memfd_create("labelport-link"))
            os.ftruncate(files[0], max(needed, _ARENA_BYTES))
            self._arena = _mapped(files[0])
        try:
            np.concatenate([data for data, _ in pictures], out=self._arena[:length])
            socket.send_fds(self._socket, [_DEADLINE.pack(deadline), sizes.tobytes()], files)
        finally:
            for file in files:
                os.close(file)


class Listener:
    """The engine's end. `submit` is `Engine.submit`."""

    def __init__(
        self, ledger: str, name: str, submit: Callable[[list[Picture], float, Done], None]
    ) -> None:
        self._submit = submit
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        address = Path(ledger).with_name(name + _SUFFIX)
        address.unlink(missing_ok=True)
        with _short(address) as short:
            self._socket.bind(short)
        self._socket.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            front, _ = self._socket.accept()
            threading.Thread(target=self._serve, args=[front], daemon=True).start()

    def _serve(self, front: socket.socket) -> None:
        arena: Bytes = np.empty(0, np.uint8)
        with front, suppress(ConnectionError):
            while True:
                message, files, _, _ = socket.recv_fds(front, 16 * (_MOST_PICTURES + 1), 1)
                if not message:
                    return
                for file in files:
                    arena = _mapped(file)
                    os.close(file)
                pictures, at = [], 0
                sizes = np.frombuffer(message, np.int64, offset=_DEADLINE.size)
                for length, pixels in sizes.reshape(-1, 2).tolist():
                    pictures.append(Picture(arena[at : at + length], pixels))
                    at += length
                (deadline,) = _DEADLINE.unpack_from(message)
                self._submit(pictures, deadline, partial(_reply, front, arena))


def _reply(
    front: socket.socket, arena: Bytes, probabilities: Probabilities, faults: Faults
) -> None:
    shared_probabilities, shared_faults = _results(arena, *probabilities.shape)
    shared_probabilities[:], shared_faults[:] = probabilities, faults
    with suppress(OSError):
        front.send(b"!")


def _results(arena: Bytes, count: int, classes: int) -> tuple[Probabilities, Faults]:
    end = 4 * count * classes
    return arena[:end].view(np.float32).reshape(count, classes), arena[end : end + count]


def _bundles(pictures: list[Picture]) -> Iterator[slice]:
    start = size = 0
    for index, (data, _) in enumerate(pictures):
        size += len(data)
        if index > start and (size > _ARENA_BYTES or index - start == _MOST_PICTURES):
            yield slice(start, index)
            start, size = index, len(data)
    yield slice(start, len(pictures))


def _mapped(file: int) -> Bytes:
    return np.frombuffer(mmap.mmap(file, 0), np.uint8)


@contextmanager
def _short(address: Path) -> Iterator[str]:
    """A socket's path can have only 107 bytes, and the temporary folder's may be longer."""
    folder = os.open(address.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{address.name}"
    finally:
        os.close(folder)
