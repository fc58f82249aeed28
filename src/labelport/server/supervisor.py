"""Keep one deployment serving until told to stop."""

import http.client
import json
import selectors
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path

from labelport_client import Client

from ..errors import CannotRun
from ..machine import open_files
from ..machine.gpus import find_gpus
from ..repository.sample import photo_like_jpeg
from ..runtime import names
from ..runtime.health import why_it_cannot_classify
from ..runtime.ledger import Ledger
from . import control, steering
from .addresses import Addresses
from .command import triton_command
from .grpc_port import GrpcPort
from .janitor import janitor
from .overflow import Overflow
from .reply_pipes import make_lossless
from .stage import Deployment, Stage
from .triton import Triton
from .updater import Updater
from .watch import Watch

_POLL = 0.2
_START_LIMIT = 900.0
# Requests on their way in, and answers on their way out.
_SETTLE = 0.5
_NO_IMAGE = json.dumps(
    {"inputs": [{"name": names.IMAGE, "datatype": "UINT8", "shape": [1, 1], "data": [0]}]}
).encode()
_LOSSY = (
    "Warning: this system keeps labelport from mending Triton's HTTP reply queue (in Docker, add "
    "the SYS_PTRACE capability). With over 256 HTTP requests in flight, replies can be lost."
)
_RESTART_PAUSES = (0, 1, 2, 4, 8)


class Supervisor:
    def __init__(
        self, addresses: Addresses, say: Callable[[str], None], *, verbose: bool = False
    ) -> None:
        self._addresses, self._say, self._verbose = addresses, say, verbose
        self._signals = 0
        self._can_steer = steering.works()

    def run(
        self,
        deployment: Deployment,
        ready: Callable[[], None],
        stopping: Callable[[], None] = lambda: None,
    ) -> None:
        """Serve until SIGINT or SIGTERM.

        `ready` is called once, when images can be classified. `stopping` is called after the
        signal, while they still can.
        """
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: self.stop())
        open_files.allow_the_most()
        with (
            self._addresses.claim_http_port(),
            janitor(folder := Path(tempfile.mkdtemp(prefix="labelport-"))) as watch,
        ):
            stage = Stage(folder, deployment)
            stage.fill()
            updater = Updater(stage, self._addresses, self._say)
            with control.listening(deployment.repository, updater.converse):
                self._keep_serving(stage, updater, watch, ready, stopping)

    def stop(self) -> None:
        """As a signal does."""
        self._signals += 1

    def is_hurried(self) -> bool:
        """Whether a second signal has come."""
        return self._signals > 1

    def _keep_serving(
        self,
        stage: Stage,
        updater: Updater,
        watch: Callable[[int], None],
        ready: Callable[[], None],
        stopping: Callable[[], None],
    ) -> None:
        spec, tuning = stage.deployment.spec, stage.deployment.tuning
        gpus = len(find_gpus().usable) if spec.on_gpu else 0
        pauses: list[int] = []
        while not self._signals:
            with stage.ledger.open("w+b") as file:
                ledger = Ledger.create(file, tuning.queue_places(spec.limits))
                command = triton_command(
                    stage, self._addresses, gpus, shared_port=self._can_steer, relayed=True
                )
                triton = Triton(command, stage, self._addresses, verbose=self._verbose)
                watch(triton.pid)
                grpc_port = None
                try:
                    fault = self._wait_until_ready(triton)
                    if not fault and not self._signals:
                        # Callers may be waiting for the HTTP port's word that it is ready.
                        grpc_port = GrpcPort(stage, self._addresses)
                        fault = self._try_out(triton, stage.deployment)
                    if not fault and not self._signals:
                        updater.triton = triton
                        with self._overflow(triton, stage.deployment, ledger):
                            ready()
                            ready, pauses = self._say_mended, list(_RESTART_PAUSES)
                            fault = self._watch(triton)
                        if not fault:
                            updater.triton = None
                            self._say("Stopping once the requests in flight are answered.")
                            stopping()
                            self._drain(triton, ledger)
                finally:
                    updater.triton = None
                    if grpc_port:
                        grpc_port.close()
                    triton.end()
                    watch(0)
            if fault and not self._signals:
                if not pauses:
                    advice = "run `labelport doctor`, or pass --verbose for Triton's log"
                    raise CannotRun(f"Triton did not start: {triton.cause() or fault}; {advice}")
                self._say(f"{fault[0].upper()}{fault[1:]}; starting Triton again.")
                self._pause(pauses.pop(0))
                with updater.busy:
                    stage.staged.write_only(stage.version)

    def _overflow(
        self, triton: Triton, deployment: Deployment, ledger: Ledger
    ) -> AbstractContextManager[object]:
        if not self._can_steer:
            return nullcontext()
        return closing(Overflow(triton.pid, self._addresses, deployment, ledger, self._say))

    def _say_mended(self) -> None:
        self._say("Serving again.")

    def _wait_until_ready(self, triton: Triton) -> str | None:
        """The fault that came first, if any. The steps warm themselves up as they load."""
        give_up = time.monotonic() + _START_LIMIT
        while not self._signals:
            if fault := triton.fault():
                return fault
            if time.monotonic() > give_up:
                return f"tritonserver was not ready after {_START_LIMIT:.0f} s"
            if triton.is_ready():
                break
            time.sleep(_POLL / 8)
        return None

    def _try_out(self, triton: Triton, deployment: Deployment) -> str | None:
        triton.note_backends()
        lossless = make_lossless(triton.pid)
        if deployment.spec.on_gpu:
            if not lossless:
                self._say(_LOSSY)
            self._rehearse(deployment)
        return why_it_cannot_classify(self._addresses.http_url, timeout=60)

    def _rehearse(self, deployment: Deployment) -> None:
        """Reach every instance once: its first GPU tensor to or from Triton takes half a second."""
        batch = deployment.tuning.batch
        with Client(self._addresses.http_url) as client:
            list(client.classify_many([photo_like_jpeg()] * 8 * batch, concurrency=2 * batch))

    def _watch(self, triton: Triton) -> str | None:
        """The first fault, or None once a signal has come."""
        watch = Watch(triton)
        while not self._signals:
            if fault := watch.fault():
                return fault
            time.sleep(_POLL)
        return None

    def _drain(self, triton: Triton, ledger: Ledger) -> None:
        """Let the requests in flight finish. A second signal cuts that short."""
        # Once interrupted, Triton turns new HTTP connections away, and waits for the open ones
        # to close before it stops its steps. This one holds it until the steps are idle.
        with closing(triton.connect(self._addresses.http_port)) as hold:
            with suppress(OSError, http.client.HTTPException):
                hold.request("GET", "/v2/health/live")
                hold.getresponse().read()
                triton.interrupt()
            time.sleep(_SETTLE)
            with suppress(OSError, http.client.HTTPException):
                # The ledger does not know what still waits in Triton's own queue. This request
                # is refused as soon as its turn comes, which is after theirs.
                hold.request("POST", f"/v2/models/{names.CLASSIFY}/infer", _NO_IMAGE)
                with selectors.DefaultSelector() as reply:
                    reply.register(hold.sock, selectors.EVENT_READ)
                    self._wait_until(lambda: bool(reply.select(0)), triton)
            time.sleep(_POLL)
            ledger.close_door()
            self._wait_until(ledger.is_idle, triton)
            time.sleep(_SETTLE)

    def _wait_until(self, done: Callable[[], bool], triton: Triton) -> None:
        while not self.is_hurried() and not triton.fault() and not done():
            time.sleep(_POLL / 4)

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not self._signals:
            time.sleep(_POLL)
