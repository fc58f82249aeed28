"""Answer `overloaded` on the connections that overflow from Triton's HTTP port.

This runs as a process of its own, with the listening socket's descriptor as its argument. Each
byte on its standard input says whether the port is overflowing, and it ends when that closes. The
kernel discards the bodies uncopied, which is what makes it cheaper than Triton's own refusal.
"""

import errno
import json
import os
import re
import select
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from ..runtime.names import CLASSIFY
from ..runtime.refusal import queue_is_full

OVERFLOWING, CALM = b"1", b"0"
_ORDERS = 0
_ACCEPTED_AT_ONCE = 32
_LONGEST_HEAD = 16_384
_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*(\d{1,18})[ \t]*\r\n")
_PROBE = re.compile(rb"get /v2/(health/(live|ready)|models/%s/ready) " % CLASSIFY.encode())
# After any of these, the caller expects the connection to end, or its body has no known end.
_LAST_REQUEST = (b"\nexpect:", b"\ntransfer-encoding:", b"\nconnection: close", b"http/1.0\r")
_UNTIL_CLOSED = sys.maxsize
# Waking for each request costs more than refusing it.
_NAP = 0.001
_NOWHERE = bytearray(1 << 20)


def _reply(status: HTTPStatus, error: str = "") -> bytes:
    body = json.dumps({"error": error}) if error else ""
    fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
    return f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n\r\n{body}".encode()


_WELL, _UNKNOWN = _reply(HTTPStatus.OK), _reply(HTTPStatus.NOT_FOUND, "Not Found")
_REFUSED = _reply(HTTPStatus.SERVICE_UNAVAILABLE, str(queue_is_full()))


def _reply_to(head: bytes) -> bytes:
    """A busy server is a healthy one, and clients tell Triton by the routes that it lacks."""
    if not head.startswith(b"get "):
        return _REFUSED
    return _WELL if _PROBE.match(head) else _REFUSED if head.startswith(b"get /v2") else _UNKNOWN


@dataclass(slots=True)
class _Caller:
    connection: socket.socket
    received: bytes = b""
    # The bytes of the body that are still to come, and the reply that follows them.
    unread: int = 0
    reply: bytes = b""
    # Whether its next reply is its last.
    dismissed: bool = False

    def read(self) -> bool:
        """Take what has come. False once the connection is of no more use."""
        count = 0
        if not self.unread:
            count = len(data := self.connection.recv(1024))
            self.received += data
            self._go_on()
        with suppress(BlockingIOError):
            if self.unread:
                most = min(self.unread, len(_NOWHERE))
                count = self.connection.recv_into(_NOWHERE, most, socket.MSG_TRUNC)
                self.unread -= count
        self._go_on()
        return count > 0 and len(self.received) <= _LONGEST_HEAD

    def _go_on(self) -> None:
        while not self.unread and (self.reply or self._begin_a_request()):
            if not self.unread:
                self._answer()

    def _begin_a_request(self) -> bool:
        head, whole, rest = self.received.partition(b"\r\n\r\n")
        if not whole:
            return False
        head = head.lower() + b"\r\n"
        self.reply, length = _reply_to(head), 0
        if any(sign in head for sign in _LAST_REQUEST):
            self.dismissed = True
        elif found := _LENGTH.search(head):
            length = int(found[1])
        self.received, self.unread = rest[length:], max(0, length - len(rest))
        return True

    def _answer(self) -> None:
        reply, self.reply = self.reply, b""
        if self.dismissed:
            self.connection.sendall(reply.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            # Closing with its data unread would reset the connection, and could lose that reply.
            self.connection.shutdown(socket.SHUT_WR)
            self.received, self.unread = b"", _UNTIL_CLOSED
        else:
            self.connection.sendall(reply)


class _Refuser:
    def __init__(self, listener: socket.socket) -> None:
        self._listener, self._overflowing = listener, False
        self._callers: dict[int, _Caller] = {}
        self._events = select.epoll()
        for source in (_ORDERS, listener):
            self._events.register(source, select.EPOLLIN)

    def run(self) -> None:
        while True:
            time.sleep(_NAP)
            # An order is given before the connections that it is about, and sorts first.
            for ready, _ in sorted(self._events.poll()):
                if caller := self._callers.get(ready):
                    self._serve(ready, caller)
                elif ready == self._listener.fileno():
                    self._accept_some()
                elif ready == _ORDERS:
                    if not (orders := os.read(_ORDERS, 4096)):
                        return
                    self._overflowing = orders.endswith(OVERFLOWING)
                    if not self._overflowing:
                        self._dismiss_all()

    def _accept_some(self) -> None:
        """Not all, so that the other refusers get their share."""
        try:
            for _ in range(_ACCEPTED_AT_ONCE):
                connection, _ = self._listener.accept()
                if not self._overflowing:  # Triton has died, and left this socket the only one.
                    connection.close()
                    return
                connection.setblocking(False)
                self._events.register(connection, select.EPOLLIN)
                self._callers[connection.fileno()] = _Caller(connection)
        except OSError as error:
            if error.errno == errno.EMFILE:
                self._dismiss_all()

    def _serve(self, number: int, caller: _Caller) -> None:
        with suppress(OSError):
            if caller.read():
                return
        self._callers.pop(number).connection.close()

    def _dismiss_all(self) -> None:
        """They will connect again, and reach Triton."""
        for number, caller in list(self._callers.items()):
            caller.dismissed = True
            if not caller.unread and not caller.received:
                self._serve(number, caller)


if __name__ == "__main__":
    _Refuser(socket.socket(fileno=int(sys.argv[1]))).run()
