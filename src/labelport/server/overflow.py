"""Keep a flood from choking Triton's HTTP front end.

Triton reads each request whole before it can refuse it, 4 kB at a time from every connection in
turn. Once it falls behind, callers open more connections, which slows it further, until it
finishes hardly any. So while it is under pressure, and has connections enough to fill its queue,
new ones go to refusers that share its port. Nothing ever stands between it and its callers.
"""

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..runtime.ledger import Ledger
from . import refuser, steering
from .addresses import Addresses
from .connections import Connections
from .fitted import Deployment
from .pressure import Pressure

_TRITON, _REFUSERS = 0, 1
_POLL, _IDLE_POLL = 0.01, 0.04
# How long Triton has had room when the refusers send their callers back to it.
_CALM_AFTER = 0.1
_SAID_EVERY = 60.0
_SAID = "Overloaded: while that lasts, new HTTP connections to Triton's port are refused."


class Overflow:
    """Make one when Triton listens, and close it when Triton stops."""

    def __init__(
        self,
        pid: int,
        addresses: Addresses,
        deployment: Deployment,
        ledger: Ledger,
        say: Callable[[str], None],
    ) -> None:
        tuning = deployment.tuning
        self._pressure = Pressure(tuning, deployment.spec.limits, fused=deployment.fused)
        self._connections = Connections(pid, addresses.http_port)
        self._ledger, self._say, self._quiet_until = ledger, say, 0.0
        self._listener = steering.join(addresses.host, addresses.http_port)
        steering.steer(self._listener, _TRITON)
        self._refusers = [self._start_a_refuser() for _ in range(tuning.refusers)]
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        for each in self._refusers:
            _end(each)
        self._listener.close()

    def _watch(self) -> None:
        try:
            self._follow_the_load()
        finally:
            steering.steer(self._listener, _TRITON)

    def _follow_the_load(self) -> None:
        was_full, calm_at, pause, before = False, None, 0.0, 0
        while not self._closing.wait(pause):
            used = time.thread_time()
            images, connections = self._ledger.images(), self._connections.count()
            pause = _POLL if images or connections > before else _IDLE_POLL
            # On an older kernel, counting thousands of files takes milliseconds.
            pause, before = max(pause, 20 * (time.thread_time() - used)), connections
            full = self._pressure.is_full(now := time.monotonic(), images, connections)
            if full:
                if calm_at is None or any(each.poll() is not None for each in self._refusers):
                    self._begin(now)
                calm_at = now + _CALM_AFTER
            elif calm_at and now > calm_at:
                self._tell(refuser.CALM)
                calm_at = None
            if full != was_full:
                steering.steer(self._listener, _REFUSERS if full else _TRITON)
                was_full = full

    def _begin(self, now: float) -> None:
        for index, each in enumerate(self._refusers):
            if each.poll() is not None:
                _end(each)
                self._refusers[index] = self._start_a_refuser()
        self._tell(refuser.OVERFLOWING)
        if now > self._quiet_until:
            self._quiet_until = now + _SAID_EVERY
            self._say(_SAID)

    def _tell(self, order: bytes) -> None:
        for each in self._refusers:
            assert each.stdin is not None
            with suppress(BrokenPipeError):
                each.stdin.write(order)

    def _start_a_refuser(self) -> subprocess.Popen[bytes]:
        listener = self._listener.fileno()
        return subprocess.Popen(
            [sys.executable, "-P", "-m", refuser.__name__, str(listener)],
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[listener],
            # Ctrl-C is for the supervisor.
            process_group=0,
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
