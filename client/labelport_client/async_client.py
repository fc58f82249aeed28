"""The client for asyncio programs. Deadlines and retries live here, for `Client` too."""

import asyncio
import random
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Self

from . import sources, transports
from .contract import DEFAULT_URL
from .errors import BadRequest, DamagedImage, LabelportError, Overloaded, Timeout, Unavailable
from .results import Prediction, Result
from .sources import Source
from .transports.triton import BatchFailed
from .turns import Turns

TIMEOUT = 60.0
RETRIES = 4
CONCURRENCY = 32
MAX_BYTES = 64 << 20

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_TRIES_ALONE = 2


class AsyncClient:
    """Classifies images from one event loop.

    `url` is `http://host:8000` or `grpc://host:8001`. `timeout` is the seconds one image may take,
    retries included. `overloaded` and `unavailable` are retried `retries` times, with growing
    pauses. A file past `max_bytes` is refused without being sent.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        if retries < 0:
            raise BadRequest(f"retries cannot be negative, and is {retries}")
        require_positive(timeout=timeout, max_bytes=max_bytes)
        self._transport = transports.for_url(url)
        self._timeout = timeout
        self._retries = retries
        self._max_bytes = max_bytes
        self._turns = Turns()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    async def is_ready(self, *, timeout: float = 5.0) -> bool:
        """Whether the server answers and has the model loaded."""
        try:
            async with asyncio.timeout(timeout):
                return await self._transport.is_ready(timeout)
        except (TimeoutError, LabelportError):
            return False

    async def classify(
        self, source: Source, top_k: int = 5, *, timeout: float | None = None
    ) -> list[Prediction]:
        """The `top_k` likeliest classes, best first. Raises a `LabelportError` otherwise."""
        timeout = self._timeout if timeout is None else timeout
        require_positive(top_k=top_k, timeout=timeout)
        try:
            async with asyncio.timeout(timeout):
                if isinstance(source, bytes):
                    data = sources.read(source, self._max_bytes)
                else:
                    data = await asyncio.to_thread(sources.read, source, self._max_bytes)
                return await self._send_with_retries(data, top_k)
        except TimeoutError:
            raise Timeout(f"no answer within {timeout:g} s") from None

    async def classify_many(
        self,
        sources: Iterable[Source] | AsyncIterable[Source],
        top_k: int = 5,
        *,
        concurrency: int = CONCURRENCY,
        timeout: float | None = None,
    ) -> AsyncIterator[Result]:
        """A result a source, in order, reading at most `concurrency` sources ahead."""
        require_positive(top_k=top_k, concurrency=concurrency)
        window: deque[asyncio.Task[Result]] = deque()
        try:
            async for source in _as_async(sources):
                window.append(asyncio.create_task(result_of(self, source, top_k, timeout)))
                while window and (len(window) >= concurrency or window[0].done()):
                    yield await window.popleft()
            while window:
                yield await window.popleft()
        finally:
            for task in window:
                task.cancel()

    async def _send_with_retries(self, data: bytes, top_k: int) -> list[Prediction]:
        for attempt in range(self._retries):
            try:
                return await self._send(data, top_k)
            except (Overloaded, Unavailable):
                await _pause(attempt)
        return await self._send(data, top_k)

    async def _send(self, data: bytes, top_k: int) -> list[Prediction]:
        try:
            async with self._turns.together():
                return await self._transport.classify(data, top_k)
        except BatchFailed:
            pass
        # NVIDIA's DALI backend fails a whole batch for one file. Sent apart from this client's
        # other requests, a bystander succeeds and the culprit fails again.
        for attempt in range(_TRIES_ALONE):
            if attempt:
                await _pause(attempt - 1)
            try:
                async with self._turns.alone():
                    return await self._transport.classify(data, top_k)
            except BatchFailed:
                pass
        raise DamagedImage("the decoder could not read the image")


async def result_of(
    client: AsyncClient, source: Source, top_k: int, timeout: float | None
) -> Result:
    try:
        return Result(source, await client.classify(source, top_k, timeout=timeout))
    except LabelportError as error:
        return Result(source, [], error)


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise BadRequest(f"{name} must be above 0, and is {value}")


async def _pause(attempt: int) -> None:
    longest = min(_FIRST_PAUSE * 2 ** min(attempt, 16), _LONGEST_PAUSE)
    await asyncio.sleep(random.uniform(longest / 2, longest))


async def _as_async(items: Iterable[Source] | AsyncIterable[Source]) -> AsyncIterator[Source]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in sources.each(items):
            yield item
