"""What admitting a JPEG costs: microseconds inside `execute`, and a share of the peak."""

import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from labelport.runtime import names
from labelport.runtime.admission import inspect
from labelport.runtime.picture import Picture

from . import admit_variants
from .admit_variants import READING, TIMED, UNCHECKED
from .load import Generator, Shape
from .payloads import Traffic
from .serving import Server, variant
from .stages import Stages

# In this order a steady drift in the machine's speed favours neither.
_TURNS = (names.CLASSIFY, UNCHECKED, UNCHECKED, names.CLASSIFY) * 3


def measure(
    repository: Path, layout: str, generator: Generator, traffic: Traffic, shape: Shape
) -> dict[str, Any]:
    """Only files that pass undecoded are sent, which is what the targets are about."""
    settings = Stages(repository).admit
    rows = {file: np.fromfile(file, np.uint8) for file in traffic.files}
    files = tuple(file for file, row in rows.items() if isinstance(inspect(row, settings), Picture))
    command = variant(admit_variants.__name__)
    with Server(repository, f"--layout={layout}", command=command) as server:

        def rate(model: str, load: Shape = shape) -> float:
            run = generator.run(server.http_port, Traffic("http", files, model=model), load)
            if set(run.counts()) != {"ok"}:
                raise RuntimeError(f"not every request to {model} was answered: {run.counts()}")
            return round(run.images_per_second(), 1)

        def microseconds(load: Shape) -> dict[str, float]:
            seen = len(server.log)
            rate(TIMED, load)
            return _typical(server.log[seen:])

        rates: dict[str, list[float]] = {names.CLASSIFY: [], UNCHECKED: []}
        for model in rates:
            rate(model)
        for model in _TURNS:
            rates[model].append(rate(model))
        return {
            "at_peak": microseconds(shape),
            "one_caller": microseconds(replace(shape, in_flight=1)),
            "images_per_s": rates,
            "share_of_peak": round(1 - mean(rates[names.CLASSIFY]) / mean(rates[UNCHECKED]), 3),
        }


def _typical(log: str) -> dict[str, float]:
    """Medians over requests, each of which bears an equal part of its batch's time."""
    batches = np.array([json.loads(each) for each in re.findall(rf"{READING}(\[.*?\])", log)])
    requests = np.repeat(batches, batches[:, 0], axis=0)
    served, warm = np.median(requests[:, 1:] / requests[:, :1] / 1000, axis=0)
    return {"us": round(served), "us_warm": round(warm), "batch": float(np.median(requests[:, 0]))}
