"""What a flood's HTTP and gRPC have in common."""

import select
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .payloads import Request


class Stored(NamedTuple):
    """Where a request lies in the file that is sent from."""

    request: Request
    start: int
    end: int


@dataclass(slots=True)
class Call:
    stored: Stored
    due: float
    sent: int = 0
    received: bytes = b""

    @property
    def unsent(self) -> int:
        return self.stored.end - self.stored.start - self.sent


# Takes a call, whether it succeeded, and the reply or the error's text.
End = Callable[[Call, bool, bytes], None]


class Wire(Protocol):
    def begin(self, call: Call) -> None: ...

    def serve(self, number: int) -> None:
        """Write and read what this socket has become ready for."""

    def close(self) -> None: ...


def connect(port: int, events: select.epoll) -> socket.socket:
    connection = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # BBR, where that is the default, paces each connection with timers, even on loopback.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    connection.connect_ex(("127.0.0.1", port))
    events.register(connection, select.EPOLLIN)
    return connection
