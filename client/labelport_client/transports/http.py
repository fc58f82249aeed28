"""Triton's HTTP protocol."""

import warnings

import aiohttp
import tritonclient.http.aio as protocol
from tritonclient.utils import InferenceServerException

from ..contract import MODEL
from ..errors import Unavailable
from ..results import Prediction
from . import triton

# tritonclient hands aiohttp the body as bytes, which it warns about from 1 MB on.
warnings.filterwarnings("ignore", "Sending a large body directly", ResourceWarning)


class HttpTransport:
    def __init__(self, address: str, *, tls: bool) -> None:
        self._address = address
        self._tls = tls
        self._client: protocol.InferenceServerClient | None = None

    async def classify(self, data: bytes, top_k: int) -> list[Prediction]:
        try:
            reply = await self._connected().infer(**triton.request(protocol, data, top_k))
            return triton.predictions(reply)
        except InferenceServerException as error:
            raise triton.translate(error.message(), error.status(), self._address) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"no answer from {self._address}: {error}") from error
        except (ValueError, AttributeError) as error:
            raise Unavailable(f"{self._address} does not answer as Triton does") from error

    async def is_ready(self, timeout: float) -> bool:
        try:
            return bool(await self._connected().is_model_ready(MODEL))
        except (InferenceServerException, aiohttp.ClientError, OSError):
            return False

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    def _connected(self) -> protocol.InferenceServerClient:
        # aiohttp wants its session made inside the running loop.
        if self._client is None:
            self._client = protocol.InferenceServerClient(
                self._address, conn_limit=0, conn_timeout=None, ssl=self._tls, ssl_context=True
            )
        return self._client
