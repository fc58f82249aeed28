"""Run a real `labelport serve` on free loopback ports. The tests use this too."""

import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar
from unittest import mock

import psutil

T = TypeVar("T")

LABELPORT = [sys.executable, "-m", "labelport"]


def free_ports(count: int) -> list[int]:
    """From below the range that outgoing connections use, which could take one meanwhile."""
    ports: set[int] = set()
    while len(ports) < count:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", random.randrange(20000, 32000))) as held,
        ):
            ports.add(held.getsockname()[1])
    return list(ports)


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    give_up = time.monotonic() + timeout
    while not (found := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return found


def model_of(process: psutil.Process) -> str | None:
    """The model that the process runs, if it is one of Triton's backends."""
    found = re.search(r"/models/(\w+)/\d+/model\.", " ".join(process.cmdline()))
    return found[1] if found else None


def variant(module: str) -> list[str]:
    """The command of a module here that calls `serve_with`."""
    return ["env", f"PYTHONPATH={Path(__file__).parents[2]}", sys.executable, "-m", module]


def serve_with(workdir: type) -> None:
    """Be the `labelport` command, with a subclass of `Workdir` that changes what is served."""
    from labelport.cli.main import main

    with mock.patch("labelport.server.supervisor.Workdir", workdir):
        main()


def on_cores(count: int) -> list[str]:
    """The `labelport` command, kept to so many cores. Its numbers of processes follow from them."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    return ["taskset", "-c", ",".join(map(str, cores)), *LABELPORT]


class Running:
    """`with Running(command) as it:` waits until it prints "Ready:", and stops it afterwards."""

    def __init__(self, command: Sequence[str], env: dict[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._started = time.monotonic()
        self.seconds_to_ready = 0.0
        self.process = subprocess.Popen(
            command, stdout=self._log, stderr=subprocess.STDOUT, env=os.environ | (env or {})
        )

    def __enter__(self) -> Self:
        try:
            wait_for(lambda: "Ready:" in self.log or self.process.poll() is not None, "Ready", 300)
            if "Ready:" not in self.log:
                raise RuntimeError(f"it ended:\n{self.log}")
        except BaseException:
            self.__exit__()
            raise
        self.seconds_to_ready = time.monotonic() - self._started
        return self

    def __exit__(
        self, _kind: object = None, error: BaseException | None = None, *_: object
    ) -> None:
        if error:
            error.add_note(f"The end of the server's log:\n{self.log[-2000:]}")
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(40)
        self.process.kill()
        self.process.wait()

    @property
    def log(self) -> str:
        return os.pread(file := self._log.fileno(), os.fstat(file).st_size, 0).decode(
            errors="replace"
        )

    def family(self) -> list[psutil.Process]:
        """The parent and every process below it."""
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]


class Gateway(Running):
    """`labelport gateway`, with one worker unless the flags say otherwise."""

    def __init__(self, triton_url: str, *flags: str, env: dict[str, str] | None = None) -> None:
        self.port, self.gateway_grpc_port = free_ports(2)
        self.gateway_grpc_url = f"grpc://127.0.0.1:{self.gateway_grpc_port}"
        self.url = f"http://127.0.0.1:{self.port}"
        fixed = [f"--triton-url={triton_url}", f"--port={self.port}", "--workers=1"]
        fixed.append(f"--gateway-grpc-port={self.gateway_grpc_port}")
        super().__init__([*LABELPORT, "gateway", *fixed, *flags], env)


class Server(Running):
    """`labelport serve`, with its network ports only if `gateway` asks for them."""

    def __init__(
        self,
        repository: Path,
        *flags: str,
        env: dict[str, str] | None = None,
        command: Sequence[str] = LABELPORT,
        gateway: bool = False,
    ) -> None:
        self.http_port, self.grpc_port, self.metrics_port, self.port, self.gateway_grpc_port = (
            free_ports(5)
        )
        self.gateway_grpc_url = f"grpc://127.0.0.1:{self.gateway_grpc_port}"
        network = [f"--port={self.port}", f"--gateway-grpc-port={self.gateway_grpc_port}"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http_url = f"http://127.0.0.1:{self.http_port}"
        self.grpc_url = f"grpc://127.0.0.1:{self.grpc_port}"
        super().__init__(
            [
                *command,
                "serve",
                f"--repository={repository}",
                f"--http-port={self.http_port}",
                f"--grpc-port={self.grpc_port}",
                f"--metrics-port={self.metrics_port}",
                *(network if gateway else ["--no-gateway"]),
                *flags,
            ],
            env,
        )

    def triton(self) -> psutil.Process:
        return self._children("tritonserver")[0]

    def triton_with(self, label: str) -> psutil.Process:
        """Among several, the one whose model has this class."""
        for triton in self._children("tritonserver"):
            labels = Path(triton.cmdline()[1].partition("=")[2], "classify/labels.txt")
            if label in labels.read_text().splitlines():
                return triton
        raise LookupError(label)

    def workers(self) -> list[psutil.Process]:
        return self._children("workers.main")

    def dispatcher(self) -> psutil.Process:
        return self._children("dispatcher.main")[0]

    def converters(self) -> list[psutil.Process]:
        return self.dispatcher().children()

    def _children(self, word: str) -> list[psutil.Process]:
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                found += [child] if word in " ".join(child.cmdline()) else []
        return found

    def backends(self, model: str) -> list[psutil.Process]:
        """A process for each instance of the model, whatever its version."""
        return [each for each in self.triton().children() if model_of(each) == model]

    def backend(self, model: str) -> psutil.Process:
        return self.backends(model)[0]

    def shared_memory(self) -> list[Path]:
        flag = next(each for each in self.triton().cmdline() if "shm-region-prefix" in each)
        return list(Path("/dev/shm").glob(f"{flag.rpartition('=')[2]}*"))

    def private_folder(self) -> Path:
        """Where the arenas and Triton's sockets are."""
        flag = next(each for each in self.triton().cmdline() if "--http-address=unix:" in each)
        return Path(flag.partition("unix:")[2]).parent

    def statistics(self, model: str) -> dict[str, Any]:
        with urllib.request.urlopen(f"{self.http_url}/v2/models/{model}/stats") as reply:
            found: dict[str, Any] = json.load(reply)["model_stats"][0]
        return found
