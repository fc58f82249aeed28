"""A caller cheap enough to offer several times a GPU's peak from the server's own cores.

It has no task for each request, and the kernel sends each one from a file, without a copy.
"""

import math
import random
import select
import tempfile
import time
from collections import deque

from .flood_grpc import GrpcWire, framed
from .flood_http import HttpWire
from .flood_wire import Call, Stored, Wire
from .load import BURST, HUNG, PATIENCE, Row, Share, judge
from .payloads import requests_for

# At a high rate, waking for each reply would take more from the server than sending does.
_NAP = 0.001


def flood(share: Share) -> list[Row]:
    """A `Generator`'s caller. A closed loop starts all at once."""
    over_grpc = share.traffic.protocol == "grpc"
    with tempfile.TemporaryFile() as file, select.epoll() as events:
        stored = []
        for request in requests_for(share.traffic):
            start, data = file.tell(), framed(request.wire) if over_grpc else request.wire
            stored.append(Stored(request, start, start + file.write(data)))
        file.flush()
        pacer = _Pacer(share, stored)
        wire = (GrpcWire if over_grpc else HttpWire)(share.port, file.fileno(), events, pacer.end)
        try:
            return pacer.run(wire, events)
        finally:
            wire.close()


class _Pacer:
    def __init__(self, share: Share, stored: list[Stored]) -> None:
        self._share, self._stored = share, stored
        self._random = random.Random(f"{share.start} {share.index}")
        self._most = math.ceil(share.shape.connections / share.of) or math.inf
        self._in_flight = 0
        # When each request was due that has not begun yet.
        self._waiting: deque[float] = deque()
        self._rows: list[Row] = []

    def run(self, wire: Wire, events: select.epoll) -> list[Row]:
        share, shape = self._share, self._share.shape
        time.sleep(max(0, share.first - time.monotonic()))
        self._waiting.extend(share.first for _ in range(share.index, shape.in_flight, share.of))
        arrivals = share.arrivals()
        due = next(arrivals, math.inf)
        naps = shape.rate / share.of > 2 / _NAP
        while (now := time.monotonic()) < share.last + PATIENCE:
            while due <= now:
                self._waiting.append(due)
                due = next(arrivals, math.inf)
            if due == math.inf and not self._waiting and not self._in_flight:
                break
            # When it is behind, it must still read replies, or each request opens a connection.
            for _ in range(min(BURST, len(self._waiting))):
                if self._in_flight < self._most:
                    self._in_flight += 1
                    wire.begin(Call(self._random.choice(self._stored), self._waiting.popleft()))
            behind = self._waiting and self._in_flight < self._most
            if naps and not behind:
                time.sleep(_NAP)
            for ready, _ in events.poll(0 if behind or naps else min(due - now, 0.1)):
                wire.serve(ready)
        hung = self._in_flight + len(self._waiting)
        return self._rows + [(0, shape.seconds + PATIENCE, HUNG)] * hung

    def end(self, call: Call, ok: bool, reply: bytes) -> None:
        share, now = self._share, time.monotonic()
        self._in_flight -= 1
        outcome = judge(call.stored.request, ok, reply)
        self._rows.append((call.due - share.start, now - share.start, outcome))
        if share.shape.in_flight and now < share.last:
            self._waiting.append(now)
