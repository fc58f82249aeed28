"""Read a request's files as they stream in, and cut off what is too large or too slow."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from labelport_client import BadRequest, NotAnImage, TooLarge

from .failures import StalledUpload
from .guard import Visit

_MOST_BATCH_BYTES = 256 << 20
# Room for a form's boundaries, headers and plain fields.
_SPARE_BYTES, _SPARE_PARTS = 1 << 16, 32
_SLOWEST_BYTES_A_SECOND = 16 << 10


@dataclass(frozen=True)
class UploadLimits:
    max_bytes: int
    max_images: int
    timeout: float

    def too_large(self) -> TooLarge:
        return TooLarge(f"the file is past the limit of {self.max_bytes:,} bytes (--max-bytes)")


@dataclass
class Upload:
    """A file. One that is too large keeps its size and loses its bytes."""

    name: str = ""
    is_file: bool = True
    size: int = 0
    chunks: list[bytes] = field(default_factory=list)

    def content(self, limits: UploadLimits) -> bytes:
        if self.size > limits.max_bytes:
            raise limits.too_large()
        self.chunks = [b"".join(self.chunks)]
        return self.chunks[0]


async def read_uploads(
    request: Request, limits: UploadLimits, *, batch: bool = False
) -> list[Upload]:
    """The files of a multipart form, or else the body as one file. Never none.

    In a `batch`, a file that is too large fails alone. Otherwise it ends the request at once.
    """
    kind = request.scope["visit"].headers.get(b"content-type", b"")
    is_form = kind[:10].lower() == b"multipart/"
    boundary = parse_options_header(kind)[1].get(b"boundary") if is_form else None
    if not boundary:
        body = await read_body(request, limits.max_bytes, limits, limits.too_large())
        return [Upload(size=len(body), chunks=[body])]
    most = max(limits.max_bytes, _MOST_BATCH_BYTES)
    past = TooLarge(f"the files of one request can have {most:,} bytes together")
    try:
        form = _Form(boundary, limits, batch)
        async with aclosing(_chunks(request, most + _SPARE_BYTES, limits, past)) as chunks:
            async for chunk in chunks:
                form.parser.write(chunk)
    except FormParserError:
        raise BadRequest("the body is not the multipart form that its Content-Type says") from None
    return form.files()


async def read_body(request: Request, most: int, limits: UploadLimits, past: TooLarge) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, most, limits, past)])


async def _chunks(
    request: Request, most: int, limits: UploadLimits, past: TooLarge
) -> AsyncGenerator[bytes, None]:
    visit: Visit = request.scope["visit"]
    if int(visit.headers.get(b"content-length", 0)) > most:
        raise past
    began = time.monotonic()
    while True:
        earned = began + visit.bytes / _SLOWEST_BYTES_A_SECOND - time.monotonic()
        try:
            async with asyncio.timeout(limits.timeout + min(0, earned)):
                message = await request.receive()
        except TimeoutError:
            raise StalledUpload("the upload stalled, or came too slowly") from None
        if message["type"] != "http.request":
            raise BadRequest("the caller hung up during the upload")
        visit.hold(len(message["body"]))
        if visit.bytes > most:
            raise past
        yield message["body"]
        if not message["more_body"]:
            return


class _Form:
    def __init__(self, boundary: bytes, limits: UploadLimits, batch: bool) -> None:
        self._limits, self._batch = limits, batch
        self._parts: list[Upload] = []
        self._header = bytearray()
        self._ended = False
        self.parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin,
                "on_header_field": self._more_header,
                "on_header_value": self._more_header,
                "on_header_end": self._end_header,
                "on_part_data": self._more_data,
                "on_end": self._end,
            },
        )

    def files(self) -> list[Upload]:
        """Plain fields count as files only in a form that has no others."""
        if not self._ended:
            raise BadRequest("the multipart form is cut short")
        files = [part for part in self._parts if part.is_file] or self._parts
        if not files:
            raise NotAnImage("the form holds no file")
        self._check_count(len(files))
        return files

    def _check_count(self, count: int) -> None:
        if count > self._limits.max_images:
            raise TooLarge(f"a request can hold {self._limits.max_images} files (--max-images)")

    def _begin(self) -> None:
        self._parts.append(Upload(is_file=False))
        self._check_count(len(self._parts) - _SPARE_PARTS)

    def _more_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        if len(self._header) > _SPARE_BYTES:
            raise BadRequest("a header in the multipart form is too long")

    def _end_header(self) -> None:
        header, self._header = bytes(self._header), bytearray()
        if header.lower().startswith(name := b"content-disposition"):
            _, options = parse_options_header(header[len(name) :])
            part = self._parts[-1]
            part.is_file = b"filename" in options
            part.name = options.get(b"filename", options.get(b"name", b"")).decode(errors="replace")

    def _more_data(self, data: bytes, start: int, end: int) -> None:
        part = self._parts[-1]
        part.size += end - start
        if part.size <= self._limits.max_bytes:
            part.chunks.append(data[start:end])
        elif self._batch:
            part.chunks.clear()
        else:
            raise self._limits.too_large()

    def _end(self) -> None:
        self._ended = True
