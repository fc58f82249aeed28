"""The pictures that wait for a lane, and which of them a free lane takes."""

import time
from collections import Counter, deque
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ..images.cost import work_of_jpeg
from ..picture import Faults, Outputs, Picture

# Large pictures never hold these lanes, unless that would leave them none.
_LANES_KEPT_FOR_ORDINARY = 2
# Every batch takes its turn at Python's global lock, so more of them at once only slow each other.
_MOST_SMALL_BATCHES = 2


@dataclass
class Job:
    pictures: list[Picture]
    wanted: Set[str]
    faults: Faults
    deadline: float
    done: "Done"
    # When a lane first took any of its pictures.
    began: float = 0
    taken: int = 0
    finished: int = 0
    # A row for each picture. They are missing if every picture was late.
    outputs: Outputs = field(default_factory=dict)


Done = Callable[[Job], object]


class Kind(Enum):
    SMALL_BATCH = auto()
    FULLER_BATCH = auto()
    LARGE_PICTURES = auto()


class Batch(NamedTuple):
    kind: Kind
    shares: list[tuple[Job, slice]]


@dataclass
class _Queue:
    jobs: deque[Job] = field(default_factory=deque)
    pictures: int = 0


class Backlog:
    """It is not safe for several threads at once."""

    def __init__(self, batch: int, lanes: int) -> None:
        self._batch = batch
        self._ordinary, self._large = _Queue(), _Queue()
        self._running = Counter[Kind]()
        self._most = {
            Kind.SMALL_BATCH: _MOST_SMALL_BATCHES,
            Kind.FULLER_BATCH: lanes,
            Kind.LARGE_PICTURES: max(1, lanes - _LANES_KEPT_FOR_ORDINARY),
        }

    @property
    def is_full(self) -> bool:
        return max(self._ordinary.pictures, self._large.pictures) >= self._batch

    def add(self, job: Job) -> None:
        is_large = any(work_of_jpeg(each.pixels) for each in job.pictures)
        queue = self._large if is_large else self._ordinary
        queue.jobs.append(job)
        queue.pictures += len(job.pictures)

    def next_kind(self) -> Kind | None:
        """Of the kinds that may start, the one with the fewest lanes, so that none is starved."""
        is_small = self._ordinary.pictures < self._batch // 4
        waiting = {
            Kind.SMALL_BATCH if is_small else Kind.FULLER_BATCH: self._ordinary.jobs,
            Kind.LARGE_PICTURES: self._large.jobs,
        }
        ready = (
            kind
            for kind, jobs in waiting.items()
            if jobs and self._running[kind] < self._most[kind]
        )
        return min(ready, key=self._running.__getitem__, default=None)

    def take(self) -> Batch | None:
        """A job that does not fit is split. Call `finish` once the batch has been run."""
        if (kind := self.next_kind()) is None:
            return None
        queue = self._large if kind is Kind.LARGE_PICTURES else self._ordinary
        shares, room = [], self._batch
        while queue.jobs and room:
            job = queue.jobs[0]
            count = min(room, len(job.pictures) - job.taken)
            shares.append((job, slice(job.taken, job.taken + count)))
            job.began = job.began or time.monotonic()
            job.taken, room = job.taken + count, room - count
            if job.taken == len(job.pictures):
                queue.jobs.popleft()
        queue.pictures -= self._batch - room
        self._running[kind] += 1
        return Batch(kind, shares)

    def finish(self, batch: Batch) -> None:
        self._running[batch.kind] -= 1
