"""The `fused` model: one engine for each GPU. A request to it holds many callers' images."""

from functools import partial
from typing import Any

import triton_python_backend_utils as pb_utils

from . import settings
from .engine import Engine, Faults
from .names import ENCODED, FAULTS, PROBABILITIES, SIZES
from .network import Probabilities
from .picture import Picture
from .refusal import Refusal
from .replies import answer, or_exit, refuse, send


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        decoding = settings.read(settings.DecodeSettings, args)
        network = settings.read(settings.NetworkSettings, args)
        self._engine = Engine(decoding, network, settings.gpu_of(args), guard=or_exit)

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            if pictures := _unpack(request):
                self._engine.submit(pictures, partial(_respond, request))
            else:
                refusal = Refusal("bad_request", "the request holds no image")
                send(request.get_response_sender(), refuse(refusal))

    def finalize(self) -> None:
        self._engine.close()


def _unpack(request: Any) -> list[Picture]:
    rest = pb_utils.get_input_tensor_by_name(request, ENCODED).as_numpy()
    pictures = []
    for length, pixels in pb_utils.get_input_tensor_by_name(request, SIZES).as_numpy().tolist():
        pictures.append(Picture(rest[:length], pixels))
        rest = rest[length:]
    return pictures


def _respond(request: Any, probabilities: Probabilities, faults: Faults) -> None:
    send(request.get_response_sender(), answer(**{PROBABILITIES: probabilities, FAULTS: faults}))
