"""Turn what a caller holds into the bytes of an image file."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from .errors import BadRequest, TooLarge

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

_CHUNK = 1 << 20


def read(source: Source, max_bytes: int) -> bytes:
    """The whole of `source`. Reading stops as soon as it is known to be past `max_bytes`."""
    try:
        if isinstance(source, bytes | bytearray | memoryview):
            check_size(memoryview(source).nbytes, max_bytes)
            return bytes(source)
        if isinstance(source, str | os.PathLike):
            with Path(source).open("rb") as file:
                check_size(size := os.fstat(file.fileno()).st_size, max_bytes)
                # A pipe has no size, and a file may have grown.
                data = file.read(size + 1)
                return data if len(data) <= size else _read_file(file, max_bytes, data)
        if hasattr(source, "read"):
            return _read_file(source, max_bytes)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadRequest(f"cannot read {_describe(source)}: {reason}") from error
    raise BadRequest(f"expected a path, bytes or a binary file, not {type(source).__name__}")


def _read_file(file: BinaryIO, max_bytes: int, start: bytes = b"") -> bytes:
    chunks, size = [start], len(start)
    check_size(size, max_bytes)
    while chunk := file.read(_CHUNK):
        if not isinstance(chunk, bytes):
            raise BadRequest("the file is open in text mode; open it with 'rb'")
        size += len(chunk)
        check_size(size, max_bytes)
        chunks.append(chunk)
    return b"".join(chunks)


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLarge(f"the file is past the client's limit of {max_bytes:,} bytes")


def _describe(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the file object"


def each(many: Iterable[Source]) -> Iterator[Source]:
    """Iterate over `many`, unless it is one path or file, which would be taken apart."""
    if isinstance(many, str | bytes | bytearray | memoryview | os.PathLike | io.IOBase):
        raise BadRequest("expected several sources and got one; put it in a list")
    return iter(many)
