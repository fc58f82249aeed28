"""Decode and classify in one process, with the two overlapping.

A lane is a thread with a decoder of its own. Each lane takes the images that are waiting, decodes
them, and passes them to the one network. Separate processes could not use the GPU at once.
"""

import queue
import threading
import time
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import numpy as np

from ..faults import LATE
from ..picture import Outputs, Picture
from ..settings import DecodeSettings, NetworkSettings
from .backlog import Backlog, Done, Job
from .buffers import Rows
from .decoder import Decoder
from .network_thread import NetworkThread


class Engine:
    """`guard` wraps each lane, and decides what an unexpected error leads to."""

    def __init__(
        self,
        decoding: DecodeSettings,
        network: NetworkSettings,
        gpu: int | None,
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._gpu, self._guard = gpu, guard
        self._backlog = Backlog(decoding.batch, decoding.lanes)
        self._lock = threading.Condition(threading.Lock())
        # A lane sleeps on a queue of its own. The last to sleep wakes first: its caches are warm.
        self._asleep: list[queue.SimpleQueue[bool]] = []
        self._closed = False
        # Any other thread's CUDA call would spoil the recording of the network's CUDA graphs.
        self._network = NetworkThread(network, gpu)
        self.outputs = self._network.outputs
        with ThreadPoolExecutor(decoding.lanes) as pool:
            decoders = list(pool.map(lambda _: Decoder(decoding, gpu), range(decoding.lanes)))
        self._lanes = [threading.Thread(target=self._lane, args=[each]) for each in decoders]
        for lane in self._lanes:
            lane.start()

    def submit(
        self, pictures: list[Picture], wanted: Set[str], deadline: float, done: Done
    ) -> None:
        """`done` is called on a lane's thread, once each picture has its row and its fault."""
        job = Job(pictures, wanted, np.empty(len(pictures), np.uint8), deadline, done)
        with self._lock:
            self._backlog.add(job)
            self._wake_a_lane()

    def wait_for_room(self) -> None:
        """Return once less than a batch of pictures waits for a lane."""
        with self._lock:
            while self._backlog.is_full:
                self._lock.wait()

    def run_network(self, pixels: Rows, wanted: Set[str]) -> Outputs:
        """For images that something else has preprocessed."""
        return self._network.run(pixels, wanted)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._asleep:
                self._asleep.pop().put(True)
        for lane in self._lanes:
            lane.join()
        self._network.close()

    def _wake_a_lane(self) -> None:
        if self._asleep and self._backlog.next_kind():
            self._asleep.pop().put(True)

    def _lane(self, decoder: Decoder) -> None:
        wake_up: queue.SimpleQueue[bool] = queue.SimpleQueue()
        with self._guard():
            if self._gpu is not None:
                from . import cuda

                cuda.use(self._gpu)
            batch = None
            while True:
                with self._lock:
                    if batch:
                        self._backlog.finish(batch)
                    if batch := self._backlog.take():
                        self._wake_a_lane()
                        self._lock.notify()
                    elif self._closed:
                        return
                    else:
                        self._asleep.append(wake_up)
                if batch:
                    self._classify(batch.shares, decoder)
                else:
                    wake_up.get()

    def _classify(self, shares: list[tuple[Job, slice]], decoder: Decoder) -> None:
        now, fresh = time.monotonic(), []
        for job, at in shares:
            if now > job.deadline:
                job.faults[at] = LATE
                self._finish(job, at, {})
            else:
                fresh.append((job, at))
        if not fresh:
            return
        pixels, faults = decoder.decode([each for job, at in fresh for each in job.pictures[at]])
        outputs = self._network.run(pixels, {name for job, _ in fresh for name in job.wanted})
        first = 0
        for job, at in fresh:
            own = slice(first, first := first + at.stop - at.start)
            job.faults[at] = faults[own]
            self._finish(job, at, {name: outputs[name][own] for name in job.wanted})

    def _finish(self, job: Job, at: slice, outputs: Outputs) -> None:
        with self._lock:
            for name, rows in outputs.items():
                if len(rows) == len(job.pictures):
                    job.outputs[name] = rows
                else:
                    shape = (len(job.pictures), rows.shape[1])
                    job.outputs.setdefault(name, np.zeros(shape, rows.dtype))[at] = rows
            job.finished += at.stop - at.start
            complete = job.finished == len(job.pictures)
        if complete:
            job.done(job)
