"""The `fused` model: decode and classify in one process for each GPU.

A request brings a batch in a slot, files from `admit`, or views from `cut`.
"""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .. import settings
from ..engine.backlog import Job
from ..engine.scheduler import Engine
from ..faults import refusal_for
from ..names import ENCODED, FAULTS, SLOTS, TIMES
from ..picture import Picture
from ..refusal import Refusal
from ..slots import SlotReader
from .inputs import check_deadline, given, pictures_of, rows_of, wanted_outputs
from .responses import LateResponse, answer, or_exit, refuse, times


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        decoding = settings.read(settings.DecodeSettings, args)
        network = settings.read(settings.NetworkSettings, args)
        # A thread that comes back from the GPU should not wait 5 ms for the interpreter.
        sys.setswitchinterval(0.0005)
        gpu = settings.gpu_of(args)
        self._size, self._on_gpu = (network.height, network.width), gpu is not None
        self._slots = SlotReader(decoding.slots)
        self._engine = Engine(decoding, network, gpu, guard=or_exit)
        # Sending waits for Triton, and a lane has better things to do.
        self._sender = ThreadPoolExecutor(1)
        # A full collection would walk every object of DALI and ONNX Runtime, with all lanes held.
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        with or_exit():
            for request in requests:
                try:
                    responses.append(self._start(request))
                except Refusal as refusal:
                    responses.append(refuse(refusal))
            # Meanwhile Triton keeps the next requests in its queue, or gives them to another GPU.
            self._engine.wait_for_room()
        return responses

    def finalize(self) -> None:
        self._engine.close()
        self._sender.shutdown()

    def _start(self, request: Any) -> Any:
        """None if the response comes later."""
        deadline, wanted = check_deadline(request), wanted_outputs(request, self._engine.outputs)
        if (table := given(request, SLOTS)) is not None:
            pictures = self._slots.read(table)
        elif given(request, ENCODED) is not None:
            pictures = [Picture(data.copy(), pixels) for data, pixels in pictures_of(request)]
        else:
            rows = rows_of(request, self._size, self._on_gpu)
            return answer(**self._engine.run_network(rows, wanted))
        respond = partial(_respond, LateResponse(request), table is not None)
        self._engine.submit(pictures, wanted, deadline, partial(self._sender.submit, respond))
        return None


def _respond(response: LateResponse, faults_apart: bool, job: Job) -> None:
    with or_exit():
        if not (faults_apart and job.outputs) and (refusal := refusal_for(job.faults.tolist())):
            return response.refuse(refusal)
        more = {FAULTS: job.faults[:, None], TIMES: times(job.began, len(job.faults))}
        return response.answer(**job.outputs, **more)
