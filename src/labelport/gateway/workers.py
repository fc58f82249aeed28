"""Start a gateway's worker processes, replace any that dies, and stop them with no request lost."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self

from ..errors import CannotRun
from ..machine import children, open_files
from .board import Board
from .listening import url_of
from .settings import GatewaySettings

_POLL = 0.05
_TUNING = {"OPENBLAS_NUM_THREADS": "1", **children.keep_freed_memory(block_mib=4)}


class Workers:
    def __init__(self, listener: socket.socket, settings: GatewaySettings) -> None:
        self._listener, self._settings = listener, settings
        self.url = url_of(listener, settings)
        self._stopping = threading.Event()
        self._never_started = False

    def __enter__(self) -> Self:
        open_files.allow_the_most()
        self._folder = Path(tempfile.mkdtemp(prefix="labelport-gateway-"))
        self._board = Board(self._folder, self._settings.workers)
        self._processes = [self._start(worker) for worker in range(self._settings.workers)]
        self._keeper = threading.Thread(target=self._replace_the_dead, daemon=True)
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(hurry=lambda: True)

    def wait_until_up(self) -> None:
        while not all(self._board.up):
            if self._never_started:
                raise CannotRun("the gateway did not start; its error is above")
            time.sleep(_POLL)

    def stop(self, hurry: Callable[[], bool]) -> None:
        """Go on serving while load balancers notice, then finish what is in flight."""
        self._board.start_draining()
        until = time.monotonic() + self._settings.drain_seconds
        while time.monotonic() < until and not hurry():
            time.sleep(_POLL)
        self._stopping.set()
        self._keeper.join()
        self._listener.close()
        for process in self._processes:
            _dismiss(process)
        while any(process.poll() is None for process in self._processes) and not hurry():
            time.sleep(_POLL)
        for process in self._processes:
            process.kill()
            process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, worker: int) -> "subprocess.Popen[bytes]":
        self._board.clear(worker)
        inherited = {
            name: value for name, value in os.environ.items() if name != "LABELPORT_API_KEY"
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker"],
            env=inherited | _TUNING,
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[self._listener.fileno()],
            # Ctrl-C must reach the parent alone, which lets the requests finish first.
            start_new_session=True,
        )
        orders = {
            "settings": asdict(self._settings),
            "folder": str(self._folder),
            "worker": worker,
            "socket": self._listener.fileno(),
        }
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(orders).encode() + b"\n")
        return process

    def _replace_the_dead(self) -> None:
        while not self._stopping.wait(0.5):
            for worker, process in enumerate(self._processes):
                if process.poll() is not None:
                    self._never_started |= not self._board.up[worker]
                    _dismiss(process)
                    self._processes[worker] = self._start(worker)


def _dismiss(process: "subprocess.Popen[bytes]") -> None:
    if process.stdin:
        process.stdin.close()
