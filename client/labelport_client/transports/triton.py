"""What Triton's HTTP and gRPC protocols have in common: tensors, classes and error texts."""

import re
from types import ModuleType
from typing import Any

import numpy as np

from ..contract import INPUT, MODEL, OUTPUT
from ..errors import (
    BY_CODE,
    BadRequest,
    LabelportError,
    NotAnImage,
    Overloaded,
    Timeout,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from ..results import Prediction

_CODED = re.compile(rf"\b({'|'.join(BY_CODE)}): (.*)", re.DOTALL)
_NATIVE_DECODER = re.compile(r"nvidia\.dali\.|Critical error in pipeline|DALI error", re.IGNORECASE)
_TRITON_PHRASES: list[tuple[str, type[LabelportError], str]] = [
    ("Exceeds maximum queue size", Overloaded, "the server's queue is full"),
    ("timeout expired", Timeout, "the request waited too long in the server's queue"),
    ("batch-size must be <=", TooLarge, "the request holds too many images"),
    ("exceeds the maximum allowed", TooLarge, "the request is past the server's size limit"),
    ("unknown model", Unavailable, f"the server has no model '{MODEL}' loaded"),
]
_BY_STATUS: dict[str, type[LabelportError]] = {
    "400": BadRequest,
    "StatusCode.INVALID_ARGUMENT": BadRequest,
    "401": Unauthorized,
    "403": Unauthorized,
    "StatusCode.UNAUTHENTICATED": Unauthorized,
    "413": TooLarge,
    "504": Timeout,
    "StatusCode.DEADLINE_EXCEEDED": Timeout,
}
_MOST_CLASSES = 2**31 - 1


class BatchFailed(Unavailable):
    """NVIDIA's DALI backend failed a batch, for this image or for another in it."""


def request(protocol: ModuleType, data: bytes, top_k: int) -> dict[str, Any]:
    """The arguments of `infer`, made with the classes of one of tritonclient's protocols."""
    if not data:
        raise NotAnImage("the file is empty")
    image = protocol.InferInput(INPUT, [1, len(data)], "UINT8")
    image.set_data_from_numpy(np.frombuffer(data, np.uint8)[np.newaxis])
    classes = protocol.InferRequestedOutput(OUTPUT, class_count=min(top_k, _MOST_CLASSES))
    return {"model_name": MODEL, "inputs": [image], "outputs": [classes]}


def predictions(reply: Any) -> list[Prediction]:
    """Parse Triton's `score:index:label` strings."""
    found = []
    for entry in reply.as_numpy(OUTPUT).ravel():
        text = entry.decode(errors="replace") if isinstance(entry, bytes) else entry
        score, index, *label = text.split(":", 2)
        found.append(Prediction(int(index), label[0] if label else index, float(score)))
    return found


def translate(message: str, status: str | None, address: str) -> LabelportError:
    """The labelport error for one of Triton's."""
    if _NATIVE_DECODER.search(message):
        return BatchFailed("the decoder failed on a batch")
    if coded := _CODED.search(message):
        return BY_CODE[coded[1]](coded[2].strip())
    for phrase, kind, meaning in _TRITON_PHRASES:
        if phrase in message:
            return kind(meaning)
    first_line = message.strip().partition("\n")[0][:300]
    return _BY_STATUS.get(status or "", Unavailable)(f"{address}: {first_line}")
