"""Decode and classify in one process, with the two overlapping.

Several lanes each take the images that are waiting and decode them, and then take turns at the
one network. Separate processes would take turns at the whole GPU instead.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from .decoder import Decoder
from .faults import LATE
from .network import open_network
from .picture import Done, Faults, Picture, Probabilities
from .settings import DecodeSettings, NetworkSettings


@dataclass
class _Order:
    pictures: list[Picture]
    probabilities: Probabilities
    faults: Faults
    deadline: float
    done: Done
    taken: int = 0
    finished: int = 0


class Engine:
    """`guard` wraps each lane, and decides what an unexpected error leads to."""

    def __init__(
        self,
        decoding: DecodeSettings,
        network: NetworkSettings,
        gpu: int | None,
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._batch, self._classes, self._gpu = decoding.batch, network.classes, gpu
        self._guard = guard
        self._orders: deque[_Order] = deque()
        self._changed = threading.Condition()
        self._closed = False
        # ONNX Runtime keeps its CUDA graphs for the thread that recorded them. Any other
        # thread's CUDA call would spoil the recording, so the decoders come afterwards.
        self._network_thread = ThreadPoolExecutor(1)
        self._network = self._network_thread.submit(open_network, network, gpu).result()
        decoders = [Decoder(decoding, gpu) for _ in range(decoding.lanes)]
        self._lanes = [threading.Thread(target=self._lane, args=[each]) for each in decoders]
        for lane in self._lanes:
            lane.start()

    def submit(self, pictures: list[Picture], deadline: float, done: Done) -> None:
        """`done` is called on a lane's thread, with a row and a fault for each picture."""
        probabilities = np.empty((len(pictures), self._classes), np.float32)
        order = _Order(pictures, probabilities, np.empty(len(pictures), np.uint8), deadline, done)
        with self._changed:
            self._orders.append(order)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for lane in self._lanes:
            lane.join()
        self._network_thread.shutdown()

    def _lane(self, decoder: Decoder) -> None:
        with self._guard():
            if self._gpu is not None:
                from . import cuda

                cuda.use(self._gpu)
            while shares := self._take():
                self._classify(shares, decoder)

    def _take(self) -> list[tuple[_Order, slice]]:
        """Up to a batch of waiting images. An order that does not fit is split."""
        shares, room = [], self._batch
        with self._changed:
            self._changed.wait_for(lambda: self._orders or self._closed)
            while self._orders and room:
                order = self._orders[0]
                count = min(room, len(order.pictures) - order.taken)
                shares.append((order, slice(order.taken, order.taken + count)))
                order.taken, room = order.taken + count, room - count
                if order.taken == len(order.pictures):
                    self._orders.popleft()
            if self._orders:
                self._changed.notify()
        return shares

    def _classify(self, shares: list[tuple[_Order, slice]], decoder: Decoder) -> None:
        now, fresh = time.monotonic(), []
        for order, at in shares:
            if now > order.deadline:
                order.faults[at] = LATE
                self._finish(order, at)
            else:
                fresh.append((order, at))
        if not fresh:
            return
        pixels, faults = decoder.decode(
            [each for order, at in fresh for each in order.pictures[at]]
        )
        probabilities = self._network_thread.submit(self._network.run, [pixels]).result()
        for order, at in fresh:
            count = at.stop - at.start
            order.probabilities[at], probabilities = probabilities[:count], probabilities[count:]
            order.faults[at], faults = faults[:count], faults[count:]
            self._finish(order, at)

    def _finish(self, order: _Order, at: slice) -> None:
        with self._changed:
            order.finished += at.stop - at.start
            complete = order.finished == len(order.pictures)
        if complete:
            order.done(order.probabilities, order.faults)
