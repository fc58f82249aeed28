"""Keep Triton's HTTP front end from dropping replies.

A finished request is handed to its connection's thread over a non-blocking socket pair, and
Triton does not check that write. The pair holds some 280 messages. Past them, in a burst, the
reply is lost and its caller waits for ever. No flag reaches these sockets, but a parent process
may borrow them and make the writer wait for room.
"""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack

import psutil

_PIDFD_GETFD = 438
# An HTTP thread sometimes writes to itself, and must not wait for ever.
_LONGEST_WAIT = struct.pack("ll", 1, 0)
_BUFFER_BYTES = 8 << 20


def make_lossless(pid: int) -> bool:
    """False where the system forbids it, as Docker does without the SYS_PTRACE capability."""
    try:
        with ExitStack() as stack:
            process = os.pidfd_open(pid)
            stack.callback(os.close, process)
            descriptors = {each.fd for each in psutil.Process(pid).net_connections("unix")}
            borrowed = {fd: stack.enter_context(_borrow(process, fd)) for fd in sorted(descriptors)}
            writers = list(_writers({fd: end for fd, end in borrowed.items() if _is_paired(end)}))
            for writer in writers:
                writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
                writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _LONGEST_WAIT)
                os.set_blocking(writer.fileno(), True)
            return bool(writers)
    except (OSError, psutil.Error, AttributeError):
        return False


def _borrow(process: int, fd: int) -> socket.socket:
    borrowed = ctypes.CDLL(None).syscall(_PIDFD_GETFD, process, fd, 0)
    if borrowed < 0:
        raise PermissionError
    return socket.socket(fileno=borrowed)


def _is_paired(end: socket.socket) -> bool:
    """Other sockets have a name at one end, as the CUDA driver's do."""
    try:
        return end.type == socket.SOCK_STREAM and not end.getsockname() and not end.getpeername()
    except OSError:
        return False


def _writers(ends: dict[int, socket.socket]) -> Iterator[socket.socket]:
    """Each pair is two neighbouring descriptors: the reader, then the writer."""
    for fd in sorted(ends):
        if fd in ends and fd + 1 in ends:
            yield ends.pop(fd + 1)
