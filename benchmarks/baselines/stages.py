"""Decoding alone and the network alone, without Triton. The server cannot beat the slower one.

Each gets one more run than was asked for, as a warm-up.
"""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import onnxruntime

from labelport.machine.cores import usable_cores
from labelport.runtime import names
from labelport.runtime.engine.buffers import Scratch
from labelport.runtime.engine.decoder import Decoder
from labelport.runtime.engine.network import open_network
from labelport.runtime.picture import Picture
from tests.support.step_settings import StepSettings


def _rate(step: Callable[[], int], seconds: float) -> float:
    """Images a second, for a step that returns how many it did."""
    began, images = time.perf_counter(), 0
    while (taken := time.perf_counter() - began) < seconds:
        images += step()
    return images / taken


def _dali_alone(
    repository: Path, files: tuple[Path, ...], seconds: float, runs: int
) -> list[float]:
    """As many pipelines as the server has, on full batches, with all the cores to themselves."""
    steps = StepSettings(repository)
    settings = steps.decode
    if steps.gpu is None:
        settings = replace(settings, lanes=usable_cores(), decode_threads=1)
    pictures = [Picture(np.fromfile(file, np.uint8), 0) for file in files]
    decoders = [
        Decoder(replace(settings, fallback_pipeline=""), steps.gpu) for _ in range(settings.lanes)
    ]

    def lane(decoder: Decoder) -> float:
        endless = cycle(pictures)
        return _rate(
            lambda: decoder.decode(list(islice(endless, settings.batch)))[0].count, seconds
        )

    with ThreadPoolExecutor(len(decoders)) as pool:
        return [sum(pool.map(lane, decoders)) for _ in range(1 + runs)][1:]


def _onnx_alone(repository: Path, seconds: float, runs: int) -> list[float]:
    """Full batches that are already on the device. On the CPU, a session with default options."""
    steps = StepSettings(repository)
    settings = steps.network
    shape = (settings.batch, 3, settings.height, settings.width)
    pixels = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    if steps.gpu is None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        session = onnxruntime.InferenceSession(settings.network, options, ["CPUExecutionProvider"])

        def step() -> int:
            return len(session.run([names.PROBABILITIES], {names.PIXELS: pixels})[0])
    else:
        from labelport.runtime.engine import cuda

        network = open_network(replace(settings, batch_sizes=[settings.batch]), steps.gpu)
        rows = Scratch(shape[2:], steps.gpu).take(settings.batch)
        halves, stream = pixels.astype(np.float16), cuda.Stream()
        stream.copy(rows.address, halves.ctypes.data, halves.nbytes)
        stream.wait()

        def step() -> int:
            return len(network.run([rows], {names.PROBABILITIES})[names.PROBABILITIES])

    return [_rate(step, seconds) for _ in range(1 + runs)][1:]


def _in_a_process(work: Callable[..., list[float]], *arguments: object) -> list[float]:
    """The process gives the GPU's memory back when it ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def dali(repository: Path, files: tuple[Path, ...], seconds: float, runs: int) -> list[float]:
    """Images a second in each run."""
    return _in_a_process(_dali_alone, repository, files, seconds, runs)


def onnx(repository: Path, seconds: float, runs: int) -> list[float]:
    """Images a second in each run."""
    return _in_a_process(_onnx_alone, repository, seconds, runs)
