"""The peak rate of several models, beside their stages alone and LitServe.

    python -m benchmarks.speed.models --images FOLDER [MODEL ...]

It needs the `export` extra and litserve.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from labelport.machine.cores import usable_cores
from labelport.machine.gpus import find_gpus
from tests.support.servers import Server

from ..baselines import litserve_launcher, stages
from ..generator import API_KEY, Generator, Load, Traffic, saturating_callers
from ..photos import answers_at_rest, jpegs_in
from .repositories import build

_MODELS = (
    "timm/convnext_tiny.fb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "google/vit-base-patch16-224",
)
_RUNS = 3


def _row(model: str, photos: tuple[Path, ...], seconds: float) -> str:
    def peak(port: int, traffic: Traffic, callers: int) -> float:
        load = Load(seconds, callers, warm_up=seconds / 4)
        runs = [generator.run(port, traffic, load) for _ in range(1 + _RUNS)]
        return median(each.images_per_second() for each in runs[1:])

    gpus = len(find_gpus().usable)
    with tempfile.TemporaryDirectory() as scratch, Generator() as generator:
        repository = build(Path(scratch), model)
        with Server(repository, f"--api-key={API_KEY}", gateway=True) as server:
            traffic = Traffic("rest", photos, answers_at_rest(server.http_url, photos))
            ours = peak(server.port, traffic, saturating_callers(gpus))
        onnx = median(stages.onnx(repository, seconds / 2, _RUNS))
        dali = median(stages.dali(repository, photos, seconds / 2, _RUNS))
        config = litserve_launcher.configs(usable_cores(), bool(gpus))[0]
        with litserve_launcher.running(config, sys.executable, model, bool(gpus)) as port:
            rival = peak(port, Traffic("litserve", photos), config.callers)
    alone = f"{onnx:,.0f} | {dali:,.0f} | {ours / min(onnx, dali):.0%}"
    return f"| `{model}` | {ours:,.0f} | {alone} | {rival:,.0f} | {ours / rival:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.models", description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS, help="names on the Hub, or folders")
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEGs")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a run")
    args = parser.parse_args()
    litserve_launcher.require(sys.executable)
    alone = "ONNX Runtime alone | DALI alone | Share of the slower"
    print(f"| Images a second | labelport | {alone} | LitServe | Times LitServe |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for model in args.models:
        print(_row(model, jpegs_in(args.images), args.seconds), flush=True)


if __name__ == "__main__":
    main()
