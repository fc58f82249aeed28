"""Triton's gRPC protocol.

This drives the blocking client's callbacks, because `grpc.aio` misbehaves once a process has
more than one event loop, and every `Client` has its own.
"""

import asyncio
from contextlib import suppress
from typing import Any

import tritonclient.grpc as protocol
from tritonclient.utils import InferenceServerException

from ..contract import MODEL
from ..results import Prediction
from . import triton

_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # By default a channel waits up to two minutes before it tries a restarted server again.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]


class GrpcTransport:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: protocol.InferenceServerClient | None = None

    async def classify(self, data: bytes, top_k: int) -> list[Prediction]:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[tuple[Any, Any]] = loop.create_future()

        def settle(result: Any, error: Any) -> None:
            if not outcome.done():
                outcome.set_result((result, error))

        def from_grpc_thread(result: Any, error: Any) -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(settle, result, error)

        call = self._connected().async_infer(
            callback=from_grpc_thread, **triton.request(protocol, data, top_k)
        )
        try:
            reply, error = await outcome
        except asyncio.CancelledError:
            call.cancel()
            raise
        if error is not None:
            raise triton.translate(error.message(), error.status(), self._address)
        return triton.predictions(reply)

    async def is_ready(self, timeout: float) -> bool:
        ask = self._connected().is_model_ready
        try:
            return bool(await asyncio.to_thread(ask, MODEL, client_timeout=timeout))
        except InferenceServerException:
            return False

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _connected(self) -> protocol.InferenceServerClient:
        if self._client is None:
            self._client = protocol.InferenceServerClient(self._address, channel_args=_CHANNEL)
        return self._client
