"""`classify` in the fused layout: admit a batch of requests, and hand it to an engine whole.

Triton's Python backend has a fixed cost for each request. Several fronts share that cost, so
the one process that holds the GPU does not pay it.
"""

import gc
import itertools
import json
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from . import settings
from .door import Door, Job
from .faults import refusal_for
from .link import Link, engines_beside
from .names import ENGINE_PARAMETER, PROBABILITIES
from .refusal import Refusal, unavailable
from .replies import answer, or_exit, refuse, send


class TritonPythonModel:
    def initialize(self, args: dict[str, Any]) -> None:
        self._settings = settings.read(settings.AdmitSettings, args)
        config = json.loads(args["model_config"])
        self._version = config["parameters"].get(ENGINE_PARAMETER, {}).get("string_value", "")
        self._classes = config["output"][0]["dims"][0]
        self._converted: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._door = Door(self._settings, converted=self._converted.put)
        threading.Thread(target=self._classify_the_converted, daemon=True).start()
        self._thread = threading.local()
        self._turn = itertools.count(os.getpid())
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        with or_exit():
            outcomes = self._door.receive(requests)
            jobs = [outcome for outcome in outcomes if isinstance(outcome, Job)]
            if not jobs:
                return [refuse(each) if isinstance(each, Refusal) else None for each in outcomes]
            pairs = zip(requests, outcomes, strict=True)
            refused = [(request, each) for request, each in pairs if isinstance(each, Refusal)]

            def refuse_at_once() -> None:
                while refused:
                    request, refusal = refused.pop()
                    send(request.get_response_sender(), refuse(refusal))

            responses = iter(self._classify(jobs, refuse_at_once))
            refuse_at_once()
            return [next(responses) if isinstance(each, Job) else None for each in outcomes]

    def finalize(self) -> None:
        self._door.close()

    def _classify_the_converted(self) -> None:
        with or_exit():
            while True:
                self._answer_late([self._converted.get()])

    def _answer_late(self, jobs: list[Job]) -> None:
        while not self._converted.empty():
            jobs.append(self._converted.get())
        for job, response in zip(jobs, self._classify(jobs, lambda: None), strict=True):
            send(job.request.get_response_sender(), response)

    def _classify(self, jobs: list[Job], meanwhile: Callable[[], None]) -> list[Any]:
        pictures = [picture for job in jobs for picture in job.pictures]
        try:
            deadline = max(job.place.deadline for job in jobs)
            with self._door.ledger.working():
                probabilities, faults = self._link().classify(pictures, deadline, meanwhile)
        except OSError:
            return [refuse(unavailable("the model is not running")) for _ in jobs]
        finally:
            self._door.ledger.leave(job.place for job in jobs)
        responses, start, any_fault = [], 0, faults.any()
        for job in jobs:
            mine = slice(start, start + len(job.pictures))
            refusal, start = any_fault and refusal_for(faults[mine].tolist()), mine.stop
            responses.append(
                refuse(refusal) if refusal else answer(**{PROBABILITIES: probabilities[mine]})
            )
        return responses

    def _link(self) -> Link:
        """This thread's link to the engine whose turn it is. Engines load after the fronts do."""
        links: list[Link] = getattr(self._thread, "links", [])
        if not links:
            engines = engines_beside(self._settings.ledger, self._version)
            links = [Link(each, self._classes) for each in engines]
            self._thread.links = links
        if not links:
            raise ConnectionRefusedError
        return links[next(self._turn) % len(links)]
