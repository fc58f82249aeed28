"""HTTP requests to one server."""

import json
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from ..errors import Unavailable

# aiohttp warns about a body of bytes from 1 MB on.
warnings.filterwarnings("ignore", "Sending a large body directly", ResourceWarning)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        """None if it is not JSON."""
        try:
            return json.loads(self.body)
        except ValueError:
            return None


class Session:
    def __init__(self, address: str, *, tls: bool, headers: dict[str, str] | None = None) -> None:
        self.address = address
        self._base = f"{'https' if tls else 'http'}://{address}"
        self._headers = headers
        self._session: aiohttp.ClientSession | None = None

    async def ask(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Reply:
        """A POST if there is a body. `path` is already quoted."""
        method, url = "GET" if body is None else "POST", URL(self._base + path)
        try:
            async with self._opened().request(
                method, url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                return Reply(reply.status, reply.headers, await reply.read())
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"no answer from {self.address}: {error}") from error

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _opened(self) -> aiohttp.ClientSession:
        # aiohttp wants its session made inside the running loop.
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers=self._headers,
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            )
        return self._session
