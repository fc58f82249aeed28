"""The `admit` step of the ensemble."""

from typing import Any

import numpy as np

from . import settings, ticket
from .door import Door, Job
from .names import AREA, ENCODED, TICKET
from .picture import Bytes
from .refusal import Refusal
from .replies import answer, refuse, send

_ENSEMBLES_OUTPUTS = {ENCODED, TICKET}


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        self._door = Door(
            settings.read(settings.AdmitSettings, args), converted=self._pass_on_later
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        return [
            refuse(outcome) if isinstance(outcome, Refusal) else outcome and self._pass_on(outcome)
            for outcome in self._door.receive(requests)
        ]

    def finalize(self) -> None:
        self._door.close()

    def _pass_on(self, job: Job) -> Any:
        wanted = job.request.requested_output_names()
        # Only the ensemble asks for just these two, and only our own backends give a place back.
        if wanted == _ENSEMBLES_OUTPUTS:
            return answer(**{ENCODED: _padded(job), TICKET: ticket.issue(job.place, job.pictures)})
        self._door.ledger.leave([job.place])
        areas = np.array([[pixels] for _, pixels in job.pictures], np.int64)
        # Triton frees an unwanted output of a late response without the GIL, and Python crashes.
        outputs = {ENCODED: _padded(job), AREA: areas}
        return answer(**{name: outputs[name] for name in wanted & outputs.keys()})

    def _pass_on_later(self, job: Job) -> None:
        send(job.request.get_response_sender(), self._pass_on(job))


def _padded(job: Job) -> Bytes:
    if len(job.pictures) == 1:
        return job.pictures[0].data[np.newaxis]
    rows = np.zeros((len(job.pictures), max(len(data) for data, _ in job.pictures)), np.uint8)
    for row, (data, _) in zip(rows, job.pictures, strict=True):
        row[: len(data)] = data
    return rows
