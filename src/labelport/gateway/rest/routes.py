"""labelport's own routes that classify."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import numpy as np
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from labelport_client import (
    BadRequest,
    LabelportError,
    Prediction,
    Predictions,
    TooLarge,
    View,
    contract,
)
from labelport_client.results import require_scores
from labelport_client.views import views_from_text

from ...runtime import names
from ..core.service import Core, best_classes
from ..http.body import UploadLimits
from . import schemas
from .uploads import Upload, read_uploads

T = TypeVar("T")

CLASSIFY_ROUTE = "/v1/classify"
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_PLAIN_QUERY = re.compile(rb"(?:top_k=([1-9]\d{0,8}))?(?:&?model=[\w.-]+)?")
_MOST_VIEWS = 256

TopK = Annotated[int, Query(ge=1, description="How many labels to return for each image.")]
FiveCrop = Annotated[bool, Query(description="Use the centre and the four corners of the picture.")]
Quality = Annotated[
    int | None,
    Query(ge=1, le=100, description="Recompress the picture at this JPEG quality first."),
]


async def _views(
    view: Annotated[list[str] | None, Query(description="X,Y,WIDTH[,HEIGHT[,ANGLE]]")] = None,
    box: Annotated[list[str] | None, Query(description="LEFT,TOP,WIDTH,HEIGHT")] = None,
    focus: Annotated[str | None, Query(description="X,Y: nested squares around it.")] = None,
    sizes: Annotated[
        str | None, Query(description="The side of each nested square: 640,400,240")
    ] = None,
    angle: Annotated[float, Query(description="Degrees to turn the squares clockwise.")] = 0,
) -> list[View]:
    views = views_from_text(view or (), box or (), focus, sizes, angle)
    if len(views) > _MOST_VIEWS:
        raise TooLarge(f"the request holds {len(views)} views; the limit is {_MOST_VIEWS}")
    return views


GivenViews = Annotated[list[View], Depends(_views)]


async def one_image(request: Request, images: int = 1) -> bytes:
    """Read the request's one file, and take `images` places in the queue for it."""
    limits = await UploadLimits.of(core := request.scope["core"])
    first, *others = await read_uploads(request, limits)
    if others:
        raise BadRequest("this route takes one file; send several to /v1/classify/batch")
    request.scope["tracker"].count_images(core.queue, images)
    return first.content(limits)


async def forward(request: Request, data: bytes, work: Callable[[], Awaitable[T]], model: str) -> T:
    core: Core = request.scope["core"]
    return await core.forward(
        request.scope["tracker"], [np.frombuffer(data, np.uint8)], work, model
    )


async def classify_image(
    request: Request, data: bytes, top_k: int, five_crop: bool = False, quality: int | None = None
) -> dict[str, Any]:
    """Classify one file, and return the JSON of its answer."""
    core, tracker = request.scope["core"], request.scope["tracker"]
    is_whole = not five_crop and quality is None
    if is_whole and (found := await core.run_in_batch(tracker, [np.frombuffer(data, np.uint8)])):
        model, outputs = found
        best = best_classes(outputs[names.PROBABILITIES][0], top_k)
        require_scores(score for _, score in best)
        top = Predictions(
            [Prediction(at, model.labels[at], round(score, 6)) for at, score in best],
            model.info.version,
            outputs[names.UNFAMILIAR].item() if names.UNFAMILIAR in outputs else None,
        )
    else:
        await core.require("classes")
        classify = core.upstream.client.classify
        work = partial(classify, data, top_k, five_crop=five_crop, jpeg_quality=quality)
        top = await forward(
            request, data, work, contract.MODEL if is_whole else contract.VIEWS_MODEL
        )
        tracker.model_version = top.model_version
    if data != contract.PROBE_IMAGE:
        core.count_answer(top[0].index, top[0].score, top.unfamiliar)
    return top.as_json() | {"model_version": top.model_version}


def add_routes(app: FastAPI) -> None:
    @app.post(CLASSIFY_ROUTE, tags=["Images"], **schemas.takes_images(schemas.Classified))
    async def classify(
        request: Request, top_k: TopK = 5, five_crop: FiveCrop = False, jpeg_quality: Quality = None
    ) -> Response:
        """Classify the body, or the file of a form. Several files get the answer of a batch."""
        return await _answer(request, top_k, five_crop, jpeg_quality)

    @app.post(
        "/v1/classify/batch",
        tags=["Images"],
        **schemas.takes_images(schemas.Results, form_first=True),
    )
    async def classify_batch(
        request: Request, top_k: TopK = 5, five_crop: FiveCrop = False, jpeg_quality: Quality = None
    ) -> Response:
        """Classify the files of a form. Each gets its predictions or its own error, in order."""
        return await _answer(request, top_k, five_crop, jpeg_quality, batch=True)

    @app.post("/v1/views", tags=["Images"], **schemas.takes_images(schemas.Views))
    async def classify_views(
        request: Request, views: GivenViews, top_k: TopK = 5, jpeg_quality: Quality = None
    ) -> Response:
        """Classify parts of one picture, which is decoded once."""
        if not views:
            raise BadRequest("give at least one view, box or focus")
        core, data = request.scope["core"], await one_image(request, len(views))
        await core.require("classes")
        classify = core.upstream.client.classify_views
        work = partial(classify, data, views, top_k, jpeg_quality=jpeg_quality)
        found = await forward(request, data, work, contract.VIEWS_MODEL)
        version = request.scope["tracker"].model_version = found[0].model_version
        rows = [
            {"view": view.as_json()} | top.as_json() for view, top in zip(views, found, strict=True)
        ]
        return JSONResponse({"views": rows, "model_version": version})


def fast_path(otherwise: ASGIApp) -> ASGIApp:
    """Takes the commonest request past FastAPI, whose routing and checks would double its cost."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope["path"] == CLASSIFY_ROUTE and scope["method"] == "POST"
        if not (is_ours and (query := _PLAIN_QUERY.fullmatch(scope["query_string"]))):
            return await otherwise(scope, receive, send)
        scope["tracker"].route = CLASSIFY_ROUTE
        response = await _answer(Request(scope, receive), int(query[1] or 5))
        return await response(scope, receive, send)

    return app


async def _answer(
    request: Request,
    top_k: int,
    five_crop: bool = False,
    quality: int | None = None,
    *,
    batch: bool = False,
) -> Response:
    limits = await UploadLimits.of(core := request.scope["core"])
    uploads = await read_uploads(request, limits, batch=batch)
    request.scope["tracker"].count_images(core.queue, len(uploads))
    if not batch and len(uploads) == 1:
        found = await classify_image(request, uploads[0].content(limits), top_k, five_crop, quality)
        return Response(_JSON(found).encode(), media_type="application/json")
    classify = partial(classify_image, request, top_k=top_k, five_crop=five_crop, quality=quality)
    results = (_result(upload, limits, classify) for upload in uploads)
    return JSONResponse({"results": await asyncio.gather(*results)})


async def _result(
    upload: Upload,
    limits: UploadLimits,
    classify: Callable[[bytes], Awaitable[dict[str, Any]]],
) -> dict[str, Any]:
    try:
        return {"file": upload.name} | await classify(upload.content(limits))
    except LabelportError as error:
        return {"file": upload.name, "error": error.as_json()}
