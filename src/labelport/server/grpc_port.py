"""Keep a flood from piling up inside Triton's gRPC front end.

That reads every call into memory as it comes, but its two threads can answer or refuse only about
as many as one GPU classifies. The rest wait in front of any queue, without bound. A channel keeps
its connection, so turning new ones away would not help. So Triton listens on a private socket, and
relays at the public port refuse the calls that its queue has no place for.
"""

import itertools
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from . import relay
from .addresses import Addresses
from .stage import Stage

_CELL_BYTES = 8
_PAUSE_WITH_NO_FILES = 0.1


class GrpcPort:
    """Make one when Triton listens, and close it when Triton has answered its last call."""

    def __init__(self, stage: Stage, addresses: Addresses) -> None:
        tuning, limits = stage.deployment.tuning, stage.deployment.spec.limits
        # Triton names its socket by joining its address and its port.
        self._triton = f"{stage.socket_name}:{addresses.grpc_port}"
        self._limit = tuning.queue_places(limits)
        self._listener = addresses.listen_for_grpc()
        self._file = os.memfd_create("labelport-calls")
        os.ftruncate(self._file, _CELL_BYTES * tuning.relays)
        self._cells = relay.cells_in(self._file)
        self._relays = [self._start(index) for index in range(tuning.relays)]
        self._is_closing = False
        self._thread = threading.Thread(target=self._deal_out, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing = True
        self._listener.shutdown(socket.SHUT_RDWR)
        for process, _ in self._relays:
            process.kill()
        self._thread.join()
        for each in self._relays:
            _end(*each)
        self._listener.close()
        os.close(self._file)

    def _deal_out(self) -> None:
        """In turn, since a few channels can bring all of the load."""
        turns = itertools.cycle(range(len(self._relays)))
        while not self._is_closing:
            try:
                connection, _ = self._listener.accept()
                with connection:
                    self._replace_the_dead()
                    with suppress(ConnectionError):
                        socket.send_fds(self._relays[next(turns)][1], [b"!"], [connection.fileno()])
            except OSError:
                time.sleep(0 if self._is_closing else _PAUSE_WITH_NO_FILES)

    def _replace_the_dead(self) -> None:
        """A dead relay's callers connect again, so this is soon enough."""
        for index, (process, line) in enumerate(self._relays):
            if process.poll() is not None:
                _end(process, line)
                self._relays[index] = self._start(index)

    def _start(self, index: int) -> tuple[subprocess.Popen[bytes], socket.socket]:
        self._cells[index] = 0
        ours, its = socket.socketpair(type=socket.SOCK_SEQPACKET)
        arguments = map(str, (self._triton, self._file, index, self._limit))
        with its:
            command = [sys.executable, "-P", "-m", relay.__name__, *arguments]
            # Ctrl-C is for the supervisor.
            process = subprocess.Popen(
                command, stdin=its.fileno(), pass_fds=[self._file], process_group=0
            )
        return process, ours


def _end(process: subprocess.Popen[bytes], line: socket.socket) -> None:
    with process, line:
        process.kill()
