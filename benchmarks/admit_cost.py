"""What `admit` costs: microseconds inside `execute`, and a share of the ensemble's peak.

Run as a module, this is `labelport serve` with a stopwatch around that `execute`, and with a
second ensemble that leaves the step out.
"""

import json
from pathlib import Path
from statistics import median
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from labelport.repository.folders import write_configs
from labelport.runtime import names
from labelport.server.stage import Stage

from .load import Generator, Shape
from .payloads import Traffic
from .serving import Server, serve_with, variant

_UNCHECKED = "unchecked"
_STOPWATCH = """
import time
from labelport_runtime import admit_model

class TritonPythonModel(admit_model.TritonPythonModel):
    def execute(self, requests):
        began = time.thread_time_ns()
        responses = super().execute(requests)
        print("stopwatch", [len(requests), time.thread_time_ns() - began])
        return responses
"""


def measure(
    repository: Path, generator: Generator, traffic: Traffic, shape: Shape
) -> dict[str, Any]:
    rates: dict[str, list[float]] = {names.CLASSIFY: [], _UNCHECKED: []}
    with Server(repository, "--layout=ensemble", command=variant(__name__)) as server:
        for model in [*rates] * 3:
            run = generator.run(
                server.http_port, Traffic("http", traffic.files, model=model), shape
            )
            rates[model].append(run.images_per_second())
        log = server.log
    calls = [json.loads(line[10:]) for line in log.splitlines() if line.startswith("stopwatch [")]
    by_size: dict[str, list[float]] = {}
    for count, nanoseconds in calls:
        size = "1" if count == 1 else "2-7" if count < 8 else "8 or more"
        by_size.setdefault(size, []).append(nanoseconds / count / 1000)
    return {
        "microseconds_a_request_by_batch": {
            size: round(median(each)) for size, each in by_size.items()
        },
        "images_per_s": rates,
        "share_of_peak": round(1 - median(rates[names.CLASSIFY]) / median(rates[_UNCHECKED]), 3),
    }


class _Instrumented(Stage):
    def fill(self) -> None:
        super().fill()
        (self.models / names.ADMIT / "1" / "model.py").write_text(_STOPWATCH)
        written = (self.models / names.CLASSIFY / "config.pbtxt").read_text()
        config = text_format.Parse(written, model_config_pb2.ModelConfig())
        config.name = _UNCHECKED
        config.output[0].label_filename = ""
        steps = config.ensemble_scheduling.step
        del steps[0], steps[0].input_map[names.TICKET]
        steps[0].input_map[names.ENCODED] = names.IMAGE
        write_configs(self.models, [config])


if __name__ == "__main__":
    serve_with(_Instrumented)
