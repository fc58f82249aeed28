"""The `fused` model: one engine for each GPU.

The fronts reach it over a link. Triton brings it only the requests that name it, past `admit`.
"""

import gc
import math
import sys
from concurrent.futures import Future
from typing import Any

import triton_python_backend_utils as pb_utils

from . import settings
from .engine import Engine
from .faults import refusal_for
from .link import Listener
from .names import ENCODED, PROBABILITIES
from .picture import Faults, Picture, Probabilities
from .replies import answer, or_exit, refuse


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        decoding = settings.read(settings.DecodeSettings, args)
        network = settings.read(settings.NetworkSettings, args)
        # A thread that comes back from the GPU should not wait 5 ms for the interpreter.
        sys.setswitchinterval(0.0005)
        gpu = settings.gpu_of(args)
        self._engine = Engine(decoding, network, gpu, guard=or_exit)
        Listener(decoding.ledger, str(gpu or 0), self._engine.submit)
        # A full collection would walk every object of DALI and ONNX Runtime, with all lanes held.
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._classify(request) for request in requests]

    def finalize(self) -> None:
        self._engine.close()

    def _classify(self, request: Any) -> Any:
        rows = pb_utils.get_input_tensor_by_name(request, ENCODED).as_numpy()
        outcome: Future[tuple[Probabilities, Faults]] = Future()
        self._engine.submit(
            [Picture(row, 0) for row in rows], math.inf, lambda *both: outcome.set_result(both)
        )
        probabilities, faults = outcome.result()
        refusal = refusal_for(faults.tolist())
        return refuse(refusal) if refusal else answer(**{PROBABILITIES: probabilities})
