"""What the protocols call: classify in a batch where that is possible, and ask Triton otherwise."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Literal, TypeVar

import numpy as np

from labelport_client import LabelportError, ModelInfo, Timeout, Unavailable, contract

from ...runtime import names
from ...runtime.images.cost import Cost, cost_of_work, work_of, work_of_jpeg
from ...runtime.images.ordinary import OrdinaryJpeg, ordinary_jpeg
from ...runtime.picture import Bytes, Outputs, Probabilities
from ...runtime.refusal import Refusal, waited_too_long
from ...served import ServedModel
from ..errors import NOT_RUNNING, as_error
from ..telemetry.log import log
from ..telemetry.metrics import OK, class_label
from ..telemetry.statistics import Statistics
from .admission import Queue
from .batcher import Batcher, PendingRequest
from .tracker import RequestTracker, Worker
from .upstream import DEADLINE, REPLY_TIMEOUT, Upstream, retry_once

T = TypeVar("T")
Files = Sequence[Bytes] | Bytes

# Triton's HTTP front end loses replies when more than about 280 are ready at once.
_MOST_AT_TRITON = 256
# Of each class, a worker sends on this many requests for each thread that converts them, and no
# more than one in so many of its calls. The others wait here, where a caller can still leave.
_TURNS = {Cost.LIGHT: (4, 2), Cost.MEDIUM: (2, 3), Cost.HEAVY: (1, 4)}
# As many as a stored repository has.
_REMOTE_CONVERTERS = 4
# Looking through a larger file would hold the worker's other callers up.
_LARGEST_CHECKED = 8 << 20
_PROBE_TIMEOUT, _PROBE_FRESH = 3.0, 0.2
_INFO_FRESH = 2.0
# Picking this many one by one is quicker than sorting.
_FEW_CLASSES = 20


class Core:
    """One worker's way to one model, which callers know by `name`."""

    def __init__(self, name: str, worker: Worker) -> None:
        self.name, self.settings, self._worker = name, worker.settings, worker
        self._url, self._metrics = self.settings.tritons[name], worker.metrics
        metrics_url = self.settings.triton_metrics_url if name == contract.MODEL else None
        self.upstream = Upstream(self._url, metrics_url)
        self.queue = Queue(name, worker.state.queues[name], worker.number)
        self._statistics = Statistics(self.queue.state, worker.number)
        self.served: ServedModel | None = None
        # For ordinary JPEGs and for large ones, so that the two never share a batch or a slot.
        self._batchers: list[Batcher] = []
        self._max_triton_calls = max(2, _MOST_AT_TRITON // self.settings.workers)
        self._limit_calls(self._max_triton_calls, _REMOTE_CONVERTERS)
        self._info: ModelInfo | None = None
        self._info_until = self._ready_until = 0.0
        self._ready, self._probing = False, asyncio.Lock()

    def switch(self, model: ServedModel | None) -> None:
        """Follow the private Triton of `labelport serve`."""
        self.served, self._ready_until = model, 0
        self.upstream.point_at(*(model.http_socket, model.metrics_socket) if model else ("", ""))
        if model and not self._batchers:
            count = max(2, min(model.slots, self._max_triton_calls // 2))
            first = self._worker.number * model.slots
            slots = range(first, first + count)
            large = max(1, count * model.large_slots // model.slots)
            self._batchers = [
                Batcher(self.upstream, self._statistics, each)
                for each in (slots[:-large], slots[-large:])
            ]
            self._limit_calls(max(1, self._max_triton_calls - count), model.converters)
        if model:
            self._info, self.queue.limit = model.info, model.info.max_queue
        for batcher in self._batchers:
            batcher.switch(model)

    async def warm_up(self) -> None:
        model = self.served
        if model and (jpegs := _ordinary([np.frombuffer(model.sample, np.uint8)], model)):
            await asyncio.gather(*(each.warm_up(model, jpegs[0]) for each in self._batchers))

    async def run_in_batch(
        self, tracker: RequestTracker, files: Files, version: str = "", *, embeds: bool = False
    ) -> tuple[ServedModel, Outputs] | None:
        """Send ordinary JPEGs to the model in a batch. If any file is something else, return None.

        The caller then forwards the request to `admit`, which converts or refuses the files.
        """
        arrived, is_counted = time.monotonic(), False
        while (model := self.served) and version in ("", str(model.version)):
            if not (jpegs := _ordinary(files, model)):
                break
            model.info.require("embeddings" if embeds else "classes")
            cost = cost_of_work(sum(work_of_jpeg(each.pixels) for each in jpegs))
            if not is_counted:
                size = sum(len(each.data) for each in jpegs)
                tracker.count_cost(
                    cost, len(jpegs), size, sum(each.length for each in jpegs) - size
                )
            result, is_counted = asyncio.get_running_loop().create_future(), True
            pending = PendingRequest(model, jpegs, arrived, time.monotonic(), result, embeds)
            self._batchers[cost > Cost.ORDINARY].submit(pending)
            try:
                outputs = await result
            except LabelportError as error:
                self._statistics.count_failure(model)
                self._metrics.count_images(self.name, error.code, len(files))
                raise
            if outputs is not None:
                self._note_answer(len(files))
                tracker.model_version = model.info.version
                return model, outputs
        return None

    async def forward(
        self, tracker: RequestTracker, files: Files, work: Callable[[], Awaitable[T]], model: str
    ) -> T:
        """Run `work`, which sends `files` to `model`, once it is their turn."""
        served, began = self.served, time.monotonic()
        timeout = served.admit.queue_timeout if served else REPLY_TIMEOUT
        cost = cost_of_work(sum(work_of(file.data) for file in files))
        tracker.count_cost(cost, len(files), sum(map(len, files)))
        with self._counted(max(1, len(files))):
            async with (
                _turn(self._turns.get(cost), timeout),
                _turn(self._calls, began + timeout - time.monotonic()),
            ):
                if served and model == names.CLASSIFY:
                    self._statistics.count_wait(served, time.monotonic() - began)
                DEADLINE.set(began + timeout)
                task = asyncio.create_task(asyncio.wait_for(retry_once(work), timeout + 300))
                try:
                    return await asyncio.shield(task)
                except asyncio.CancelledError:
                    # Triton goes on with it, so it keeps its turn and its place in the queue.
                    await asyncio.gather(task, return_exceptions=True)
                    raise

    def count_answer(self, index: int, score: float, unfamiliar: bool | None) -> None:
        """Count an answer's best class, so that drift shows."""
        if (info := self._info) and index < info.classes:
            label = class_label(index, info.classes, self.served.labels if self.served else None)
            self._metrics.count_answer(self.name, label, score, bool(unfamiliar))

    async def require(self, what: Literal["classes", "embeddings", "heat maps"]) -> None:
        if info := await self.info():
            info.require(what)

    async def info(self) -> ModelInfo | None:
        """The model and its limits, as Triton last described them."""
        if self._url and time.monotonic() > self._info_until:
            # Once they are known, one request asks again and the others do not wait for it.
            self._info_until = time.monotonic() + _INFO_FRESH * bool(self._info)
            with suppress(LabelportError, TimeoutError):
                async with asyncio.timeout(1):
                    self._info = await self.upstream.client.model_info()
                self._info_until = time.monotonic() + _INFO_FRESH
        return self._info

    async def statistics(self, path: str = "/v2/models") -> Any:
        """Triton's statistics, with the batched requests added, for one model or for all."""
        document, served = await self.upstream.read(f"{path}/stats"), self.served
        entries = [each for each in document["model_stats"] if not names.is_private(each["name"])]
        if served:
            self._statistics.add_to_json(served, entries)
        return {"model_stats": entries}

    async def triton_metrics(self) -> bytes:
        text, served = await self.upstream.metrics(), self.served
        return self._statistics.add_to_metrics(served, text) if served else text

    async def is_ready(self) -> bool:
        """Whether images are being classified now: either a probe image or a caller's."""
        if self._worker.state.draining:
            return False
        async with self._probing:
            if time.monotonic() > self._ready_until:
                self._ready = await self._probe()
                self._ready_until = time.monotonic() + _PROBE_FRESH
        return self._ready

    async def _probe(self) -> bool:
        began = time.monotonic()
        probe = asyncio.create_task(self._classify_a_pixel())
        # Behind a long queue, other answers show sooner that all is well.
        while not (await asyncio.wait([probe], timeout=0.05))[0]:
            if self.queue.state.last_answer[0] > began or self.queue.is_full:
                probe.cancel()
                return True
        return probe.result()

    async def _classify_a_pixel(self) -> bool:
        DEADLINE.set(time.monotonic() + _PROBE_TIMEOUT)
        try:
            await self.upstream.client.classify(contract.PROBE_IMAGE, 1, timeout=_PROBE_TIMEOUT)
        except LabelportError as error:
            return error.code == "overloaded"
        return True

    @contextmanager
    def _counted(self, images: int) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            self._metrics.count_images(self.name, Timeout.code, images)
            raise as_error(waited_too_long()) from None
        except LabelportError as error:
            self._metrics.count_images(self.name, error.code, images)
            if isinstance(error, Unavailable):
                self._ready_until = 0
                # While our own Triton is down, the supervisor has said why.
                if self._url or self.served:
                    log(level="warning", message=error.message)
                raise Unavailable(NOT_RUNNING) from None
            raise
        self._note_answer(images)

    def _note_answer(self, images: int) -> None:
        self._metrics.count_images(self.name, OK, images)
        self.queue.state.last_answer[0] = time.monotonic()

    def _limit_calls(self, calls: int, converters: int) -> None:
        self._calls = asyncio.Semaphore(calls)
        self._turns = {
            cost: asyncio.Semaphore(max(1, min(each * converters, calls // share)))
            for cost, (each, share) in _TURNS.items()
        }


@asynccontextmanager
async def _turn(turns: asyncio.Semaphore | None, timeout: float) -> AsyncIterator[None]:
    if turns is None:
        yield
        return
    try:
        async with asyncio.timeout(timeout):
            await turns.acquire()
    except TimeoutError:
        raise as_error(waited_too_long()) from None
    try:
        yield
    finally:
        turns.release()


def best_classes(scores: Probabilities, count: int) -> list[tuple[int, float]]:
    """The index and the score of the `count` best classes, best first."""
    if count > _FEW_CLASSES:
        order = (-scores).argsort(kind="stable")[:count]
        return list(zip(order.tolist(), scores[order].tolist(), strict=True))
    rest, best = scores.copy(), []
    for _ in range(min(count, len(scores))):
        best.append((index := int(rest.argmax()), rest.item(index)))
        rest[index] = -np.inf
    return best


def _ordinary(files: Files, model: ServedModel) -> list[OrdinaryJpeg]:
    """The files as ordinary JPEGs. Empty if one is not, or if they do not fit in a slot."""
    admit, room, jpegs = model.admit, model.slot_bytes, []
    if len(files) > admit.max_images:
        return []
    for file in files:
        try:
            is_small = len(file) <= min(admit.max_bytes, _LARGEST_CHECKED, room)
            jpeg = ordinary_jpeg(file, admit) if is_small else None
        except Refusal:
            return []
        if jpeg is None or (room := room - jpeg.length) < 0:
            return []
        jpegs.append(jpeg)
    return jpegs
