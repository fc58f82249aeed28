"""The Python-based `onnxruntime` backend: the `network` step."""

from typing import Any

import numpy as np

from . import settings, ticket
from .batch import Rows
from .ledger import Ledger
from .names import PROBABILITIES
from .network import open_network
from .pixels import rows_of
from .refusal import waited_too_long
from .replies import answer, or_exit, refuse


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        told = settings.read(settings.NetworkSettings, args)
        gpu = settings.gpu_of(args)
        self._size, self._on_gpu = told.size, gpu is not None
        self._network = open_network(told, gpu)
        self._ledger = Ledger.join(told.ledger)

    def execute(self, requests: list[Any]) -> list[Any]:
        with or_exit(), self._ledger.working():
            places = [ticket.place(ticket.of(request)) for request in requests]
            outcomes = [
                waited_too_long() if place.expired() else rows_of(request, self._size, self._on_gpu)
                for request, place in zip(requests, places, strict=True)
            ]
            parts = [each for each in outcomes if isinstance(each, Rows)]
            rest = self._network.run(parts) if parts else np.empty(0, np.float32)
            responses = []
            for outcome in outcomes:
                if isinstance(outcome, Rows):
                    responses.append(answer(**{PROBABILITIES: rest[: outcome.count]}))
                    rest = rest[outcome.count :]
                else:
                    responses.append(refuse(outcome))
            self._ledger.leave(places)
            return responses
