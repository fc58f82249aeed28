"""The routes that give more than a label: embeddings, heat maps, and what the network gets."""

import asyncio
import io
import json
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse

from labelport_client import Explanation, Pixels, TooLarge, Unavailable, View, contract
from labelport_client.drawing import Rgb, as_png
from labelport_client.results import require_numbers

from ...runtime import names
from . import schemas
from .routes import FiveCrop, GivenViews, Quality, forward, one_image

_MOST_PIXELS = 32 * 512**2


class NumbersOrPng(StrEnum):
    NUMBERS = "numbers"
    PNG = "png"


Format = Annotated[NumbersOrPng, Query(description="With png, the answer is a picture.")]


def add_routes(app: FastAPI) -> None:
    @app.post("/v1/embed", tags=["Images"], **schemas.takes_images(schemas.Embedded))
    async def embed(request: Request) -> Response:
        """The features that enter the classifier."""
        core, tracker, data = (
            request.scope["core"],
            request.scope["tracker"],
            await one_image(request),
        )
        if found := await core.run_in_batch(tracker, [np.frombuffer(data, np.uint8)], embeds=True):
            values = found[1][names.EMBEDDING][0].tolist()
            require_numbers(values)
        else:
            work = partial(core.upstream.client.embed, data)
            values = await forward(request, data, work, contract.EMBED_MODEL)
            tracker.model_version = values.model_version
        # Nine digits hold a float32 exactly, in half the text that `json` would write.
        numbers = ",".join(["%.9g"] * len(values)) % tuple(values)
        body = f'{{"embedding":[{numbers}],"model_version":{json.dumps(tracker.model_version)}}}'
        return Response(body, media_type="application/json")

    @app.post("/v1/explain", tags=["Images"], **schemas.takes_images(Explanation))
    async def explain(
        request: Request,
        index: Annotated[int | None, Query(ge=0, description="The class, if not the best.")] = None,
        format: Format = NumbersOrPng.NUMBERS,
    ) -> Response:
        """Where the evidence for a class lies, as numbers or drawn over the model's crop."""
        data = await one_image(request)
        work = partial(request.scope["core"].upstream.client.explain, data, index)
        found = await forward(request, data, work, contract.EXPLAIN_MODEL)
        request.scope["tracker"].model_version = found.model_version
        if format is NumbersOrPng.NUMBERS:
            return JSONResponse(asdict(found))
        return await _png(await asyncio.to_thread(found.over, await _pixels(request, data, [])))

    @app.post("/v1/pixels", tags=["Images"], response_class=Response, **schemas.takes_images(None))
    async def pixels(
        request: Request,
        views: GivenViews,
        size: Annotated[int | None, Query(description="The height of each result.")] = None,
        five_crop: FiveCrop = False,
        jpeg_quality: Quality = None,
        format: Format = NumbersOrPng.NUMBERS,
    ) -> Response:
        """What the network gets: a NumPy `.npy` file of normalized [n, 3, height, width] floats.

        As a PNG, the results lie side by side.
        """
        data = await one_image(request, len(views) or 1)
        found = await _pixels(
            request, data, views, size, five_crop=five_crop, jpeg_quality=jpeg_quality
        )
        if format is NumbersOrPng.PNG:
            return await _png(await asyncio.to_thread(lambda: np.hstack(list(found.rgb))))
        np.save(file := io.BytesIO(), found.tensor, allow_pickle=False)
        return Response(file.getvalue(), media_type="application/octet-stream")


async def _pixels(
    request: Request, data: bytes, views: list[View], size: int | None = None, **options: Any
) -> Pixels:
    core = request.scope["core"]
    if (model := await core.info()) is None:
        raise Unavailable("the model is not running, or its repository has no previews")
    side = size or model.size
    if len(views) * side**2 > _MOST_PIXELS:
        raise TooLarge(f"at a size of {side}, ask for {_MOST_PIXELS // side**2} views at most")
    if model.hardware_decoder and size is None:
        # Unpadded, that decoder can show another caller's pixels. A size picks the other one.
        size = model.size
    work = partial(core.upstream.client.pixels, data, views, size=size, **options)
    found: Pixels = await forward(request, data, work, contract.CUT_MODEL)
    request.scope["tracker"].model_version = found.model.version
    return found


async def _png(rgb: Rgb) -> Response:
    return Response(await asyncio.to_thread(as_png, rgb), media_type="image/png")
