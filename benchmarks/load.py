"""A load generator of several processes, closed-loop or Poisson, that checks every answer."""

import asyncio
import gc
import multiprocessing
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import uvloop
from numpy.typing import NDArray

from labelport.machine import open_files
from labelport_client.errors import BY_CODE

from .connections import GrpcSender, HttpSender, Sender
from .payloads import Request, Traffic, requests_for

OUTCOMES = ("ok", "wrong", "hung", "other", *BY_CODE)
_CLASS = re.compile(rb'(?:\d\.\d{6}:|"index":)(\d+)')
_CODE = re.compile(rb'\b(%s)(?:: |")' % "|".join(BY_CODE).encode())
_BAD_FILE = (b"damaged_image", b"not_an_image")
PATIENCE = 30.0
BURST = 32
HUNG = OUTCOMES.index("hung")

Row = tuple[float, float, int]


@dataclass(frozen=True)
class Shape:
    """`in_flight` callers, who join over `ramp` seconds; or else `rate` requests a second."""

    seconds: float
    in_flight: int = 0
    rate: float = 0
    ramp: float = 0
    warm_up: float = 0.5
    # The most connections that a flood opens; 0 for as many as it takes.
    connections: int = 0


@dataclass(frozen=True)
class Run:
    """A row a request: when it was due, when it ended, and its index in OUTCOMES."""

    rows: NDArray[np.float64]
    shape: Shape
    images: int
    # The share of a core that the busiest generator process used.
    generator_busy: float

    def counts(self) -> dict[str, int]:
        return dict(Counter(OUTCOMES[int(index)] for index in self.rows[:, 2]))

    def images_per_second(self, *outcomes: str) -> float:
        ended = self._of(outcomes or ("ok",))[:, 1]
        inside = (ended >= 0) & (ended < self.shape.seconds)
        return float(self.images * inside.sum() / self.shape.seconds)

    def milliseconds(self, percentile: float, outcome: str = "ok") -> float:
        rows = self._of((outcome,))
        rows = rows[rows[:, 0] >= 0]
        taken = rows[:, 1] - rows[:, 0]
        return float(np.percentile(taken, percentile) * 1000) if len(rows) else float("nan")

    def summary(self) -> dict[str, Any]:
        return {
            "images_per_s": round(self.images_per_second(), 1),
            **{f"p{at}_ms": round(self.milliseconds(at), 2) for at in (50, 99)},
            "max_ms": round(self.milliseconds(100), 2),
            "outcomes": self.counts(),
            "generator_busy": round(self.generator_busy, 2),
        }

    def _of(self, outcomes: tuple[str, ...]) -> NDArray[np.float64]:
        return self.rows[np.isin(self.rows[:, 2], [OUTCOMES.index(each) for each in outcomes])]


@dataclass(frozen=True)
class Share:
    """One process's part of a run. `start` is when the warm-up ends."""

    port: int
    traffic: Traffic
    shape: Shape
    start: float
    index: int
    of: int

    @property
    def first(self) -> float:
        return self.start - self.shape.warm_up

    @property
    def last(self) -> float:
        return self.start + self.shape.seconds

    def arrivals(self) -> Iterator[float]:
        chance = random.Random(f"arrivals {self.start} {self.index}")
        due, last, rate = self.first, self.last, self.shape.rate / self.of
        while rate and (due := due + chance.expovariate(rate)) <= last:
            yield due


Caller = Callable[[Share], list[Row]]


class Generator:
    def __init__(self, processes: int) -> None:
        self.processes = processes
        context = multiprocessing.get_context("spawn")
        self._pools = [ProcessPoolExecutor(1, context) for _ in range(processes)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self._pools:
            pool.shutdown()

    def run(self, port: int, traffic: Traffic, shape: Shape, caller: Caller | None = None) -> Run:
        pools = self._pools[: shape.in_flight or None]
        for prepared in [pool.submit(_prepare, traffic) for pool in pools]:
            prepared.result()
        start = time.monotonic() + 0.05 + shape.warm_up
        futures = [
            pool.submit(
                _generate, caller or _call, Share(port, traffic, shape, start, index, len(pools))
            )
            for index, pool in enumerate(pools)
        ]
        rows, busy = zip(*(future.result() for future in futures), strict=True)
        return Run(np.concatenate(rows), shape, traffic.images, max(busy))


def _prepare(traffic: Traffic) -> None:
    open_files.allow_the_most()
    requests_for(traffic)
    gc.collect()
    gc.freeze()


def _generate(caller: Caller, share: Share) -> tuple[NDArray[np.float64], float]:
    began, used = time.monotonic(), time.process_time()
    rows = caller(share)
    busy = (time.process_time() - used) / (time.monotonic() - began)
    return np.array(rows, np.float64).reshape(-1, 3), busy


def _call(share: Share) -> list[Row]:
    global _loop  # grpc.aio wants one loop for the life of a process.
    _loop = _loop or uvloop.new_event_loop()
    return _loop.run_until_complete(_Caller(share).run())


_loop: asyncio.AbstractEventLoop | None = None


class _Caller:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._requests = requests_for(share.traffic)
        self._random = random.Random(f"{share.start} {share.index}")
        self._rows: list[Row] = []

    async def run(self) -> list[Row]:
        share, shape = self._share, self._share.shape
        over_grpc = share.traffic.protocol == "grpc"
        sender: Sender = GrpcSender(share.port) if over_grpc else HttpSender(share.port)
        tasks = {
            asyncio.create_task(self._repeat(sender, shape.ramp * caller / shape.in_flight))
            for caller in range(share.index, shape.in_flight, share.of)
        }
        for sent, due in enumerate(share.arrivals(), 1):
            while (early := due - time.monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))
            tasks.add(task := asyncio.create_task(self._ask(sender, due)))
            task.add_done_callback(tasks.discard)
            # When it is behind, it must still read replies, or each request opens a connection.
            if sent % BURST == 0:
                await asyncio.sleep(0)
        if tasks:
            _, hung = await asyncio.wait(tasks, timeout=share.last + PATIENCE - time.monotonic())
            for task in hung:
                task.cancel()
                self._rows.append((0, shape.seconds + PATIENCE, HUNG))
        await sender.close()
        return self._rows

    async def _repeat(self, sender: Sender, delay: float) -> None:
        await asyncio.sleep(self._share.first + delay - time.monotonic())
        while (now := time.monotonic()) < self._share.last:
            await self._ask(sender, now)

    async def _ask(self, sender: Sender, due: float) -> None:
        """Latency counts from when the request was due, so that a stall cannot hide."""
        request = self._random.choice(self._requests)
        ok, reply = await sender.send(request.wire)
        start = self._share.start
        ended = time.monotonic() - start
        self._rows.append((due - start, ended, judge(request, ok, reply)))


def judge(request: Request, ok: bool, reply: bytes) -> int:
    return OUTCOMES.index(_outcome(request, ok, reply))


def _outcome(request: Request, ok: bool, reply: bytes) -> str:
    if not ok:
        code = _CODE.search(reply)
        if code and code[1] in _BAD_FILE and request.answers and all(request.answers):
            return "wrong"
        return code[1].decode() if code else "overloaded" if b"queue size" in reply else "other"
    classes = _CLASS.findall(reply)
    # A model may have fewer classes than were asked for.
    best = classes[:: max(1, len(classes) // max(1, len(request.answers)))]
    right = len(best) == len(request.answers) and all(
        int(found) in accepted or not accepted
        for found, accepted in zip(best, request.answers, strict=True)
    )
    return "ok" if right or not request.answers else "wrong"
