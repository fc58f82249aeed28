"""The `cut` step: decode one picture once, and cut all its views."""

from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from nvidia.dali import Pipeline

from . import settings, ticket
from .decoder import is_out_of_memory, load_pipeline
from .ledger import Ledger
from .names import ENCODED, GEOMETRY, PIXELS, PLAN, TICKET
from .refusal import Refusal, damaged, no_memory, waited_too_long
from .replies import answer, refuse
from .watchdog import watched


class Cut:
    def __init__(self, args: dict[str, Any]) -> None:
        self._settings = settings.read(settings.DecodeSettings, args)
        self._gpu = settings.gpu_of(args)
        self._ledger = Ledger.join(self._settings.ledger)
        self._pipeline: Pipeline | None = load_pipeline(self._settings, self._gpu)
        self._pipeline.build()

    def execute(self, requests: list[Any]) -> list[Any]:
        with self._ledger.working():
            return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        stub = ticket.of(request)
        place = ticket.place(stub)
        try:
            if place.expired():
                raise waited_too_long()
            pixels = self._cut(request)
        except Refusal as refusal:
            self._ledger.leave([place])
            return refuse(refusal)
        if stub is not None and TICKET in request.requested_output_names():
            return answer(**{PIXELS: pixels, TICKET: stub.repeat(len(pixels), axis=0)})
        self._ledger.leave([place])
        return answer(**{PIXELS: pixels})

    # Nothing has warmed this pipeline, so a run may have kernels to compile.
    @watched(extra_seconds=270)
    def _cut(self, request: Any) -> Any:
        try:
            pipeline = self._pipeline = self._pipeline or load_pipeline(self._settings, self._gpu)
            for name in (ENCODED, GEOMETRY, PLAN):
                pipeline.feed_input(
                    name, pb_utils.get_input_tensor_by_name(request, name).as_numpy()
                )
            (views,) = pipeline.run()
            return np.array(views.as_cpu()[0])
        except Exception as error:  # DALI raises a different class for each kind of damage.
            # An input that was fed and never read would go to the next caller's run.
            self._pipeline = None
            if is_out_of_memory(error):
                raise no_memory() from None
            raise damaged("the picture data cannot be decoded") from None
