"""Tell when Triton's HTTP port has all the connections that it can use."""

from collections import deque
from typing import NamedTuple

from ..repository.tuning import Tuning
from ..spec import Limits

# Triton copes with this many, and a server with a short queue still has callers that stand idle.
LEAST_CONNECTIONS = 1024
# A flood can keep Triton so busy reading that no backlog forms. It shows as a rush of connections.
_RUSH, _RUSH_WITHIN = 256, 0.25
# A backlog comes and goes with each batch.
_HOLD = 0.5


class _Reading(NamedTuple):
    at: float
    images: int
    connections: int


class Pressure:
    """Connections alone mean nothing, since they may be idle."""

    def __init__(self, tuning: Tuning, limits: Limits, *, fused: bool) -> None:
        places = tuning.queue_places(limits)
        # In the fused layout the rest wait in Triton's own queue, which the ledger does not see.
        seen = min(places, tuning.admit_instances * tuning.front_batch) if fused else places
        self._backlog, self._enough = 0.75 * seen, max(places, LEAST_CONNECTIONS)
        self._recent: deque[_Reading] = deque()
        self._pressed_until = 0.0

    def is_full(self, now: float, images: int, connections: int) -> bool:
        """Give it each new reading, with the images that the ledger counts."""
        recent = self._recent
        recent.append(_Reading(now, images, connections))
        while len(recent) > 2 and recent[0].at < now - _RUSH_WITHIN:
            recent.popleft()
        rush = connections - recent[0].connections >= _RUSH and any(each.images for each in recent)
        if rush or images >= self._backlog:
            self._pressed_until = now + _HOLD
        return now < self._pressed_until and connections >= self._enough
