"""Choose which of the sockets that share a port gets its new connections."""

import ctypes
import select
import socket
import struct
from contextlib import ExitStack

from labelport_client import contract

_ATTACH_REUSEPORT_CBPF = 51
_RETURN_CONSTANT = 0x06
# A kernel that ignores the choice passes this many trials once in a billion.
_TRIALS = 30


def join(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), reuse_port=True, backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def steer(member: socket.socket, to: int) -> None:
    """The sockets are numbered from 0, in the order in which they began to listen."""
    program = ctypes.create_string_buffer(struct.pack("HBBI", _RETURN_CONSTANT, 0, 0, to))
    described = struct.pack("HP", 1, ctypes.addressof(program))
    member.setsockopt(socket.SOL_SOCKET, _ATTACH_REUSEPORT_CBPF, described)


def works() -> bool:
    """Linux can do this. A sandbox with a kernel of its own may refuse, or only pretend to."""
    try:
        with ExitStack() as stack:
            first = stack.enter_context(join(contract.HOST, 0))
            pair = [first, stack.enter_context(join(*first.getsockname()))]
            for trial in range(_TRIALS):
                chosen = pair[trial % 2]
                steer(first, to=trial % 2)
                stack.enter_context(socket.create_connection(first.getsockname(), timeout=1))
                arrivals = select.poll()
                for each in pair:
                    arrivals.register(each, select.POLLIN)
                arrivals.poll(1000)
                chosen.accept()[0].close()
    except OSError:
        return False
    return True
