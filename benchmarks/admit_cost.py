"""What `admit` costs: microseconds inside `execute`, and a share of the ensemble's peak.

Run as a module, this is `labelport serve` with two more ensembles: one leaves the step out,
and one has a stopwatch around that `execute`.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from labelport.repository.folders import write_configs
from labelport.runtime import names
from labelport.runtime.admission import inspect
from labelport.runtime.picture import Picture
from labelport.server.stage import Stage

from .load import Generator, Shape
from .meters import cpu_seconds
from .payloads import Traffic
from .serving import Server, serve_with, variant
from .stages import Stages

_UNCHECKED, _TIMED = "unchecked", "timed"
# Each batch is timed as it comes, with caches as the other steps leave them, and then again warm.
_STOPWATCH = """
import time
from labelport_runtime import admit_model, ticket

class TritonPythonModel(admit_model.TritonPythonModel):
    def execute(self, requests):
        taken = []
        for last in (False, False, True):
            began = time.thread_time_ns()
            responses = super().execute(requests)
            taken.append(time.thread_time_ns() - began)
            if not last:
                stubs = (each.output_tensors()[1].as_numpy() for each in responses)
                self._door.ledger.leave(map(ticket.place, stubs))
        print("stopwatch", [len(requests), taken[0], taken[2]], flush=True)
        return responses
"""


def measure(
    repository: Path, generator: Generator, traffic: Traffic, shape: Shape
) -> dict[str, Any]:
    """Only files that pass undecoded are sent, which is what the targets are about."""
    settings = Stages(repository).admit
    rows = {file: np.fromfile(file, np.uint8) for file in traffic.files}
    files = tuple(file for file, row in rows.items() if isinstance(inspect(row, settings), Picture))
    rates: dict[str, list[float]] = {names.CLASSIFY: [], _UNCHECKED: []}
    with Server(repository, "--layout=ensemble", command=variant(__name__)) as server:
        # A machine's speed can drift by more than the step costs. Its share of the time does not.
        groups, used = (server.backends(names.ADMIT), server.family()), np.zeros(2)
        for model in [*rates] * 4:
            before = np.array([cpu_seconds(each) for each in groups])
            run = generator.run(server.http_port, Traffic("http", files, model=model), shape)
            rates[model].append(round(run.images_per_second(), 1))
            if model == names.CLASSIFY:
                used += [cpu_seconds(each) for each in groups] - before
        # At peak, a fast server may never see a request alone.
        for callers in (shape, replace(shape, in_flight=1)):
            generator.run(server.http_port, Traffic("http", files, model=_TIMED), callers)
        lines = server.log.splitlines()
    calls = np.array([json.loads(line[10:]) for line in lines if line.startswith("stopwatch [")])
    each = {"alone": calls[calls[:, 0] == 1], "batched": calls[calls[:, 0] >= 4]}
    return {
        "microseconds_a_request_cold_and_warm": {
            name: np.median(some[:, 1:] / some[:, :1] / 1000, axis=0).round().tolist()
            for name, some in each.items()
            if len(some)
        },
        "images_per_s": rates,
        "share_of_peak": round(1 - mean(rates[names.CLASSIFY]) / mean(rates[_UNCHECKED]), 3),
        "share_of_processor_time": round(used[0] / used[1], 4),
    }


class _Instrumented(Stage):
    def fill(self) -> None:
        super().fill()
        unchecked = self._copy(names.CLASSIFY, _UNCHECKED)
        steps = unchecked.ensemble_scheduling.step
        del steps[0], steps[0].input_map[names.TICKET]
        steps[0].input_map[names.ENCODED] = names.IMAGE
        timed, stopwatch = self._copy(names.CLASSIFY, _TIMED), self._copy(names.ADMIT, "stopwatch")
        timed.ensemble_scheduling.step[0].model_name = stopwatch.name
        write_configs(self.models, [unchecked, timed, stopwatch])
        shutil.copy(
            self.models / names.ADMIT / "1" / names.SETTINGS_FILE,
            self.models / stopwatch.name / "1",
        )
        (self.models / stopwatch.name / "1" / "model.py").write_text(_STOPWATCH)

    def _copy(self, model: str, name: str) -> Any:
        written = (self.models / model / "config.pbtxt").read_text()
        config = text_format.Parse(written, model_config_pb2.ModelConfig())
        config.name = name
        config.output[0].label_filename = ""
        return config


if __name__ == "__main__":
    serve_with(_Instrumented)
