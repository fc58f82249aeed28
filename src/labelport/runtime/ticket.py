"""What travels with each image from step to step: its place, its length and its pixels."""

from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray

from .ledger import Place
from .names import TICKET
from .picture import Bytes, Picture

Ticket = NDArray[np.float64]

# Stands for a request sent straight to a step, past `admit`.
_NO_PLACE = Place(-1, float("inf"))


def issue(place: Place, pictures: list[Picture]) -> Ticket:
    return np.array([(*place, len(data), pixels) for data, pixels in pictures], np.float64)


def of(request: Any) -> Ticket | None:
    tensor = pb_utils.get_input_tensor_by_name(request, TICKET)
    return None if tensor is None else tensor.as_numpy()


def place(ticket: Ticket | None) -> Place:
    return _NO_PLACE if ticket is None else Place(int(ticket[0, 0]), float(ticket[0, 1]))


def pictures(ticket: Ticket, rows: Bytes) -> list[Picture]:
    sizes = ticket[:, 2:].astype(np.int64).tolist()
    return [
        Picture(row[:length], pixels) for row, (length, pixels) in zip(rows, sizes, strict=True)
    ]


def blank(rows: Bytes) -> Ticket:
    return issue(_NO_PLACE, [Picture(row, 0) for row in rows])
