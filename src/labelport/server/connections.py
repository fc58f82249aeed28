"""Count Triton's connections, cheaply enough to do it a hundred times a second."""

import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

# From sock_diag(7): a request for the TCP sockets that listen on a port, and a reply about one.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _LISTENING = 4, 20, 0x301, 1 << 10
_REQUEST = struct.Struct("=IHH8x" + "BBxxI2s46x")
_REPLY = struct.Struct("=IH10x" + "56xI")


class Connections:
    def __init__(self, pid: int, port: int) -> None:
        self._files = Path(f"/proc/{pid}/fd")
        self._own_files = self._open_files()
        self._accepted = self._waiting = 0
        asked = (socket.AF_INET, socket.IPPROTO_TCP, _LISTENING, port.to_bytes(2))
        self._request = _REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP, *asked)

    def count(self) -> int:
        """Those opened since this was made, whether or not Triton has accepted them yet."""
        before, self._accepted = self._accepted, self._open_files() - self._own_files
        if self._waiting or self._accepted != before:
            self._waiting = self._unaccepted()
        return self._accepted + self._waiting

    def _open_files(self) -> int:
        try:
            # From Linux 6.2, this folder's size is the count.
            return self._files.stat().st_size or len(os.listdir(self._files))  # noqa: PTH208
        except OSError:
            return 0

    def _unaccepted(self) -> int:
        total = 0
        with (
            suppress(OSError),
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel,
        ):
            kernel.send(self._request)
            replies = kernel.recv(4096)
            while len(replies) >= _REPLY.size:
                length, kind, waiting = _REPLY.unpack_from(replies)
                total += waiting if kind == _BY_FAMILY else 0
                replies = replies[length:]
        return total
