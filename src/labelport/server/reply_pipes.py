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

import psutil

_PIDFD_GETFD = 438
# An HTTP thread sometimes writes to itself, and must not wait for ever.
_LONGEST_WAIT = struct.pack("ll", 1, 0)
_BUFFER_BYTES = 8 << 20


def make_lossless(pid: int) -> bool:
    """False where the system forbids it, as Docker does without the SYS_PTRACE capability."""
    try:
        pairs = sorted(each.fd for each in psutil.Process(pid).net_connections("unix"))
        process = os.pidfd_open(pid)
    except (OSError, psutil.Error, AttributeError):
        return False
    try:
        # Each pair is two neighbouring descriptors: the reader, then the writer.
        writers = [
            fd for before, fd in zip(pairs[::2], pairs[1::2], strict=False) if fd == before + 1
        ]
        return bool(writers) and all(_wait_for_room(process, fd) for fd in writers)
    finally:
        os.close(process)


def _wait_for_room(process: int, fd: int) -> bool:
    borrowed = ctypes.CDLL(None).syscall(_PIDFD_GETFD, process, fd, 0)
    if borrowed < 0:
        return False
    with socket.socket(fileno=borrowed) as writer:
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _LONGEST_WAIT)
        os.set_blocking(borrowed, True)
    return True
