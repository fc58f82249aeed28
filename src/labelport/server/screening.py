"""Decide, frame by frame, what of one gRPC connection goes on to Triton.

Everything does, except the inference calls past the limit, which are refused from their headers.
Callers are told to use no header table, so a call that is left out changes nothing for the next.
"""

from collections.abc import MutableSequence
from dataclasses import dataclass

from ..runtime.refusal import queue_is_full
from . import http2
from .http2 import END_HEADERS, END_STREAM, HEAD, HEADERS, STREAM_BITS, frame

INFER = "/inference.GRPCInferenceService/ModelInfer"
_PLAIN = INFER.encode()
# The same in HPACK's Huffman code, as Go's and Node's clients send it.
_HUFFMAN = bytes.fromhex("60d54a5b0b510abe2dbaef64aa52d85a885dc5b3b98856341e42d192a94b67")
_REFUSAL = http2.spelled(
    {
        ":status": "200",
        "content-type": "application/grpc",
        "grpc-status": "14",
        "grpc-message": str(queue_is_full()),
    }
)
_NO_ERROR = bytes(4)
_LONGEST_HEADERS = 16_384


@dataclass(frozen=True, slots=True)
class Places:
    """Each relay counts, in a cell of its own, the calls that it has let in and are unanswered."""

    cells: MutableSequence[int]
    own: int
    limit: int


class Screening:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._open: set[int] = set()
        self._counted: set[int] = set()
        # The calls that are not whole yet: since the last `set_aside_slow_uploads`, and before.
        self._new_uploads: set[int] = set()
        self._old_uploads: set[int] = set()
        self._set_aside: set[int] = set()
        self._greeted = self._has_no_table = self._within_headers = False
        self._held = b""
        self._from_triton, self._own_frames = bytearray(), bytearray()
        # How many of the caller's next bytes will go on, or be left out and so may be skipped.
        self.wanted, self.unwanted = len(http2.PREFACE), 0
        # How many calls in a row have been refused.
        self.refused = 0

    def from_caller(self, data: memoryview) -> list[memoryview]:
        """The parts that go to Triton. `for_caller` may then have something."""
        if self._held:
            data, self._held = memoryview(self._held + data), b""
        parts, start = [], self.unwanted
        at = start + self.wanted
        while (payload := at + HEAD.size) <= len(data):
            length_and_kind, flags, stream = HEAD.unpack_from(data, at)
            length, kind = divmod(length_and_kind, 256)
            end, stream = payload + length, stream & STREAM_BITS
            if kind != HEADERS:
                passes = self._lets_through(kind, flags, stream, length)
            elif length > _LONGEST_HEADERS:
                passes = self._lets_in(flags, stream, b"")
            elif end <= len(data):
                passes = self._lets_in(flags, stream, bytes(data[payload:end]))
            else:
                break
            if not passes:
                parts.append(data[start:at])
                start = end
            at = end
        self._held = bytes(data[at:])
        self.unwanted = max(0, start - len(data))
        self.wanted = max(0, at - len(data)) - self.unwanted
        return [part for part in (*parts, data[start:at]) if part]

    def for_caller(self, from_triton: bytes | memoryview = b"") -> bytearray:
        """Triton's whole frames, and then ours."""
        data, at = self._from_triton, 0
        data += from_triton
        while (payload := at + HEAD.size) <= len(data):
            length_and_kind, flags, stream = HEAD.unpack_from(data, at)
            if (end := payload + (length_and_kind >> 8)) > len(data):
                break
            kind = length_and_kind & 0xFF
            if kind == http2.SETTINGS and not self._greeted:
                settings = bytes(data[payload:end]) + http2.SETTING.pack(http2.TABLE_SIZE, 0)
                data[at:end], self._greeted = frame(kind, flags, stream, settings), True
                end += http2.SETTING.size
            elif kind in (HEADERS, http2.CONTINUATION):
                self._within_headers = not flags & END_HEADERS
                self._release(stream)
            if kind == http2.RESET or (kind == HEADERS and flags & END_STREAM):
                self._forget(stream)
            at = end
        whole = data[:at]
        del data[:at]
        if self._own_frames and not self._within_headers:
            whole += self._own_frames
            self._own_frames.clear()
        return whole

    def set_aside_slow_uploads(self) -> None:
        """They count against this connection alone, or one stalled caller would stop all."""
        for stream in list(self._old_uploads):
            self._release(stream)
            self._set_aside.add(stream)
        self._old_uploads, self._new_uploads = self._new_uploads, set()

    def close(self) -> None:
        for stream in list(self._counted):
            self._release(stream)

    def _lets_in(self, flags: int, stream: int, headers: bytes) -> bool:
        if flags == END_HEADERS and (_PLAIN in headers or _HUFFMAN in headers):
            places = self._places
            if self._has_no_table and sum(places.cells) + len(self._set_aside) >= places.limit:
                self.refused += 1
                self._own_frames += frame(HEADERS, END_HEADERS | END_STREAM, stream, _REFUSAL)
                self._own_frames += frame(http2.RESET, 0, stream, _NO_ERROR)
                return False
            self.refused = 0
            self._count(stream)
            self._new_uploads.add(stream)
        self._open.add(stream)
        return True

    def _lets_through(self, kind: int, flags: int, stream: int, length: int) -> bool:
        if not stream or kind == http2.CONTINUATION:
            if kind == http2.SETTINGS and flags & http2.ACKNOWLEDGED:
                self._has_no_table = True
            return True
        if stream not in self._open:
            # These bytes came out of the connection's window, and Triton will not give them back.
            if kind == http2.DATA and length:
                self._own_frames += frame(http2.WINDOW_UPDATE, 0, 0, length.to_bytes(4))
            return False
        if kind == http2.RESET:
            self._forget(stream)
        elif kind == http2.DATA and flags & END_STREAM:
            if stream in self._set_aside:
                self._count(stream)
            self._end_upload(stream)
        return True

    def _count(self, stream: int) -> None:
        if stream not in self._counted:
            self._counted.add(stream)
            self._places.cells[self._places.own] += 1

    def _end_upload(self, stream: int) -> None:
        for uploads in (self._new_uploads, self._old_uploads, self._set_aside):
            uploads.discard(stream)

    def _release(self, stream: int) -> None:
        """An answer's headers are enough: its message waits for a caller that may be frozen."""
        self._end_upload(stream)
        if stream in self._counted:
            self._counted.remove(stream)
            self._places.cells[self._places.own] -= 1

    def _forget(self, stream: int) -> None:
        self._release(stream)
        self._open.discard(stream)
