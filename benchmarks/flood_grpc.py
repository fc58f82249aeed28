"""A flood over gRPC: the least of HTTP/2 (RFC 9113) that Triton's server needs.

grpcio copies each request several times, and cannot offer three times a GPU's peak from its cores.
"""

import os
import select
import socket
import struct
from collections import deque
from contextlib import suppress

from .connections import GRPC_CHANNELS, GRPC_METHOD
from .flood_wire import CLOSED, Call, End, connect

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACKNOWLEDGED = 1
_END_HEADERS = 4
_TABLE_SIZE, _STREAM_WINDOW, _FRAME_SIZE = 1, 4, 5
_FIRST_WINDOW, _FIRST_FRAME_SIZE, _WIDE = 65_535, 16_384, 1 << 30
# A frame's length and type share the first number. Then come its flags and its stream.
_HEAD, _SETTING = struct.Struct(">IBI"), struct.Struct(">HI")
_FIELDS = {
    ":method": "POST",
    ":scheme": "http",
    ":path": GRPC_METHOD,
    ":authority": "localhost",
    "content-type": "application/grpc",
    "te": "trailers",
}
# In HPACK, the first request spells its fields out, and later ones name them by their numbers.
_SPELLED = b"".join(
    b"\x40%c%s%c%s" % (len(name), name.encode(), len(value), value.encode())
    for name, value in _FIELDS.items()
)
_NUMBERED = bytes(0x80 | 61 + age for age in range(len(_FIELDS), 0, -1))


def framed(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4) + message


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


class GrpcWire:
    def __init__(self, port: int, file: int, events: select.epoll, end: End) -> None:
        self._port, self._file, self._events, self._end = port, file, events, end
        self._channels: list[_Channel] = []
        self._turn = 0

    def begin(self, call: Call) -> None:
        if len(self._channels) < GRPC_CHANNELS:
            connection = connect(self._port, self._events)
            self._channels.append(_Channel(connection, self._file, self._events, self._end))
        self._turn += 1
        self._channels[self._turn % len(self._channels)].begin(call)

    def serve(self, number: int) -> None:
        channel = next(each for each in self._channels if each.connection.fileno() == number)
        if not channel.serve():
            self._channels.remove(channel)

    def close(self) -> None:
        for channel in self._channels:
            channel.connection.close()


class _Channel:
    def __init__(self, connection: socket.socket, file: int, events: select.epoll, end: End):
        self.connection, self._file, self._events, self._end = connection, file, events, end
        self._calls: dict[int, Call] = {}
        # The streams that have yet to open, that may send more, and that wait for their window.
        self._new: deque[int] = deque()
        self._ready: deque[int] = deque()
        self._stalled: set[int] = set()
        self._credits: dict[int, int] = {}
        self._window = self._stream_window = _FIRST_WINDOW
        self._frame_size, self._last_stream = _FIRST_FRAME_SIZE, -1
        # With no table to refer to, the server has to spell out every error.
        settings = _SETTING.pack(_TABLE_SIZE, 0) + _SETTING.pack(_STREAM_WINDOW, _WIDE)
        # What is being written: these bytes, and then this span of the file.
        self._bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0, settings)
        self._at = self._until = 0
        self._control = _frame(_WINDOW_UPDATE, 0, 0, _WIDE.to_bytes(4))
        self._received, self._taken, self._blocked = b"", 0, False

    def begin(self, call: Call) -> None:
        self._last_stream += 2
        self._calls[self._last_stream] = call
        self._new.append(self._last_stream)
        if not self._blocked:
            self._write()

    def serve(self) -> bool:
        """False once the connection has closed."""
        with suppress(ConnectionError):
            with suppress(BlockingIOError):
                if not (data := self.connection.recv(1 << 16)):
                    raise ConnectionResetError
                self._read(self._received + data)
            self._write()
            return True
        self.connection.close()
        for call in self._calls.values():
            self._end(call, *CLOSED)
        return False

    def _write(self) -> None:
        blocked = False
        try:
            while self._bytes or self._at < self._until or self._next_frames():
                more = self._until - self._at
                if self._bytes:
                    sent = self.connection.send(self._bytes, socket.MSG_MORE if more else 0)
                    self._bytes = self._bytes[sent:]
                else:
                    self._at += os.sendfile(self.connection.fileno(), self._file, self._at, more)
        except (BlockingIOError, ConnectionError):
            blocked = True
        if blocked != self._blocked:
            self._events.modify(self.connection, select.EPOLLIN | blocked * select.EPOLLOUT)
            self._blocked = blocked

    def _next_frames(self) -> bool:
        self._bytes, self._control = self._control, b""
        while self._window > 0 and (self._ready or self._new) and self._at == self._until:
            if not self._ready:
                self._ready.append(stream := self._new.popleft())
                fields = _SPELLED if stream == 1 else _NUMBERED
                self._bytes += _frame(_HEADERS, _END_HEADERS, stream, fields)
            stream = self._ready.popleft()
            if call := self._calls.get(stream):
                self._next_data(stream, call)
        return bool(self._bytes)

    def _next_data(self, stream: int, call: Call) -> None:
        window = self._stream_window + self._credits.get(stream, 0) - call.sent
        if (length := min(call.unsent, window, self._window, self._frame_size)) <= 0:
            self._stalled.add(stream)
            return
        self._at = call.stored.start + call.sent
        self._until, self._window = self._at + length, self._window - length
        call.sent += length
        self._bytes += _HEAD.pack(length << 8 | _DATA, 0 if call.unsent else _END_STREAM, stream)
        if call.unsent:
            self._ready.appendleft(stream)

    def _read(self, data: bytes) -> None:
        at = 0
        while (start := at + _HEAD.size) <= len(data):
            length_and_kind, flags, stream = _HEAD.unpack_from(data, at)
            if (end := start + (length_and_kind >> 8)) > len(data):
                break
            about = self._about_a_call if stream else self._about_the_connection
            about(length_and_kind & 0xFF, flags, stream, data[start:end])
            at = end
        self._received, self._taken = data[at:], self._taken + at
        if self._taken > _WIDE // 2:
            self._control += _frame(_WINDOW_UPDATE, 0, 0, self._taken.to_bytes(4))
            self._taken = 0

    def _about_a_call(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if not (call := self._calls.get(stream)):
            return
        if kind == _DATA:
            call.received += payload
        elif kind == _WINDOW_UPDATE:
            self._credits[stream] = self._credits.get(stream, 0) + int.from_bytes(payload)
            if stream in self._stalled:
                self._stalled.remove(stream)
                self._ready.append(stream)
        elif kind == _RESET or (kind == _HEADERS and flags & _END_STREAM):
            del self._calls[stream]
            self._credits.pop(stream, None)
            self._stalled.discard(stream)
            # A call that fails has no message, and its error is in the trailers.
            self._end(call, bool(call.received), call.received or _error_in(payload))

    def _about_the_connection(self, kind: int, flags: int, _: int, payload: bytes) -> None:
        if kind == _WINDOW_UPDATE:
            self._window += int.from_bytes(payload)
        elif kind == _PING and not flags & _ACKNOWLEDGED:
            self._control += _frame(_PING, _ACKNOWLEDGED, 0, payload)
        elif kind == _SETTINGS and not flags & _ACKNOWLEDGED:
            settings = dict(_SETTING.iter_unpack(payload))
            self._stream_window = settings.get(_STREAM_WINDOW, self._stream_window)
            self._frame_size = settings.get(_FRAME_SIZE, self._frame_size)
            self._control += _frame(_SETTINGS, _ACKNOWLEDGED, 0)
            self._ready.extend(sorted(self._stalled))
            self._stalled.clear()


def _error_in(trailers: bytes) -> bytes:
    """The value of `grpc-message`, which follows its length: one byte, or from 127 on several."""
    value = trailers.partition(b"grpc-message")[2]
    return value[1:] if value[:1] != b"\x7f" else value[1:].lstrip(bytes(range(128, 256)))[1:]
