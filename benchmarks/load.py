"""A load generator of several processes, closed-loop or Poisson, that checks every answer."""

import asyncio
import gc
import multiprocessing
import random
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import uvloop
from numpy.typing import NDArray

from labelport.machine import open_files
from labelport_client.errors import BY_CODE

from .connections import GrpcSender, HttpSender, Sender
from .payloads import TOP_K, Request, Traffic, requests_for

OUTCOMES = ("ok", "wrong", "hung", "other", *BY_CODE)
_CLASS = re.compile(rb'(?:\d\.\d{6}:|"index":)(\d+)')
_CODE = re.compile(rb'\b(%s)(?:: |")' % "|".join(BY_CODE).encode())
_PATIENCE = 30.0
_BURST = 32


@dataclass(frozen=True)
class Shape:
    """`in_flight` callers, who join over `ramp` seconds; or else `rate` requests a second."""

    seconds: float
    in_flight: int = 0
    rate: float = 0
    ramp: float = 0
    warm_up: float = 0.5
    # The most HTTP connections; 0 for as many as it takes.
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

    def run(self, port: int, traffic: Traffic, shape: Shape) -> Run:
        pools = self._pools[: shape.in_flight or None]
        for prepared in [pool.submit(_prepare, traffic) for pool in pools]:
            prepared.result()
        start = time.monotonic() + 0.05 + shape.warm_up
        futures = [
            pool.submit(_generate, _Share(port, traffic, shape, start, index, len(pools)))
            for index, pool in enumerate(pools)
        ]
        rows, busy = zip(*(future.result() for future in futures), strict=True)
        return Run(np.concatenate(rows), shape, traffic.images, max(busy))


@dataclass(frozen=True)
class _Share:
    port: int
    traffic: Traffic
    shape: Shape
    start: float
    index: int
    of: int


def _prepare(traffic: Traffic) -> None:
    open_files.allow_the_most()
    requests_for(traffic)
    gc.collect()
    gc.freeze()


def _generate(share: _Share) -> tuple[NDArray[np.float64], float]:
    global _loop  # grpc.aio wants one loop for the life of a process.
    _loop = _loop or uvloop.new_event_loop()
    began, used = time.monotonic(), time.process_time()
    rows = _loop.run_until_complete(_Caller(share).run())
    busy = (time.process_time() - used) / (time.monotonic() - began)
    return np.array(rows, np.float64).reshape(-1, 3), busy


_loop: asyncio.AbstractEventLoop | None = None


class _Caller:
    def __init__(self, share: _Share) -> None:
        self._share = share
        self._requests = requests_for(share.traffic)
        self._random = random.Random(f"{share.start} {share.index}")
        self._rows: list[tuple[float, float, int]] = []
        self._first = share.start - share.shape.warm_up
        self._last = share.start + share.shape.seconds

    async def run(self) -> list[tuple[float, float, int]]:
        share, shape = self._share, self._share.shape
        sender: Sender = (
            GrpcSender(share.port)
            if share.traffic.protocol == "grpc"
            else HttpSender(share.port, shape.connections // share.of)
        )
        tasks = {
            asyncio.create_task(self._repeat(sender, shape.ramp * caller / shape.in_flight))
            for caller in range(share.index, shape.in_flight, share.of)
        }
        due, sent = self._first, 0
        while shape.rate and (due := due + self._random.expovariate(shape.rate / share.of)):
            if due > self._last:
                break
            while (early := due - time.monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))
            tasks.add(task := asyncio.create_task(self._ask(sender, due)))
            task.add_done_callback(tasks.discard)
            # When it is behind, it must still read replies, or each request opens a connection.
            if (sent := sent + 1) % _BURST == 0:
                await asyncio.sleep(0)
        if tasks:
            _, hung = await asyncio.wait(tasks, timeout=self._last + _PATIENCE - time.monotonic())
            for task in hung:
                task.cancel()
                self._rows.append((0, shape.seconds + _PATIENCE, OUTCOMES.index("hung")))
        await sender.close()
        return self._rows

    async def _repeat(self, sender: Sender, delay: float) -> None:
        await asyncio.sleep(self._first + delay - time.monotonic())
        while (now := time.monotonic()) < self._last:
            await self._ask(sender, now)

    async def _ask(self, sender: Sender, due: float) -> None:
        """Latency counts from when the request was due, so that a stall cannot hide."""
        request = self._random.choice(self._requests)
        ok, reply = await sender.send(request.wire)
        start = self._share.start
        ended = time.monotonic() - start
        self._rows.append((due - start, ended, OUTCOMES.index(_judge(request, ok, reply))))


def _judge(request: Request, ok: bool, reply: bytes) -> str:
    if not ok:
        code = _CODE.search(reply)
        return code[1].decode() if code else "overloaded" if b"queue size" in reply else "other"
    best = _CLASS.findall(reply)[::TOP_K]
    right = len(best) == len(request.answers) and all(
        int(found) in accepted for found, accepted in zip(best, request.answers, strict=True)
    )
    return "ok" if right or not request.answers else "wrong"
