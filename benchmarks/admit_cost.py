"""What admitting a JPEG costs: microseconds inside `execute`, and a share of the peak."""

import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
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

# A machine's speed moves by more than the step costs. In this order a steady drift favours
# neither model, and a jump spoils only its own round.
_ROUND = (names.CLASSIFY, UNCHECKED, UNCHECKED, names.CLASSIFY)
_SECONDS_IN_ROUNDS = 72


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

        for cold in (names.CLASSIFY, UNCHECKED):
            rate(cold)
        count = max(2, round(_SECONDS_IN_ROUNDS / len(_ROUND) / shape.seconds))
        rounds = [[rate(model) for model in _ROUND] for _ in range(count)]
        shares = [round(1 - (a + d) / (b + c), 3) for a, b, c, d in rounds]
        return {
            "at_peak": microseconds(shape),
            "one_caller": microseconds(replace(shape, in_flight=1)),
            "peak": round(mean((a + d) / 2 for a, _, _, d in rounds), 1),
            "share_of_peak": round(median(shares), 3),
            "share_by_round": shares,
        }


def _typical(log: str) -> dict[str, float]:
    """Medians over requests, each of which bears an equal part of its batch's time."""
    batches = np.array([json.loads(each) for each in re.findall(rf"{READING}(\[.*?\])", log)])
    requests = np.repeat(batches, batches[:, 0], axis=0)
    served, warm = np.median(requests[:, 1:] / requests[:, :1] / 1000, axis=0)
    return {"us": round(served), "us_warm": round(warm), "batch": float(np.median(requests[:, 0]))}
