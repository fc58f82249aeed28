"""The `preprocess` step."""

from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from nvidia.dali import tensors

from . import settings, ticket
from .batch import Rows
from .decoder import Decoder
from .faults import refusal_for
from .ledger import Ledger
from .names import ENCODED, PIXELS, TICKET
from .picture import Picture
from .refusal import waited_too_long
from .replies import refuse


class Preprocess:
    def __init__(self, args: dict[str, Any]) -> None:
        told = settings.read(settings.DecodeSettings, args)
        self._gpu = settings.gpu_of(args)
        self._decoder = Decoder(told, self._gpu)
        self._ledger = Ledger.join(told.ledger)

    def execute(self, requests: list[Any]) -> list[Any]:
        with self._ledger.working():
            pictures: list[Picture] = []
            jobs = []
            for request in requests:
                rows = pb_utils.get_input_tensor_by_name(request, ENCODED).as_numpy()
                given = ticket.of(request)
                stub = ticket.blank(rows) if given is None else given
                late = ticket.place(stub).expired()
                jobs.append((stub, None if late else len(pictures)))
                if not late:
                    pictures += ticket.pictures(stub, rows)
            pixels, faults = self._decoder.decode(pictures)
            return [self._respond(stub, start, pixels, faults) for stub, start in jobs]

    def _respond(
        self, stub: ticket.Ticket, start: int | None, pixels: Rows, faults: list[int]
    ) -> Any:
        refusal = waited_too_long() if start is None else refusal_for(faults[start:][: len(stub)])
        if refusal:
            self._ledger.leave([ticket.place(stub)])
            return refuse(refusal)
        image = self._tensor(pixels.part(start or 0, len(stub)))
        return pb_utils.InferenceResponse([image, pb_utils.Tensor(TICKET, stub)])

    def _tensor(self, rows: Rows) -> Any:
        if self._gpu is None:
            return pb_utils.Tensor(PIXELS, np.asarray(rows))
        on_gpu = tensors.TensorGPU(rows, device_id=self._gpu)
        # The decoder has waited for these pixels, so no stream needs to.
        return pb_utils.Tensor.from_dlpack(PIXELS, on_gpu.__dlpack__(stream=-1))
