"""Classify images with a labelport server, over HTTP or gRPC."""

from .async_client import AsyncClient
from .client import Client
from .errors import (
    BadRequest,
    DamagedImage,
    LabelportError,
    NotAnImage,
    Overloaded,
    Timeout,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from .results import Prediction, Result
from .sources import Source

__all__ = [
    "AsyncClient",
    "BadRequest",
    "Client",
    "DamagedImage",
    "LabelportError",
    "NotAnImage",
    "Overloaded",
    "Prediction",
    "Result",
    "Source",
    "Timeout",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]
