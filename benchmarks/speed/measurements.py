"""The runs behind each row of the speed table."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from labelport.machine.cores import usable_cores
from labelport.machine.gpus import find_gpus
from tests.support.servers import Server

from .. import resource_usage
from ..baselines import litserve_launcher, stages
from ..generator import API_KEY, Generator, Load, Traffic, saturating_callers
from ..photos import answers_at_rest
from .report import DALI, ONNX, REST

_KEY_FLAG = f"--api-key={API_KEY}"


class Benchmark:
    """Each method adds to `figures`. `default_server` comes first: it finds the right answers."""

    def __init__(
        self,
        generator: Generator,
        repository: Path,
        photos: tuple[Path, ...],
        on_gpu: bool,
        seconds: float,
        runs: int,
    ) -> None:
        self._generator, self._repository, self._on_gpu = generator, repository, on_gpu
        self._seconds, self._runs = seconds, runs
        self._callers = saturating_callers(len(find_gpus().usable) if on_gpu else 0)
        self._rest = Traffic("rest", photos)
        self.figures: dict[str, Any] = {"throughput": {}, "latency": {}}

    def default_server(self) -> None:
        figures, seconds, memory_before = self.figures, self._seconds, self._gpu_memory_mib()
        with Server(self._repository, _KEY_FLAG, gateway=True) as server:
            figures["seconds_to_ready"] = round(server.seconds_to_ready, 1)
            # The ramp comes first, while every file and batch size is new to the server.
            ramp = Load(2 * seconds, min(256, self._callers), ramp=1.5 * seconds)
            figures["ramp"] = self._generator.run(server.port, self._rest, ramp).summary()
            answers = answers_at_rest(server.http_url, self._rest.files)
            self._rest = replace(self._rest, answers=answers)
            figures["gpu_memory_mib"] = []
            for name, (port, traffic) in self._protocols(server).items():
                self._peak(name, port, traffic, self._callers // traffic.images_per_request)
                figures["gpu_memory_mib"].append(self._gpu_memory_mib() - memory_before)
            self._latency(REST, server.port, self._rest, (0.1, 0.3, 0.5, 0.7, 0.9))
            if self._on_gpu:
                fixed_rate = Load(2 * seconds, rate=4500)
                figures["at_4500_a_second"] = self._run(server.port, self._rest, fixed_rate)
            figures["idle_share_of_a_core"] = _idle_share_of_a_core(server, 2 * seconds)

    def server_with(self, name: str, *flags: str) -> None:
        with Server(self._repository, _KEY_FLAG, *flags, gateway=True) as server:
            self._peak(f"labelport, {name}", server.port, self._rest, self._callers)

    def stages_alone(self) -> None:
        onnx = stages.onnx(self._repository, self._seconds / 2, self._runs)
        dali = stages.dali(self._repository, self._rest.files, self._seconds / 2, self._runs)
        self.figures["throughput"] |= {ONNX: {"images_per_s": onnx}, DALI: {"images_per_s": dali}}

    def litserve(self, python: str, model: str) -> None:
        traffic = replace(self._rest, protocol="litserve")
        for config in litserve_launcher.configs(usable_cores(), self._on_gpu):
            with litserve_launcher.running(config, python, model, self._on_gpu) as port:
                # An extra warm-up, which is not reported.
                self._run(port, traffic, Load(self._seconds, config.callers))
                self._peak(str(config), port, traffic, config.callers)
                self._latency(str(config), port, traffic, (0.5, 0.9))

    def _protocols(self, server: Server) -> dict[str, tuple[int, Traffic]]:
        rows = {REST: (server.port, self._rest)}
        for images, suffix in ((1, ""), (8, ", 8 a request")):
            http = replace(self._rest, protocol="http", images_per_request=images)
            grpc = replace(http, protocol="grpc")
            rows[f"labelport, KServe HTTP{suffix}"] = (server.port, http)
            rows[f"labelport, gRPC{suffix}"] = (server.gateway_grpc_port, grpc)
        return rows

    def _peak(self, name: str, port: int, traffic: Traffic, callers: int) -> None:
        runs = [self._run(port, traffic, Load(self._seconds, callers)) for _ in range(self._runs)]
        rates = [run["images_per_s"] for run in runs]
        self.figures["throughput"][name] = {"images_per_s": rates, "runs": runs}
        print(name, rates, file=sys.stderr)

    def _latency(self, name: str, port: int, traffic: Traffic, shares: tuple[float, ...]) -> None:
        """The latency of a lone caller, and of Poisson arrivals at these shares of the peak."""
        peak = median(self.figures["throughput"][name]["images_per_s"])
        self.figures["latency"][name] = {
            "lone": self._run(port, traffic, Load(self._seconds / 2, callers=1)),
            "poisson": {
                str(share): self._run(port, traffic, Load(self._seconds, rate=share * peak))
                for share in shares
            },
        }

    def _run(self, port: int, traffic: Traffic, load: Load) -> dict[str, Any]:
        with_warm_up = replace(load, warm_up=self._seconds / 4)
        return self._generator.run(port, traffic, with_warm_up).summary()

    def _gpu_memory_mib(self) -> int:
        return resource_usage.gpu_memory_mib() if self._on_gpu else 0


def _idle_share_of_a_core(server: Server, seconds: float) -> float:
    time.sleep(1)
    family = server.family()
    before = resource_usage.cpu_seconds(family)
    time.sleep(seconds)
    return round((resource_usage.cpu_seconds(family) - before) / seconds, 4)
