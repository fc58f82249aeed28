"""The Python-based `onnxruntime` backend: the `network` step."""

from typing import Any

import onnxruntime
import triton_python_backend_utils as pb_utils

from . import settings, ticket
from .batch import Rows
from .ledger import Ledger
from .names import PIXELS, PROBABILITIES
from .network import open_network
from .refusal import waited_too_long
from .replies import answer, or_exit, refuse


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        told = settings.read(settings.NetworkSettings, args)
        self._gpu = settings.gpu_of(args)
        self._size = told.size
        self._network = open_network(told, self._gpu)
        self._ledger = Ledger.join(told.ledger)

    def execute(self, requests: list[Any]) -> list[Any]:
        with or_exit(), self._ledger.working():
            places = [ticket.place(ticket.of(request)) for request in requests]
            parts = {
                index: self._rows(request)
                for index, request in enumerate(requests)
                if not places[index].expired()
            }
            responses: dict[int, Any] = {}
            if parts:
                rest = self._network.run(list(parts.values()))
                for index, part in parts.items():
                    responses[index] = answer(**{PROBABILITIES: rest[: part.count]})
                    rest = rest[part.count :]
            self._ledger.leave(places)
            return [responses.get(n) or refuse(waited_too_long()) for n in range(len(requests))]

    def _rows(self, request: Any) -> Rows:
        """The request owns the memory, and outlives these rows."""
        tensor = pb_utils.get_input_tensor_by_name(request, PIXELS)
        if tensor.is_cpu():
            address = tensor.as_numpy().ctypes.data
        else:
            address = onnxruntime.OrtValue.from_dlpack(tensor.to_dlpack()).data_ptr()
        return Rows(address, int(tensor.shape()[0]), self._size, self._gpu is not None)
