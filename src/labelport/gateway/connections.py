"""Kept connections to Triton. aiohttp would take a fifth of a worker's time for the same job."""

import asyncio
from typing import cast

import httptools

from labelport_client import Unavailable
from labelport_client.transports import split_url
from labelport_client.transports.session import Reply, Session


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, head: bytes, body: bytes) -> asyncio.Future[Reply]:
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.writelines((head, body))
        return self._reply

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.transport.abort()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").title()] = value.decode("latin-1")

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self._reply and not self._reply.done():
            status = self._parser.get_status_code()
            self._reply.set_result(Reply(status, self._headers, b"".join(self._chunks)))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionResetError("the connection closed"))


class Connections(Session):
    def __init__(self, url: str) -> None:
        self._url = split_url(url)
        self._tls = self._url.scheme == "https"
        super().__init__(self._url.netloc, tls=self._tls)
        self._idle: list[_Connection] = []

    async def ask(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Reply:
        fields = "".join([f"{name}: {value}\r\n" for name, value in (headers or {}).items()])
        head = (
            f"{'GET' if body is None else 'POST'} {self._url.path + path or '/'} HTTP/1.1\r\n"
            f"Host: {self.address}\r\nContent-Length: {len(body or b'')}\r\n{fields}\r\n"
        )
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        try:
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                reply = await connection.send(head.encode(), body or b"")
            except BaseException:
                # Its late reply would go to the next caller.
                connection.transport.abort()
                raise
        except OSError as error:
            raise Unavailable(f"no answer from {self.address}: {error}") from error
        self._idle.append(connection)
        return reply

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _connect(self) -> _Connection:
        host, port = self._url.hostname or "", self._url.port or (443 if self._tls else 80)
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(_Connection, host, port, ssl=self._tls or None))[1]
