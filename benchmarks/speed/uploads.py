"""The rate for each kind of upload beside its ceiling, and what slow files do to other callers.

python -m benchmarks.speed.uploads --images FOLDER
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pillow_heif
from PIL import Image, ImageOps

from labelport.machine.cores import usable_cores
from labelport.machine.gpus import find_gpus
from labelport.spec import DEFAULT_MODEL
from tests.support.servers import Server

from ..baselines import libraries, litserve_launcher, stages
from ..generator import API_KEY, Generator, Load, Stream, Traffic, saturating_callers
from ..photos import jpegs_in
from .repositories import build

Files = dict[str, tuple[Path, ...]]


class Kind(NamedTuple):
    size: tuple[int, int]
    suffix: str
    options: dict[str, Any]


_PHONE, _WEB, _JPEG = (4032, 3024), (500, 375), {"quality": 90}
_KINDS = {
    "12 MP JPEG": Kind(_PHONE, ".jpg", _JPEG),
    "12 MP JPEG, restart markers": Kind(_PHONE, ".jpg", _JPEG | {"restart_marker_rows": 1}),
    "12 MP progressive JPEG": Kind(_PHONE, ".jpg", _JPEG | {"progressive": True}),
    "12 MP HEIC": Kind(_PHONE, ".heic", {"quality": 50, "enc_params": {"preset": "ultrafast"}}),
    "500x375 JPEG": Kind(_WEB, ".jpg", _JPEG),
    "500x375 progressive JPEG": Kind(_WEB, ".jpg", _JPEG | {"progressive": True}),
    "500x375 PNG": Kind(_WEB, ".png", {}),
    "500x375 WebP": Kind(_WEB, ".webp", {}),
    "160x120 JPEG": Kind((160, 120), ".jpg", _JPEG),
    "100x75 PNG": Kind((100, 75), ".png", {}),
}
_FLOODS = ("12 MP HEIC", "12 MP progressive JPEG", "12 MP JPEG", "500x375 WebP")
_MODEST = ("500x375 JPEG", "100x75 PNG")
_TILES = 8


def _write(photos: tuple[Path, ...], folder: Path) -> Files:
    """A large picture is a mosaic, since an enlarged photo would compress far too well."""
    pillow_heif.register_heif_opener()
    images = [Image.open(each).convert("RGB") for each in photos]
    mosaic, tile = Image.new("RGB", _PHONE), (_PHONE[0] // _TILES, _PHONE[1] // _TILES)
    for at in range(_TILES**2):
        corner = (at % _TILES * tile[0], at // _TILES * tile[1])
        mosaic.paste(ImageOps.fit(images[at % len(images)], tile), corner)
    files: Files = {}
    for name, (size, suffix, options) in _KINDS.items():
        sources = [mosaic] if size == _PHONE else [ImageOps.fit(each, size) for each in images[:16]]
        files[name] = tuple(folder / f"{name} {at}{suffix}" for at in range(len(sources)))
        for image, path in zip(sources, files[name], strict=True):
            image.save(path, **options)
    return files


def _peaks(generator: Generator, port: int, protocol: Any, files: Files, load: Load) -> Any:
    """Few callers send large files, as many would only be refused."""
    few = Load(load.seconds, 4 * usable_cores(), warm_up=load.warm_up)
    return {
        name: generator.run(
            port, Traffic(protocol, paths), few if _KINDS[name].size == _PHONE else load
        ).images_per_second()
        for name, paths in files.items()
    }


def _fairness(
    generator: Generator, port: int, files: Files, modest: Load, callers: int
) -> Iterator[str]:
    yield "| A modest caller sends | Beside | p99, ms | Slowest, ms | Not answered |"
    yield "|---|---|--:|--:|--:|"
    flood = Load(modest.seconds, callers, warm_up=modest.warm_up)
    for name in _MODEST:
        for slow in (None, *_FLOODS):
            others = [Stream(port, Traffic("rest", files[slow]), flood)] if slow else []
            found = generator.run_together(
                Stream(port, Traffic("rest", files[name]), modest), *others
            )[0]
            counts, times = found.counts(), (f"{found.latency_ms(at):,.0f}" for at in (99, 100))
            failed = f"{sum(counts.values()) - counts.get('ok', 0)} of {sum(counts.values())}"
            yield f"| {name} | {slow or 'nobody'} | {' | '.join(times)} | {failed} |"


def _ceiling(repository: Path, files: tuple[Path, ...], seconds: float, on_gpu: bool) -> Any:
    rates = libraries.measure(files, seconds)
    # The GPU's hardware decodes no progressive JPEG.
    if on_gpu and files[0].suffix == ".jpg" and not Image.open(files[0]).info.get("progressive"):
        (rates["DALI"],) = stages.dali(repository, files, seconds, runs=1)
    return max(rates.items(), key=lambda each: each[1])


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.uploads", description=__doc__)
    add = parser.add_argument
    add("--images", type=Path, required=True, help="a folder of JPEGs")
    add("--model", default=DEFAULT_MODEL, help="a timm model, by Hub name or folder")
    add("--seconds", type=float, default=5, help="the length of a run")
    add("--flood-callers", type=int, default=8, help="how many callers send slow files")
    add("--no-rates", action="store_true", help="measure only the floods")
    add("--litserve-python", default=sys.executable, help="a Python with litserve and timm")
    add("--no-litserve", action="store_true", help="leave out the LitServe column")
    return parser.parse_args()


def main() -> None:
    args, gpus = _arguments(), len(find_gpus().usable)
    seconds, rival = args.seconds, dict.fromkeys(_KINDS, 0.0)
    load = Load(seconds, saturating_callers(gpus) // 2, warm_up=seconds / 3)
    if not (args.no_litserve or args.no_rates):
        litserve_launcher.require(args.litserve_python)
    with tempfile.TemporaryDirectory() as scratch, Generator() as generator:
        files = _write(jpegs_in(args.images), Path(scratch))
        repository = build(Path(scratch), args.model)
        with Server(repository, f"--api-key={API_KEY}", gateway=True) as server:
            modest = Load(2 * seconds, rate=1000 if gpus else 5, warm_up=load.warm_up)
            fairness = _fairness(generator, server.port, files, modest, args.flood_callers)
            print(*fairness, sep="\n", end="\n\n", flush=True)
            if args.no_rates:
                return
            ours = _peaks(generator, server.port, "rest", files, load)
        for config in (
            [] if args.no_litserve else litserve_launcher.configs(usable_cores(), bool(gpus))
        ):
            with litserve_launcher.running(
                config, args.litserve_python, args.model, bool(gpus)
            ) as port:
                found = _peaks(generator, port, "litserve", files, load)
            rival = {name: max(rival[name], found[name]) for name in files}
        print("| Images a second | labelport | Ceiling | Share | LitServe |\n|---|--:|--:|--:|--:|")
        for name, paths in files.items():
            library, most = _ceiling(repository, paths, seconds / 2, bool(gpus))
            cells = f"{ours[name]:,.1f} | {most:,.1f} ({library}) | {ours[name] / most:.0%}"
            print(
                f"| {name} | {cells} | {f'{rival[name]:,.1f}' if rival[name] else ''} |", flush=True
            )


if __name__ == "__main__":
    main()
