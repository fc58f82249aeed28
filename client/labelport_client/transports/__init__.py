"""The ways to reach a server. Other libraries' errors are translated here and nowhere else."""

from typing import Protocol
from urllib.parse import urlsplit

from ..contract import GRPC_PORT
from ..errors import BadRequest
from ..results import Prediction


class Transport(Protocol):
    async def classify(self, data: bytes, top_k: int) -> list[Prediction]: ...

    async def is_ready(self, timeout: float) -> bool: ...

    async def close(self) -> None: ...


def for_url(url: str) -> Transport:
    """The transport for `url`; it connects on first use. No scheme means HTTP."""
    advice = f"{url!r} is not a server address; use http://host:8000 or grpc://host:8001"
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port
    except ValueError:
        raise BadRequest(advice) from None
    if not parts.hostname:
        raise BadRequest(advice)
    # Each protocol's libraries take a noticeable time to import.
    if parts.scheme in ("http", "https"):
        from .http import HttpTransport

        return HttpTransport(parts.netloc + parts.path.rstrip("/"), tls=parts.scheme == "https")
    if parts.scheme == "grpc":
        from .grpc import GrpcTransport

        return GrpcTransport(parts.netloc if port else f"{parts.netloc}:{GRPC_PORT}")
    raise BadRequest(advice)
