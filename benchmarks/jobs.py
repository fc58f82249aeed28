"""Measure bulk jobs and views against a running server on this machine.

    python -m benchmarks.jobs --images FOLDER [--url http://127.0.0.1:8000]

It prints a line of JSON for each part.
"""

import argparse
import io
import itertools
import json
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

from labelport_client import Client, View, contract
from labelport_client.transports import split_url
from tests.support import records
from tests.support.servers import LABELPORT, wait_for

from . import resource_usage
from .generator import Generator, Load, Traffic, saturating_callers
from .photos import answers_at_rest, jpegs_in

_LINES = 3_700_000
_REPEATS = 7
_KINDS = ("list", "parquet", "arrow", "tfrecord", "tar", "recordio", "lmdb")
# A record source is one shard, linked to under this many names.
_SHARD_IMAGES, _SHARDS = 2048, 1000


def peak_rate(url: str, files: tuple[Path, ...], seconds: float) -> float:
    traffic = Traffic("http", files, answers_at_rest(url, files))
    with Client(url) as client, Generator() as generator:
        info = client.model_info()
        callers = saturating_callers(gpus=1 if info and info.device == "gpu" else 0)
        load = Load(seconds, callers, warm_up=seconds / 4)
        return generator.run(split_url(url).port or 80, traffic, load).images_per_second()


def write_source(kind: str, files: tuple[Path, ...], folder: Path) -> Path:
    """A source of millions of images, which takes little room on the disk."""
    if kind == "list":
        lines = itertools.cycle([f"{file.absolute()} 0\n" for file in files])
        with (folder / "list.txt").open("w") as file:
            file.writelines(itertools.islice(lines, _LINES))
        return folder / "list.txt"
    cycle = itertools.islice(itertools.cycle(files), _SHARD_IMAGES)
    # Bytes after a JPEG's end make each one differ, or Parquet would store repeats only once.
    images = [path.read_bytes() + b"%d" % n for n, path in enumerate(cycle)]
    shard = folder / "shard"
    if kind == "lmdb":
        records.write_lmdb(shard, *(records.message((4, each), (5, 0), (7, 1)) for each in images))
    else:
        shard.write_bytes(_packed(kind, images))
    for n in range(_SHARDS):
        (folder / f"shard-{n}").symlink_to(shard)
    return folder / f"shard-{{0..{_SHARDS - 1}}}"


def _packed(kind: str, images: list[bytes]) -> bytes:
    if kind == "tar":
        return records.tar({f"{n}.jpg": each for n, each in enumerate(images)})
    if kind == "tfrecord":
        return records.tfrecord(*({"image": each} for each in images))
    if kind == "recordio":
        return records.recordio(*((each, 0) for each in images))
    rows = [{"image": {"bytes": each, "path": None}, "label": 0} for each in images]
    return records.arrow(rows, "stream" if kind == "arrow" else kind, group_rows=100)


def bulk(
    url: str, files: tuple[Path, ...], kind: str, seconds: float, peak: float
) -> dict[str, Any]:
    """Watch the start of a `labelport classify` job on a very large source, then stop it."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = write_source(kind, files, Path(folder)), Path(folder, "out.jsonl")
        began = time.monotonic()
        job = subprocess.Popen(
            [*LABELPORT, "classify", source, f"--output={output}", f"--url={url}"]
        )
        try:
            wait_for(lambda: output.exists() and output.stat().st_size, "the first row")
            first, samples = time.monotonic() - began, []
            for _ in range(5):
                time.sleep(seconds / 4)
                family = [parent := psutil.Process(job.pid), *parent.children()]
                rows = output.read_bytes().count(b"\n")
                samples.append((time.monotonic(), rows, resource_usage.memory_mib(family)))
        finally:
            job.kill()
            job.wait()
        if errors := output.read_bytes().count(b'"error"'):
            raise SystemExit(f"the job on {kind} wrote {errors} error rows")
    rate = (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
    return {
        "source": kind,
        "first_row_s": round(first, 2),
        "images_per_s": round(rate, 1),
        "share_of_peak": round(rate / peak, 2),
        "rows_and_mib": [sample[1:] for sample in samples],
    }


def views(url: str, photo: Path) -> dict[str, Any]:
    """Triton's own compute times, for the same eight views in one request and in eight."""
    large = Image.open(photo).convert("RGB").resize((4000, 3000), Image.Resampling.BICUBIC)
    large.save(encoded := io.BytesIO(), "JPEG", quality=90)
    data, found = encoded.getvalue(), {}
    with Client(url) as client:
        for side in (224, 1000, 2500):
            eight = [View(1300 + 200 * n, 1300 + 50 * n, side, side) for n in range(8)]
            ways = {"together": [eight], "apart": [[view] for view in eight]}
            taken = {}
            for way, requests in ways.items():
                for repeat in range(-4, _REPEATS):
                    if not repeat:
                        before = _compute_ms(url, "admit_views", "cut")
                    for some in requests:
                        client.pixels(data, some)
                taken[way] = (_compute_ms(url, "admit_views", "cut") - before) / _REPEATS
            found[f"views of {side} pixels"] = {way: round(ms, 1) for way, ms in taken.items()}
        client.pixels(data)
        before = _compute_ms(url, "admit", "preprocess")
        for _ in range(8 * _REPEATS):
            client.pixels(data)
        whole = (_compute_ms(url, "admit", "preprocess") - before) / _REPEATS
    return found | {"eight whole pictures through preprocess": round(whole, 1)}


def _compute_ms(url: str, *steps: str) -> float:
    with urllib.request.urlopen(f"{url}/v2/models/stats") as reply:
        models = [each for each in json.load(reply)["model_stats"] if each["name"] in steps]
    parts = ("compute_input", "compute_infer", "compute_output")
    return float(
        sum(each["inference_stats"][part]["ns"] for each in models for part in parts) / 1e6
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEGs")
    parser.add_argument(
        "--url", default=contract.DEFAULT_URL, help="the server's --http-port, as a URL"
    )
    parser.add_argument("--seconds", type=float, default=40, help="how long the job is watched")
    parts = ("views", *_KINDS)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="what to measure")
    args = parser.parse_args()
    files = jpegs_in(args.images)
    if "views" in args.parts:
        print(json.dumps({"views": views(args.url, files[0])}), flush=True)
    if kinds := [kind for kind in _KINDS if kind in args.parts]:
        peak = peak_rate(args.url, files, args.seconds / 2)
        for kind in kinds:
            print(json.dumps({"bulk": bulk(args.url, files, kind, args.seconds, peak)}), flush=True)


if __name__ == "__main__":
    main()
