"""The `fused` model: one engine for each GPU.

The fronts reach it over a link. Triton brings it the views that `cut` has made, and the
requests that name it, past `admit`.
"""

import gc
import math
import sys
from concurrent.futures import Future
from typing import Any

import triton_python_backend_utils as pb_utils

from . import settings, ticket
from .engine import Engine
from .faults import refusal_for
from .ledger import Ledger
from .link import Listener
from .names import ENCODED, PROBABILITIES
from .picture import Faults, Picture, Probabilities
from .pixels import rows_of
from .refusal import Refusal
from .replies import answer, or_exit, refuse


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        decoding = settings.read(settings.DecodeSettings, args)
        network = settings.read(settings.NetworkSettings, args)
        # A thread that comes back from the GPU should not wait 5 ms for the interpreter.
        sys.setswitchinterval(0.0005)
        gpu = settings.gpu_of(args)
        self._size, self._on_gpu = network.size, gpu is not None
        self._ledger = Ledger.join(network.ledger)
        self._engine = Engine(decoding, network, gpu, guard=or_exit)
        Listener(decoding.ledger, f"{args['model_version']}-{gpu or 0}", self._engine.submit)
        # A full collection would walk every object of DALI and ONNX Runtime, with all lanes held.
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._classify(request) for request in requests]

    def finalize(self) -> None:
        self._engine.close()

    def _classify(self, request: Any) -> Any:
        encoded = pb_utils.get_input_tensor_by_name(request, ENCODED)
        if encoded is None:
            return self._classify_pixels(request)
        rows = encoded.as_numpy()
        outcome: Future[tuple[Probabilities, Faults]] = Future()
        self._engine.submit(
            [Picture(row, 0) for row in rows], math.inf, lambda *both: outcome.set_result(both)
        )
        probabilities, faults = outcome.result()
        refusal = refusal_for(faults.tolist())
        return refuse(refusal) if refusal else answer(**{PROBABILITIES: probabilities})

    def _classify_pixels(self, request: Any) -> Any:
        with or_exit(), self._ledger.working():
            rows = rows_of(request, self._size, self._on_gpu)
            try:
                if isinstance(rows, Refusal):
                    return refuse(rows)
                return answer(**{PROBABILITIES: self._engine.run_network(rows)})
            finally:
                self._ledger.leave([ticket.place(ticket.of(request))])
