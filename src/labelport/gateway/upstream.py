"""A worker's side of Triton: calls to it, its limits, and whether it can classify."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from labelport_client import (
    AsyncClient,
    LabelportError,
    ModelInfo,
    Overloaded,
    Unavailable,
    async_client,
    contract,
)
from labelport_client.transports import split_url
from labelport_client.transports.session import Session

from . import telemetry
from .board import Board
from .settings import GatewaySettings
from .uploads import UploadLimits

T = TypeVar("T")

NOT_RUNNING = "the model is not running; try again shortly"

# Triton's own queue timeout is what ends a long wait. This is for a Triton that has frozen.
_PATIENCE = 120.0
_PROBE_PATIENCE, _PROBE_FRESH = 3.0, 0.2
_INFO_FRESH = 2.0
_DEFAULT_IMAGES = 64


class Upstream:
    def __init__(self, settings: GatewaySettings, board: Board) -> None:
        self._settings, self._board = settings, board
        # A full queue is the caller's to wait for. The client does retry a failed native batch.
        self.client = AsyncClient(
            settings.triton_url, timeout=_PATIENCE, retries=0, max_bytes=1 << 30
        )
        self.model: ModelInfo | None = None
        self._model_until = self._ready_until = 0.0
        self._ready = False
        self._probing = asyncio.Lock()

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            try:
                answer = await work()
            except Unavailable:
                # Triton may just have closed the kept connection that this went out on.
                answer = await work()
        except LabelportError as error:
            telemetry.count_image(error.code)
            if isinstance(error, Unavailable):
                self._ready_until = 0
                telemetry.log(level="warning", message=error.message)
                raise Unavailable(NOT_RUNNING) from None
            raise
        telemetry.count_image(telemetry.OK)
        self._board.note_answer()
        return answer

    async def limits(self) -> UploadLimits:
        """Triton's own, as last heard."""
        if time.monotonic() > self._model_until:
            # Once they are known, one request asks again and the others do not wait for it.
            self._model_until = time.monotonic() + _INFO_FRESH * bool(self.model)
            with suppress(LabelportError, TimeoutError):
                async with asyncio.timeout(1):
                    self.model = await self.client.model_info()
                self._model_until = time.monotonic() + _INFO_FRESH
        model, timeout = self.model, self._settings.upload_timeout
        if model:
            return UploadLimits(model.max_bytes, model.max_images, timeout)
        return UploadLimits(async_client.MAX_BYTES, _DEFAULT_IMAGES, timeout)

    async def is_ready(self) -> bool:
        """Whether an image, a probe or a caller's, gets classified from now on."""
        if self._board.draining:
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
            if self._board.last_answer > began:
                probe.cancel()
                return True
        return probe.result()

    async def _classify_a_pixel(self) -> bool:
        try:
            await self.client.classify(contract.PROBE_IMAGE, 1, timeout=_PROBE_PATIENCE)
        except LabelportError as error:
            return isinstance(error, Overloaded)
        return True

    async def statistics(self) -> bytes | None:
        return await _fetch(self._settings.triton_url, "/v2/models/stats")

    async def metrics(self) -> bytes | None:
        url = self._settings.triton_metrics_url
        return await _fetch(url, "") if url else None


async def _fetch(url: str, path: str) -> bytes | None:
    parts = split_url(url)
    session = Session(parts.netloc + parts.path, tls=parts.scheme == "https")
    try:
        async with asyncio.timeout(3):
            reply = await session.ask(path)
    except (Unavailable, TimeoutError):
        return None
    finally:
        await session.close()
    return reply.body if reply.status == 200 else None
