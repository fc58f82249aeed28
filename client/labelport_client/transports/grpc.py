"""Triton's gRPC protocol.

This drives the blocking client's callbacks, because `grpc.aio` misbehaves once a process has
more than one event loop, and every `Client` has its own.
"""

import asyncio
from contextlib import suppress
from typing import Any

import tritonclient.grpc as protocol
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ..contract import MODEL
from .triton import Inferred, Tensors, TritonTransport, description_in, translate

_ASK_TIMEOUT = 30.0
_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # By default a channel waits up to two minutes before it tries a restarted server again.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]


class GrpcTransport(TritonTransport):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address
        self._client: protocol.InferenceServerClient | None = None

    async def infer(self, model: str, inputs: Tensors, output: str, classes: int) -> Inferred:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[tuple[Any, Any]] = loop.create_future()

        def settle(result: Any, error: Any) -> None:
            if not outcome.done():
                outcome.set_result((result, error))

        def from_grpc_thread(result: Any, error: Any) -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(settle, result, error)

        tensors = [
            protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            for name, array in inputs.items()
        ]
        for tensor, array in zip(tensors, inputs.values(), strict=True):
            tensor.set_data_from_numpy(array)
        wanted = [protocol.InferRequestedOutput(output, class_count=classes)]
        call = self._connected().async_infer(model, tensors, from_grpc_thread, outputs=wanted)
        try:
            reply, error = await outcome
        except asyncio.CancelledError:
            call.cancel()
            raise
        if error is not None:
            raise translate(error.message(), error.status(), self._address)
        return Inferred(reply.as_numpy(output), reply.get_response().model_version)

    async def description(self, model: str, version: str) -> str | None:
        ask = self._connected().get_model_config
        try:
            told = await asyncio.to_thread(ask, model, version, client_timeout=_ASK_TIMEOUT)
        except InferenceServerException as error:
            if "unknown model" in error.message() or "restricted" in error.message():
                return None
            raise translate(error.message(), error.status(), self._address) from None
        parameters = told.config.parameters.items()
        return description_in({name: each.string_value for name, each in parameters}, version)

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
