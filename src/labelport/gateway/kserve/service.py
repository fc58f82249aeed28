"""Answer KServe's calls, whether they came over HTTP or gRPC."""

import re
from functools import partial
from typing import Any

from labelport_client import BadRequest, Unavailable
from labelport_client.tensors import Tensor

from ...runtime import names
from ..core.labels import Labels, classify_with
from ..core.model import Model
from ..core.models import Models
from ..core.tracker import RequestTracker
from ..errors import ModelNotFound, ModelVersionNotFound
from ..http.body import UploadLimits
from ..triton import TritonError, model_path
from .inference import InferRequest, InferResponse, check_outputs, read_inputs, respond, take_texts

_VERSION = re.compile(r"[0-9]{0,18}")


class KServe:
    """Only the public models can be called or asked about. Statistics also show their steps."""

    def __init__(self, models: Models) -> None:
        self._models = models

    def model_for(self, name: str) -> Model:
        return self._find(name)[0]

    async def infer(self, request: InferRequest, tracker: RequestTracker) -> InferResponse:
        model, task = self._find(request.model, request.version)
        tracker.model = model.name
        described = await model.describe()
        info = described.info
        if request.version not in ("", described.number):
            raise _unknown_version(request.model, request.version)
        if task == names.PREVIEW and info.can_leak_pixels:
            raise BadRequest(f"this decoder can show others' pixels; call '{names.CUT_VIEWS}'")
        check_outputs(task, request.outputs)
        texts, inputs = take_texts(task, request.inputs)
        if texts is not None and task == names.EMBED:
            if inputs:
                raise BadRequest("with TEXT, send no other input")
            vectors, described = await model.embed_texts(texts, tracker)
            return InferResponse(described.number, [Tensor.of(names.EMBEDDING, vectors)])
        ask, files = read_inputs(task, inputs, UploadLimits.of(info))
        tracker.count_images(min(len(files) * ask.results, info.max_images))
        labels = None if texts is None else Labels(texts)
        run = partial(model.run, files=files, tracker=tracker)
        return respond(task, await classify_with(labels, model, ask, run, tracker), request.outputs)

    async def server_metadata(self) -> Any:
        return await _read(self._models.default, "/v2")

    async def metadata(self, name: str, version: str) -> Any:
        return await self._describe(name, version, "")

    async def config(self, name: str, version: str) -> Any:
        config = await self._describe(name, version, "/config")
        # Tools such as perf_analyzer would go on to ask about the steps.
        config.pop("ensemble_scheduling", None)
        config["platform"] = ""
        return config

    async def statistics(self, name: str = "", version: str = "") -> Any:
        entries = await self._models.statistics()
        if name:
            entries = [each for each in entries if each["name"] == name]
            if not entries:
                # It is unknown, or else not running.
                await self.model_for(name).describe()
        if version:
            entries = [each for each in entries if each["version"] == version]
            if not entries:
                raise _unknown_version(name, version)
        return {"model_stats": entries}

    async def require_ready(self, name: str = "", version: str = "") -> None:
        if name:
            model, task = self._find(name, version)
            try:
                await model.triton.read(f"{model_path(task, version)}/ready")
            except TritonError:
                raise BadRequest(f"the model '{name}' is not ready in that version") from None
        elif not await self._models.is_ready():
            raise Unavailable("the server is not ready")

    async def _describe(self, name: str, version: str, suffix: str) -> Any:
        model, task = self._find(name, version)
        try:
            document = await model.triton.read_json(model_path(task, version) + suffix)
        except TritonError:
            raise _unknown_version(name, version) from None
        return document | {"name": name}

    def _find(self, name: str, version: str = "") -> tuple[Model, str]:
        """The model, and what is asked of it."""
        if name not in self._models.public:
            unknown = f"Request for unknown model: '{name[:200]}' is not found"
            raise ModelNotFound(f"{unknown}; {self._models.known}")
        if not _VERSION.fullmatch(version):
            raise BadRequest("a model's version is a whole number")
        return self._models.public[name]


async def _read(model: Model, path: str) -> Any:
    try:
        return await model.triton.read_json(path)
    except TritonError:
        raise Unavailable("the server is not ready") from None


def _unknown_version(name: str, version: str) -> ModelVersionNotFound:
    which = f"version {version[:20]} " if version else ""
    return ModelVersionNotFound(f"Request for unknown model: '{name[:200]}' {which}is not found")
