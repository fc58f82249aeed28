"""Measure what the gateway costs, with a key, its log and its metrics all on.

    python -m benchmarks.gateway --images FOLDER

One worker stands in front of a stub that answers at once. docs/gateway.md has the current figures.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import median

from . import meters
from .load import Generator, Shape
from .payloads import API_KEY, Traffic
from .photos import jpegs_in
from .serving import Gateway
from .stub import Stub


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEGs")
    parser.add_argument("--seconds", type=float, default=4)
    args = parser.parse_args()
    direct = Traffic("http", jpegs_in(args.images))
    rest = replace(direct, protocol="rest")
    added: list[float] = []
    rates: list[float] = []
    per_core: list[float] = []
    with (
        Generator(1) as generator,
        Stub() as stub,
        Gateway(stub.http_url, env={"LABELPORT_API_KEY": API_KEY}) as gateway,
    ):
        for _ in range(3):
            lone = Shape(args.seconds / 2, in_flight=1)
            through = generator.run(gateway.port, rest, lone).milliseconds(50)
            added.append(
                round(through - generator.run(stub.http_port, direct, lone).milliseconds(50), 2)
            )
            used = meters.cpu_seconds(gateway.family())
            run = generator.run(gateway.port, rest, Shape(args.seconds, in_flight=32))
            per_core.append(
                round(run.counts()["ok"] / (meters.cpu_seconds(gateway.family()) - used))
            )
            rates.append(round(run.images_per_second()))
    figures = {"added_ms": added, "requests_per_s": rates, "requests_per_core_second": per_core}
    print(
        json.dumps({name: {"median": median(runs), "runs": runs} for name, runs in figures.items()})
    )


if __name__ == "__main__":
    main()
