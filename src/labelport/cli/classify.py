"""`labelport classify`."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from labelport_client import Client, Result, async_client, contract

from ..errors import CannotRun
from ..files import images_under
from . import options as o
from .output import plain, say

_PROGRESS_AFTER = 1.0
_WIDEST_NAME = 60


def classify(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Image files, and folders of them.")
    ],
    url: o.Url = contract.DEFAULT_URL,
    top_k: Annotated[int, o.flag("top-k", "Labels an image.", min=1)] = 5,
    as_json: o.Json = False,
    concurrency: Annotated[
        int, o.flag("concurrency", "Requests in flight.", min=1)
    ] = async_client.CONCURRENCY,
    timeout: Annotated[
        float, o.flag("timeout", "Seconds an image may take, retries included.")
    ] = async_client.TIMEOUT,
    max_bytes: Annotated[
        int, o.flag("max-bytes", "The largest file to send.", min=1)
    ] = async_client.MAX_BYTES,
) -> None:
    """Classify images with a running server."""
    files = [file for source in sources for file in _files(source)]
    width = min(_WIDEST_NAME, max(cell_len(plain(name)) for name in [*files, "FILE"]))
    failed = 0
    with Client(url, timeout=timeout, max_bytes=max_bytes) as client:
        if not client.is_ready():
            raise CannotRun(f"no server is ready at {url}; run `labelport serve`, or check --url")
        if not as_json:
            print(f"{'FILE':{width}}   SCORE  LABEL")
        results = client.classify_many(files, top_k, concurrency=concurrency)
        for result in _with_progress(results, len(files)):
            failed += result.error is not None
            print(_json_line(result) if as_json else _table_rows(result, width), flush=True)
    if failed:
        say(f"{failed} of {len(files)} images failed.")
        raise typer.Exit(1)


def _files(source: str) -> list[str]:
    if not Path(source).is_dir():
        return [source]
    if found := [str(path) for path in images_under(Path(source))]:
        return found
    raise CannotRun(f"there are no images in {source}")


def _with_progress(results: Iterator[Result], total: int) -> Iterator[Result]:
    console = Console(stderr=True, soft_wrap=True)
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        # Rich would otherwise send piped results to the terminal, along with the bar.
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    task = progress.add_task("Classifying", total=total)
    show_at = time.monotonic() + _PROGRESS_AFTER
    try:
        for result in results:
            yield result
            progress.advance(task)
            if time.monotonic() > show_at:
                progress.start()
    finally:
        if progress.live.is_started:
            progress.stop()


def _json_line(result: Result) -> str:
    if result.error:
        error = {"code": result.error.code, "message": result.error.message}
        return json.dumps({"file": result.source, "error": error})
    predictions = [asdict(prediction) for prediction in result.predictions]
    return json.dumps({"file": result.source, "predictions": predictions})


def _table_rows(result: Result, width: int) -> str:
    name = plain(str(result.source))
    cells = [f"{each.score:6.1%}  {plain(each.label)}" for each in result.predictions]
    if result.error:
        cells = [f" error  {plain(str(result.error))}"]
    if cell_len(name) > width:
        return "\n".join([name, *(f"{'':{width}}  {cell}" for cell in cells)])
    names = [set_cell_size(name, width)] + [" " * width] * (len(cells) - 1)
    return "\n".join(f"{left}  {right}" for left, right in zip(names, cells, strict=True))
