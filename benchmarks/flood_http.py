"""A flood over HTTP: as many connections as there are requests in flight."""

import os
import select
import socket
from contextlib import suppress

from .connections import CLOSED, reply_in
from .flood_wire import Call, End, connect


class HttpWire:
    def __init__(self, port: int, file: int, events: select.epoll, end: End) -> None:
        self._port, self._file, self._events, self._end = port, file, events, end
        self._sockets: dict[int, socket.socket] = {}
        self._idle: list[int] = []
        self._calls: dict[int, Call] = {}
        self._blocked: set[int] = set()

    def begin(self, call: Call) -> None:
        number = self._idle.pop() if self._idle else self._connect()
        self._calls[number] = call
        self.serve(number)

    def serve(self, number: int) -> None:
        call = self._calls.get(number)
        with suppress(ConnectionError):
            if call and call.unsent:
                return self._write(number, call)
            if call and (data := os.read(number, 4096)):
                call.received += data
                if reply := reply_in(call.received):
                    self._idle.append(number)
                    self._end(self._calls.pop(number), *reply)
                return None
        self._sockets.pop(number).close()
        self._blocked.discard(number)
        return self._end(self._calls.pop(number), *CLOSED) if call else self._idle.remove(number)

    def close(self) -> None:
        for connection in self._sockets.values():
            connection.close()

    def _connect(self) -> int:
        connection = connect(self._port, self._events)
        self._sockets[connection.fileno()] = connection
        return connection.fileno()

    def _write(self, number: int, call: Call) -> None:
        with suppress(BlockingIOError):
            call.sent += os.sendfile(number, self._file, call.stored.start + call.sent, call.unsent)
        if (blocked := call.unsent > 0) != (number in self._blocked):
            self._events.modify(number, select.EPOLLOUT if blocked else select.EPOLLIN)
            self._blocked ^= {number}
