"""An HTTP caller cheap enough to offer several times a GPU's peak from the server's own cores.

It has no task for each request, and the kernel sends each one from a file, without a copy.
"""

import math
import os
import random
import select
import socket
import tempfile
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .connections import reply_in
from .load import BURST, HUNG, PATIENCE, Row, Share, judge
from .payloads import Request, requests_for

_CLOSED = (False, b"unavailable: the connection closed")
# At a high rate, waking for each reply would take more from the server than sending does.
_NAP = 0.001


class _Stored(NamedTuple):
    request: Request
    start: int
    end: int


@dataclass(slots=True)
class _Call:
    stored: _Stored
    due: float
    sent: int
    received: bytes = b""
    blocked: bool = False


def flood(share: Share) -> list[Row]:
    """A `Generator`'s caller. A closed loop starts all at once."""
    with tempfile.TemporaryFile() as file, select.epoll() as events:
        stored = []
        for request in requests_for(share.traffic):
            start = file.tell()
            stored.append(_Stored(request, start, start + file.write(request.wire)))
        file.flush()
        return _Flood(share, stored, file.fileno(), events).run()


class _Flood:
    def __init__(self, share: Share, stored: list[_Stored], file: int, events: select.epoll):
        self._share, self._stored, self._file, self._events = share, stored, file, events
        self._random = random.Random(f"{share.start} {share.index}")
        self._most = math.ceil(share.shape.connections / share.of) or math.inf
        self._sockets: dict[int, socket.socket] = {}
        self._idle: list[int] = []
        self._calls: dict[int, _Call] = {}
        # When each request was due that has no connection yet.
        self._waiting: deque[float] = deque()
        self._rows: list[Row] = []

    def run(self) -> list[Row]:
        share, shape = self._share, self._share.shape
        time.sleep(max(0, share.first - time.monotonic()))
        self._waiting.extend(share.first for _ in range(share.index, shape.in_flight, share.of))
        arrivals = share.arrivals()
        due = next(arrivals, math.inf)
        naps = shape.rate / share.of > 2 / _NAP
        while (now := time.monotonic()) < share.last + PATIENCE:
            while due <= now:
                self._waiting.append(due)
                due = next(arrivals, math.inf)
            if due == math.inf and not self._waiting and not self._calls:
                break
            # When it is behind, it must still read replies, or each request opens a connection.
            for _ in range(min(BURST, len(self._waiting))):
                if self._has_room():
                    self._begin(self._waiting.popleft())
            behind = self._waiting and self._has_room()
            if naps and not behind:
                time.sleep(_NAP)
            for ready, _ in self._events.poll(0 if behind or naps else min(due - now, 0.1)):
                self._serve(ready)
        for connection in self._sockets.values():
            connection.close()
        hung = len(self._calls) + len(self._waiting)
        return self._rows + [(0, shape.seconds + PATIENCE, HUNG)] * hung

    def _has_room(self) -> bool:
        return len(self._calls) < self._most

    def _begin(self, due: float) -> None:
        stored = self._random.choice(self._stored)
        number = self._idle.pop() if self._idle else self._connect()
        self._calls[number] = _Call(stored, due, stored.start)
        self._serve(number)

    def _connect(self) -> int:
        connection = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # BBR, where that is the default, paces each connection with timers, even on loopback.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        connection.connect_ex(("127.0.0.1", self._share.port))
        self._events.register(connection, select.EPOLLIN)
        self._sockets[connection.fileno()] = connection
        return connection.fileno()

    def _serve(self, number: int) -> None:
        call = self._calls.get(number)
        with suppress(ConnectionError):
            if call and call.sent < call.stored.end:
                return self._write(number, call)
            if call and (data := os.read(number, 4096)):
                call.received += data
                if reply := reply_in(call.received):
                    self._idle.append(number)
                    self._end(number, *reply)
                return None
        self._sockets.pop(number).close()
        return self._end(number, *_CLOSED) if call else self._idle.remove(number)

    def _write(self, number: int, call: _Call) -> None:
        with suppress(BlockingIOError):
            call.sent += os.sendfile(number, self._file, call.sent, call.stored.end - call.sent)
        if (blocked := call.sent < call.stored.end) != call.blocked:
            self._events.modify(number, select.EPOLLOUT if blocked else select.EPOLLIN)
            call.blocked = blocked

    def _end(self, number: int, ok: bool, reply: bytes) -> None:
        call, share, now = self._calls.pop(number), self._share, time.monotonic()
        outcome = judge(call.stored.request, ok, reply)
        self._rows.append((call.due - share.start, now - share.start, outcome))
        if share.shape.in_flight and now < share.last:
            self._waiting.append(now)
