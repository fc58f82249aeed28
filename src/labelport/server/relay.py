"""Carry gRPC connections to Triton, through a `Screening` each.

This runs as a process of its own. Its standard input is a socket that brings it the connections,
and it ends when that closes.
"""

import mmap
import select
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .screening import Places, Screening

_MIB = 1 << 20
# A caller is not read while this much waits for it, or for Triton.
_MOST_UNSENT = 4 * _MIB
# While calls are refused, little more than their headers is read. The kernel discards the rest.
_GLANCE = 512
_READS_IN_A_TURN = 256
_PARTS_IN_A_SEND = 1024
# Waking for each call costs more than refusing it.
_NAP = 0.001
# An upload that is unfinished after two of these is slow.
_TICK = 0.5
_SAID_EVERY = 60.0
_SAID = "Overloaded: gRPC calls past the {:,} in flight (--max-queue) are refused."
_BUFFER = memoryview(bytearray(_MIB // 2))


def cells_in(file: int) -> Any:
    return memoryview(mmap.mmap(file, 0)).cast("q")


class _End:
    """A socket, and what has yet to be written to it."""

    def __init__(self, connection: socket.socket, events: select.epoll) -> None:
        connection.setblocking(False)
        self.connection, self.unsent = connection, bytearray()
        self._events, self._watched = events, select.EPOLLIN
        events.register(connection, self._watched)

    def read(self, most: int, flags: int = 0) -> int:
        """0 if nothing has come."""
        try:
            if count := self.connection.recv_into(_BUFFER, min(most, len(_BUFFER)), flags):
                return count
        except BlockingIOError:
            return 0
        raise ConnectionResetError

    def write(self, parts: Sequence[memoryview | bytearray]) -> None:
        sent = 0
        if parts and not self.unsent:
            with suppress(BlockingIOError):
                sent = self.connection.sendmsg(parts[:_PARTS_IN_A_SEND])
        for part in parts:
            self.unsent += part[sent:]
            sent = max(0, sent - len(part))

    def flush(self) -> None:
        if self.unsent:
            with suppress(BlockingIOError):
                del self.unsent[: self.connection.send(self.unsent)]

    def watch(self, *, reading: bool) -> None:
        wanted = (select.EPOLLIN if reading else 0) | (select.EPOLLOUT if self.unsent else 0)
        if wanted != self._watched:
            self._events.modify(self.connection, wanted)
            self._watched = wanted


class _Passage:
    def __init__(self, caller: _End, triton: _End, screening: Screening) -> None:
        self.caller, self.triton, self.screening = caller, triton, screening

    def serve(self, end: _End, happened: int) -> None:
        """Raises OSError once either side has gone."""
        end.flush()
        if happened & (select.EPOLLIN | select.EPOLLHUP | select.EPOLLERR):
            if end is self.caller:
                self._read_caller()
                frames = self.screening.for_caller()
            else:
                frames = self.screening.for_caller(_BUFFER[: end.read(len(_BUFFER))])
            if frames:
                self.caller.write([frames])
        # Triton is always read, so that a caller who takes no answers holds no places.
        self.triton.watch(reading=True)
        self.caller.watch(reading=self._has_room())

    def close(self) -> None:
        self.screening.close()
        with suppress(OSError):
            self.caller.flush()
        self.caller.connection.close()
        self.triton.connection.close()

    def _has_room(self) -> bool:
        return max(len(self.caller.unsent), len(self.triton.unsent)) < _MOST_UNSENT

    def _read_caller(self) -> None:
        screening = self.screening
        for _ in range(_READS_IN_A_TURN):
            if screening.unwanted:
                count = self.caller.read(most := screening.unwanted, socket.MSG_TRUNC)
                screening.unwanted -= count
            else:
                most = screening.wanted + _GLANCE if screening.refused else len(_BUFFER)
                count = self.caller.read(most)
                self.triton.write(screening.from_caller(_BUFFER[:count]))
            if count < most or not self._has_room():
                break


class _Relay:
    def __init__(self, supervisor: socket.socket, triton: str, places: Places) -> None:
        self._supervisor, self._triton, self._places = supervisor, triton, places
        self._ends: dict[int, tuple[_Passage, _End]] = {}
        self._events, self._quiet_until = select.epoll(), 0.0
        self._events.register(supervisor, select.EPOLLIN)

    def run(self) -> None:
        places, next_tick = self._places, 0.0
        while True:
            has_refused = has_a_caller = False
            for ready, happened in self._events.poll(_TICK if places.cells[places.own] else None):
                if found := self._ends.get(ready):
                    before = found[0].screening.refused
                    self._serve(*found, happened)
                    has_refused |= found[0].screening.refused > before
                has_a_caller |= ready == self._supervisor.fileno()
            # After the others, or it could take the number of a closed one that has an event left.
            if has_a_caller and not self._take_a_caller():
                return
            if (now := time.monotonic()) > next_tick:
                next_tick = now + _TICK
                for passage in {passage for passage, _ in self._ends.values()}:
                    passage.screening.set_aside_slow_uploads()
            if has_refused:
                self._tell_the_operator(now)
                time.sleep(_NAP)

    def _tell_the_operator(self, now: float) -> None:
        if now > self._quiet_until:
            self._quiet_until = now + _SAID_EVERY
            with suppress(OSError):
                print(_SAID.format(self._places.limit), file=sys.stderr, flush=True)

    def _serve(self, passage: _Passage, end: _End, happened: int) -> None:
        try:
            passage.serve(end, happened)
        except OSError:
            for each in (passage.caller, passage.triton):
                del self._ends[each.connection.fileno()]
            passage.close()

    def _take_a_caller(self) -> bool:
        """False once the supervisor has gone."""
        message, files, _, _ = socket.recv_fds(self._supervisor, 1, 1)
        for file in files:
            caller = socket.socket(fileno=file)
            try:
                caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                triton = self._connect()
            except OSError:
                caller.close()
                continue
            ends = _End(caller, self._events), _End(triton, self._events)
            passage = _Passage(*ends, Screening(self._places))
            self._ends |= {end.connection.fileno(): (passage, end) for end in ends}
        return bool(message)

    def _connect(self) -> socket.socket:
        triton = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            triton.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MOST_UNSENT)
            triton.connect(f"\0{self._triton}")
        except OSError:
            triton.close()
            raise
        return triton


def _main(triton: str, cells: str, own: str, limit: str) -> None:
    # A service manager signals every process at once, and the calls in flight need this one.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    places = Places(cells_in(int(cells)), int(own), int(limit))
    _Relay(socket.socket(fileno=0), triton, places).run()


if __name__ == "__main__":
    _main(*sys.argv[1:])
