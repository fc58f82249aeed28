"""What travels with each image from step to step: its place, its length and its pixels."""

import struct
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from .ledger import Place
from .names import TICKET, TICKET_BYTES
from .picture import Bytes, Picture

# Bytes, because Triton makes a tensor of them in half the time that it takes for other types.
Ticket = Bytes
_ROW = struct.Struct("qdqq")
assert _ROW.size == TICKET_BYTES

# Stands for a request sent straight to a step, past `admit`.
_NO_PLACE = Place(-1, float("inf"))


def issue(place: Place, pictures: list[Picture]) -> Ticket:
    ticket = np.empty((len(pictures), TICKET_BYTES), np.uint8)
    for row, (data, pixels) in enumerate(pictures):
        _ROW.pack_into(ticket.data, row * TICKET_BYTES, *place, len(data), pixels)
    return ticket


def of(request: Any) -> Ticket | None:
    tensor = pb_utils.get_input_tensor_by_name(request, TICKET)
    return None if tensor is None else tensor.as_numpy()


def place(ticket: Ticket | None) -> Place:
    return _NO_PLACE if ticket is None else Place(*_ROW.unpack_from(ticket.data)[:2])


def pictures(ticket: Ticket, rows: Bytes) -> list[Picture]:
    pairs = zip(rows, _ROW.iter_unpack(ticket.data), strict=True)
    return [Picture(row[:length], pixels) for row, (_, _, length, pixels) in pairs]


def blank(rows: Bytes) -> Ticket:
    return issue(_NO_PLACE, [Picture(row, 0) for row in rows])
