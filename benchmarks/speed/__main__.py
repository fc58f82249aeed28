"""Measure the server, each stage alone and LitServe, in one run on one machine.

    python -m benchmarks.speed --images FOLDER

It prints a table, and writes speed.json and speed.png to --output.
"""

import argparse
import json
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from labelport.machine.cores import usable_cores
from labelport.machine.gpus import find_gpus
from labelport.spec import DEFAULT_MODEL

from ..baselines import litserve_launcher
from ..generator import Generator
from ..photos import jpegs_in
from . import report
from .measurements import Benchmark
from .repositories import build

_GPU_VARIANTS = ("--layout ensemble", "--jpeg-decoder hardware-trusted", "--jpeg-decoder cuda")


def _machine(on_gpu: bool) -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    packages = ("labelport", "nvidia-pytriton", "nvidia-dali-cuda120", "onnxruntime-gpu")
    return {
        "cpu": next(names, platform.machine()),
        "cores": usable_cores(),
        "gpus": [gpu.name for gpu in find_gpus().usable if on_gpu],
        "versions": {name: version(name) for name in packages},
    }


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--images", type=Path, required=True, help="a folder of JPEGs")
    add("--model", default=DEFAULT_MODEL, help="a timm model, by Hub name or folder")
    add("--device", choices=["cpu", "gpu"], default="gpu" if find_gpus().usable else "cpu")
    add("--output", type=Path, default=Path("benchmark-results"), help="a folder for the results")
    add("--seconds", type=float, help="the length of a run: 2 on a GPU, 10 on the CPU")
    add("--runs", type=int, default=3, help="how many runs each row is the median of")
    add("--litserve-python", default=sys.executable, help="a Python with litserve and timm")
    add("--no-litserve", action="store_true", help="leave out the LitServe rows")
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    on_gpu, photos = args.device == "gpu", jpegs_in(args.images)
    if not args.no_litserve:
        litserve_launcher.require(args.litserve_python)
    args.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Generator() as generator:
        repository = build(Path(scratch), args.model, f"--device={args.device}")
        seconds = args.seconds or (2 if on_gpu else 10)
        benchmark = Benchmark(generator, repository, photos, on_gpu, seconds, args.runs)
        figures = benchmark.figures
        figures |= {"format_version": 1, "model": args.model, "machine": _machine(on_gpu)}
        try:
            benchmark.default_server()
            benchmark.stages_alone()
            if not args.no_litserve:
                benchmark.litserve(args.litserve_python, args.model)
            if on_gpu:
                for variant in _GPU_VARIANTS:
                    benchmark.server_with(variant, *variant.split())
            else:
                benchmark.server_with("--int8", f"--int8={args.images}")
        finally:
            (args.output / "speed.json").write_text(json.dumps(figures, indent=1))
    report.plot(figures, args.output / "speed.png")
    print(report.table(figures))


if __name__ == "__main__":
    main()
