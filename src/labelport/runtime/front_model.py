"""`classify` in the fused layout: admit each request, and pass them to `fused` in bundles.

Triton's Python backend has a fixed cost for each request. Several fronts share that cost, so
the one process that holds the GPU pays it only once a bundle.
"""

import threading
from collections import deque
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from . import settings
from .door import Door, Job
from .faults import refusal_for
from .names import ENCODED, FAULTS, FUSED, PROBABILITIES, SIZES
from .refusal import Refusal, unavailable, waited_too_long
from .replies import answer, or_exit, refuse

# One bundle is on its way while the answers to the last go out.
_COURIERS = 2
_BUNDLE_BYTES = 32 << 20


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        told = settings.read(settings.AdmitSettings, args)
        self._batch = told.batch
        self._door = Door(told, converted=lambda job: self._add([job]))
        self._waiting: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._couriers = [threading.Thread(target=self._carry) for _ in range(_COURIERS)]
        for courier in self._couriers:
            courier.start()

    def execute(self, requests: list[Any]) -> list[Any]:
        outcomes = self._door.receive(requests)
        self._add([outcome for outcome in outcomes if isinstance(outcome, Job)])
        return [refuse(outcome) if isinstance(outcome, Refusal) else None for outcome in outcomes]

    def finalize(self) -> None:
        self._door.close()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for courier in self._couriers:
            courier.join()

    def _add(self, jobs: list[Job]) -> None:
        with self._changed:
            self._waiting.extend(jobs)
            self._changed.notify()

    def _carry(self) -> None:
        with or_exit():
            while bundle := self._take():
                self._deliver(bundle)
                del bundle  # The jobs hold Triton's shared memory.

    def _take(self) -> list[Job]:
        bundle, images, size = [], 0, 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            while self._waiting and images < self._batch and size < _BUNDLE_BYTES:
                bundle.append(job := self._waiting.popleft())
                images += len(job.pictures)
                size += sum(len(picture.data) for picture in job.pictures)
            if self._waiting:
                self._changed.notify()
        return bundle

    def _deliver(self, bundle: list[Job]) -> None:
        fresh = []
        for job in bundle:
            if job.place.expired():
                self._door.finish(job, refuse(waited_too_long()))
            else:
                fresh.append(job)
        if fresh:
            for job, response in zip(fresh, _classify(fresh), strict=True):
                self._door.finish(job, response)


def _classify(jobs: list[Job]) -> list[Any]:
    pictures = [picture for job in jobs for picture in job.pictures]
    sizes = np.array([(len(data), pixels) for data, pixels in pictures], np.int64)
    inputs = [
        pb_utils.Tensor(ENCODED, np.concatenate([data for data, _ in pictures])),
        pb_utils.Tensor(SIZES, sizes),
    ]
    reply = pb_utils.InferenceRequest(
        model_name=FUSED,
        requested_output_names=[PROBABILITIES, FAULTS],
        inputs=inputs,
        preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
    ).exec()
    if reply.has_error():
        pb_utils.Logger.log_error(reply.error().message())
        return [refuse(unavailable("the model is not running")) for _ in jobs]
    probabilities = pb_utils.get_output_tensor_by_name(reply, PROBABILITIES).as_numpy().copy()
    faults = pb_utils.get_output_tensor_by_name(reply, FAULTS).as_numpy().tolist()
    responses, start = [], 0
    for job in jobs:
        mine = slice(start, start + len(job.pictures))
        refusal, start = refusal_for(faults[mine]), mine.stop
        responses.append(
            refuse(refusal) if refusal else answer(**{PROBABILITIES: probabilities[mine]})
        )
    return responses
