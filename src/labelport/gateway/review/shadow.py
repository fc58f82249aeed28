"""Send images that callers have had answered to a second model, while the server has room."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from enum import StrEnum

import numpy as np

from labelport_client import LabelportError, Overloaded, contract

from ...runtime.picture import Outputs
from ..core.answers import Described, checked
from ..core.local import LocalModel
from ..core.models import Models
from ..telemetry.log import log
from .answer import Answer, Case

# What may wait in one worker. One image is let in whatever its size.
_MOST_IMAGES = 128
_MOST_BYTES = 32 << 20
# In seconds. All workers send on the same beat, so that their images share the shadow's batches.
# Many small batches would take far more of the GPU from callers.
_BEAT = 0.1


class Outcome(StrEnum):
    AGREED = "agreed"
    CHANGED = "changed"
    # The server was busy.
    DROPPED = "dropped"
    # The shadow model gave an error.
    FAILED = "failed"


class Shadow:
    """`on_done` is called once for each case, with the shadow's answer if it gave one."""

    def __init__(
        self, models: Models, name: str, on_done: Callable[[Case, Answer | None], None]
    ) -> None:
        self._models = models
        self._worker = models.worker
        self._model: LocalModel = next(each for each in models.local if each.name == name)
        self._on_done = on_done
        self._waiting: deque[Case] = deque()
        self._waiting_bytes = 0
        self._sender: asyncio.Task[None] | None = None
        self._logged_codes: set[str] = set()
        for outcome in Outcome:
            self._count(outcome, images=0)

    def offer(self, case: Case) -> None:
        if self._is_busy() or not self._has_room(len(case.image)):
            self._give_up(case, Outcome.DROPPED)
            return
        self._waiting.append(case)
        self._waiting_bytes += len(case.image)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    def close(self) -> None:
        if self._sender:
            self._sender.cancel()

    def _is_busy(self) -> bool:
        """All models share the cores, the GPUs and the converters, so any one's load counts."""
        return self._worker.is_stopping or any(each.is_busy() for each in self._models.local)

    def _has_room(self, size: int) -> bool:
        if not self._waiting:
            return True
        return len(self._waiting) < _MOST_IMAGES and self._waiting_bytes + size <= _MOST_BYTES

    async def _send_all(self) -> None:
        """A few at a time, so that little of the shadow's work has begun when load comes."""
        while self._waiting:
            at_once = max(1, self._model.light_load // self._worker.settings.workers)
            if len(self._waiting) < at_once:
                await asyncio.sleep(_BEAT - time.monotonic() % _BEAT)
            cases = [self._waiting.popleft() for _ in range(min(at_once, len(self._waiting)))]
            self._waiting_bytes -= sum(len(case.image) for case in cases)
            if self._is_busy():
                for case in cases:
                    self._give_up(case, Outcome.DROPPED)
            else:
                await self._send(cases)

    async def _send(self, cases: list[Case]) -> None:
        files = [np.frombuffer(case.image, np.uint8) for case in cases]
        try:
            answers = await self._model.classify_for_no_caller(files)
        except LabelportError as error:
            for case in cases:
                self._fail(case, error)
            return
        for case, result in zip(cases, answers.results, strict=True):
            self._take(case, result, answers.model)

    def _take(self, case: Case, result: Outputs | LabelportError, model: Described) -> None:
        if not isinstance(result, LabelportError):
            result = checked(result, model.info)
        if isinstance(result, LabelportError):
            self._fail(case, result)
            return
        second = Answer(result, model)
        before = "|".join(case.answer.labels)
        after = "|".join(second.labels)
        versions = (case.answer.model.info.version, model.info.version)
        self._worker.state.shadow.count(versions, before, after)
        self._count(Outcome.AGREED if before == after else Outcome.CHANGED)
        self._on_done(case, second)

    def _fail(self, case: Case, error: LabelportError) -> None:
        if isinstance(error, Overloaded):
            self._give_up(case, Outcome.DROPPED)
            return
        if error.code not in self._logged_codes:
            self._logged_codes.add(error.code)
            message = f"The shadow gave no answer for an image: {error.message}"
            log(level="warning", model=self._model.name, message=message)
        self._give_up(case, Outcome.FAILED)

    def _give_up(self, case: Case, outcome: Outcome) -> None:
        self._worker.state.shadow.count_dropped()
        self._count(outcome)
        self._on_done(case, None)

    def _count(self, outcome: Outcome, images: int = 1) -> None:
        self._worker.metrics.count_shadow(contract.MODEL, self._model.name, outcome, images)
