"""The routes of Hugging Face's inference endpoints and of TorchServe."""

import base64
import json
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from labelport_client import BadRequest, NotAnImage, contract

from . import schemas
from .failures import ModelNotFound, ModelVersionNotFound
from .routes import classify_image, one_image
from .uploads import Upload, read_body
from .upstream import Upstream

_TOP_K = 5
# What TorchServe calls a model's version when nobody has chosen one.
_ANY_VERSION = ("", "1", "1.0")
_DESCRIBED = {"tags": ["Drop-in"], "openapi_extra": schemas.takes_images(None)["openapi_extra"]}


def add_routes(app: FastAPI, upstream: Upstream) -> None:
    classify = partial(classify_image, upstream)

    @app.post("/", include_in_schema=False)
    @app.post("/predict", **_DESCRIBED)
    async def hugging_face(request: Request) -> Response:
        """For `InferenceClient.image_classification`: a file, or JSON with it in base64."""
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            data, top_k = await one_image(request, upstream), _TOP_K
        else:
            limits = await upstream.limits()
            most = limits.max_bytes * 4 // 3 + 4096
            body = await read_body(request, most, limits, limits.too_large())
            data, top_k = _from_json(body) if body[:64].lstrip()[:1] == b"{" else (body, _TOP_K)
            data = Upload(size=len(data), chunks=[data]).content(limits)
            request.scope["visit"].count(1)
        found = await classify(request, data, top_k)
        return JSONResponse([{"label": each.label, "score": each.score} for each in found])

    @app.put("/predictions/{model}/{version}", include_in_schema=False)
    @app.post("/predictions/{model}/{version}", include_in_schema=False)
    @app.put("/predictions/{model}", include_in_schema=False)
    @app.post("/predictions/{model}", **_DESCRIBED)
    async def torchserve(request: Request, model: str) -> Response:
        """As TorchServe's image classifier answers. The model is `classify`."""
        if model != contract.MODEL:
            raise ModelNotFound(f"Model not found: {model}")
        found = await classify(request, await one_image(request, upstream), _TOP_K)
        version = request.path_params.get("version", "")
        if version not in (*_ANY_VERSION, found.model_version):
            raise ModelVersionNotFound(
                f"Model version: {version} does not exist for model: {model}"
            )
        scores: dict[str, float] = {}
        for each in found:
            scores[f"{each.label} ({each.index})" if each.label in scores else each.label] = (
                each.score
            )
        return JSONResponse(scores)

    @app.get("/ping", tags=["Drop-in"])
    async def ping() -> Response:
        """As TorchServe answers."""
        ready = await upstream.is_ready()
        return JSONResponse({"status": "Healthy" if ready else "Unhealthy"}, 200 if ready else 500)


def _from_json(body: bytes) -> tuple[bytes, int]:
    try:
        told = json.loads(body)
        text, top_k = told["inputs"].strip(), (told.get("parameters") or {}).get("top_k")
    except (ValueError, KeyError, AttributeError, RecursionError):
        raise BadRequest('expected {"inputs": "<base64>", "parameters": {"top_k": 5}}') from None
    if top_k is not None and (type(top_k) is not int or top_k < 1):
        raise BadRequest("top_k must be a whole number above 0")
    if text[:8].lower().startswith(("http://", "https://")):
        raise NotAnImage("inputs is a URL, which is never fetched; send the picture's bytes")
    try:
        text = text.partition(",")[2] if text.startswith("data:") else text
        return base64.b64decode("".join(text.split()), validate=True), top_k or _TOP_K
    except ValueError:
        raise BadRequest("inputs is not base64") from None
