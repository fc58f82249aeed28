"""Where requests come in: checked, given a place in the queue, and converted if they need it."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple, cast

import triton_python_backend_utils as pb_utils

from .admission import convert_request, inspect_request
from .conversion import Conversion, set_up_pillow
from .heap import Trimmer
from .ledger import Ledger, Place
from .names import IMAGE
from .picture import Picture
from .refusal import Refusal, waited_too_long
from .replies import or_exit, refuse, send
from .settings import AdmitSettings

# Conversions past this size have a thread of their own, so that small ones do not wait for them.
_LARGE = 16_000_000


class Job(NamedTuple):
    request: Any
    pictures: list[Picture]
    place: Place


class _Postponed:
    """What answering a request takes, without its input.

    The input lies in Triton's shared memory, which grows to hold every request that waits, and
    never shrinks.
    """

    def __init__(self, request: Any) -> None:
        sender, wanted = request.get_response_sender(), request.requested_output_names()
        self.get_response_sender, self.requested_output_names = lambda: sender, lambda: wanted


class Door:
    """`converted` is called, on another thread, with each job that had to be converted."""

    def __init__(self, settings: AdmitSettings, converted: Callable[[Job], None]) -> None:
        set_up_pillow(settings.max_pixels)
        self._settings = settings
        self._converted = converted
        self._small, self._large = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._heap = Trimmer()
        if settings.ledger:
            self.ledger = Ledger.join(settings.ledger)
        else:
            private = cast(BinaryIO, tempfile.TemporaryFile())  # noqa: SIM115
            self.ledger = Ledger.create(private, settings.max_queue)

    def receive(self, requests: list[Any]) -> list[Job | Refusal | None]:
        """For each request a job, a refusal, or None if it will be dealt with later."""
        outcomes: list[Job | Refusal | None] = [None] * len(requests)
        passed = []
        for index, request in enumerate(requests):
            rows = pb_utils.get_input_tensor_by_name(request, IMAGE).as_numpy()
            try:
                passed.append((index, rows, inspect_request(rows, self._settings)))
            except Refusal as refusal:
                # Its traceback and its cause lead back here, and would keep the whole batch alive.
                outcomes[index] = Refusal(refusal.code, refusal.message)
        loads = [(len(rows), rows.size) for _, rows, _ in passed]
        places = self.ledger.enter(loads, self._settings.queue_timeout)
        for (index, _, found), place in zip(passed, places, strict=True):
            if isinstance(place, Refusal):
                outcomes[index] = place
                continue
            if Conversion in map(type, found):
                self._postpone(Job(_Postponed(requests[index]), [], place), found)
            else:
                outcomes[index] = Job(requests[index], cast("list[Picture]", found), place)
        return outcomes

    def close(self) -> None:
        for pool in (self._small, self._large):
            pool.shutdown(cancel_futures=True)

    def _postpone(self, job: Job, found: list[Picture | Conversion]) -> None:
        # A conversion has its own copy of the file already.
        own = [
            Picture(each.data.copy(), each.pixels) if isinstance(each, Picture) else each
            for each in found
        ]
        pixels = sum(each.pixels for each in found if isinstance(each, Conversion))
        (self._large if pixels > _LARGE else self._small).submit(self._convert, job, own)

    def _convert(self, job: Job, found: list[Picture | Conversion]) -> None:
        with or_exit(), self.ledger.working():
            try:
                if job.place.expired():
                    raise waited_too_long()
                job.pictures.extend(convert_request(found))
            except Refusal as refusal:
                self.ledger.leave([job.place])
                send(job.request.get_response_sender(), refuse(refusal))
            else:
                self._converted(job)
        self._heap.trim_if_due()
