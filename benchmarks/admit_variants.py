"""`labelport serve` with two more copies of `classify`: one admits all unseen, one is timed."""

import shutil
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from labelport.repository.folders import write_configs
from labelport.runtime import names
from labelport.server.stage import Stage

from .serving import serve_with

UNCHECKED, TIMED = "unchecked", "timed"
# Starts each line of the log that holds a batch's [requests, ns as served, ns warm].
READING = "stopwatch "

# Each batch is timed as it comes, with caches as the other steps leave them, and then again warm.
_PRELUDE = f"""
import time
import triton_python_backend_utils as pb_utils
from labelport_runtime import admit_model, door, front_model, names, picture, ticket

def timed(work, undo, requests):
    taken = []
    for last in (False, False, True):
        began = time.perf_counter_ns()
        done = work(requests)
        taken.append(time.perf_counter_ns() - began)
        if not last:
            undo(done)
    print(f"{READING}{{[len(requests), taken[0], taken[2]]}}\\n", end="", flush=True)
    return done
"""
_TIMED_STEP = """
class TritonPythonModel(admit_model.TritonPythonModel):
    def execute(self, requests):
        return timed(super().execute, self.undo, requests)

    def undo(self, responses):
        stubs = (each.output_tensors()[1].as_numpy() for each in responses)
        self._door.ledger.leave(map(ticket.place, stubs))
"""
_TIMED_FRONT = """
class TritonPythonModel(front_model.TritonPythonModel):
    def initialize(self, args):
        super().initialize(args)
        receive = self._door.receive
        self._door.receive = lambda requests: timed(receive, self.undo, requests)

    def undo(self, jobs):
        self._door.ledger.leave(job.place for job in jobs)
"""
_UNCHECKED_FRONT = """
def unseen(request):
    rows = pb_utils.get_input_tensor_by_name(request, names.IMAGE).as_numpy()
    return door.Job(request, [picture.Picture(rows[0], 0)], ticket.place(None))

class TritonPythonModel(front_model.TritonPythonModel):
    def initialize(self, args):
        super().initialize(args)
        self._door.receive = lambda requests: list(map(unseen, requests))
"""


class _Instrumented(Stage):
    def fill(self) -> None:
        super().fill()
        if self.deployment.fused:
            self._add_python(names.CLASSIFY, UNCHECKED, _UNCHECKED_FRONT)
            self._add_python(names.CLASSIFY, TIMED, _TIMED_FRONT)
            return
        unchecked, timed = (self._copy(names.CLASSIFY, name) for name in (UNCHECKED, TIMED))
        steps = unchecked.ensemble_scheduling.step
        del steps[0], steps[0].input_map[names.TICKET]
        steps[0].input_map[names.ENCODED] = names.IMAGE
        timed.ensemble_scheduling.step[0].model_name = "stopwatch"
        self._add_python(names.ADMIT, "stopwatch", _TIMED_STEP)
        write_configs(self.models, [unchecked, timed])

    def _add_python(self, like: str, name: str, code: str) -> None:
        write_configs(self.models, [self._copy(like, name)])
        shutil.copy(self.models / like / "1" / names.SETTINGS_FILE, self.models / name / "1")
        (self.models / name / "1" / "model.py").write_text(_PRELUDE + code)

    def _copy(self, model: str, name: str) -> Any:
        written = (self.models / model / "config.pbtxt").read_text()
        config = text_format.Parse(written, model_config_pb2.ModelConfig())
        config.name = name
        config.output[0].label_filename = ""
        return config


if __name__ == "__main__":
    serve_with(_Instrumented)
