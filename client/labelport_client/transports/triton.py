"""What Triton's HTTP and gRPC protocols have in common: tensors, classes and model descriptions."""

import json
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import contract
from ..contract import INFO_PARAMETER, INPUT, MODEL, OUTPUT, PIXELS, VIEWS_MODEL
from ..errors import BadRequest, NotAnImage
from ..results import Embedding, Explanation, Matches, ModelInfo, Prediction, Predictions
from ..tensors import Inferred, Tensor
from ..views import WHOLE, Cut

_MOST_CLASSES = 2**31 - 1
_EMBEDDING = "EMBEDDING"
_UNFAMILIAR = "UNFAMILIAR"
_ACCEPTED = "ACCEPTED"
# How long a model's description is kept. A restarted Triton can give the same version number to
# another model, but a restart takes longer than this.
_INFO_SECONDS = 1.0
# How much longer other callers may use it, while one of them asks again.
_REFRESH_SECONDS = 0.25
_TRIES_DURING_AN_UPDATE = 3


class _Known(NamedTuple):
    info: ModelInfo | None
    expires: float


class TritonTransport(ABC):
    def __init__(self, model: str) -> None:
        self.model = model
        self._known: dict[tuple[str, str], _Known] = {}
        # All the labels of one model version, once an accepted label has needed them.
        self._labels: dict[str, dict[int, str]] = {}

    @abstractmethod
    async def infer(
        self, model: str, inputs: Sequence[Tensor], outputs: Mapping[str, int]
    ) -> Inferred:
        """Each output comes with how many classes Triton is to pick from each row, or with 0."""

    @abstractmethod
    async def description(self, model: str, version: str) -> str | None:
        """The config's INFO_PARAMETER: empty if it has none, None if there is no such config."""

    async def classify(
        self, data: bytes, top_k: int, cut: Cut = WHOLE, labels: Sequence[str] = ()
    ) -> Predictions:
        if cut.five_crop:
            return _averaged(await self.classify_views(data, _MOST_CLASSES, cut, labels), top_k)
        if cut.jpeg_quality:
            return (await self.classify_views(data, top_k, cut, labels))[0]
        return (await self._classes(MODEL, _inputs(data, WHOLE), top_k, labels))[0]

    async def classify_batch(
        self, files: list[bytes], top_k: int, labels: Sequence[str] = ()
    ) -> list[Predictions]:
        return await self._classes(MODEL, [_padded(files)], top_k, labels)

    async def classify_views(
        self, data: bytes, top_k: int, cut: Cut, labels: Sequence[str] = ()
    ) -> list[Predictions]:
        return await self._classes(VIEWS_MODEL, _inputs(data, cut), top_k, labels)

    async def pixels(self, data: bytes, cut: Cut) -> NDArray[np.float32]:
        info = await self.model_info()
        can_leak = info is not None and info.can_leak_pixels
        is_preview = cut == WHOLE and not can_leak
        model = self._named(contract.PREVIEW_MODEL if is_preview else contract.CUT_MODEL)
        found = await self.infer(model, _inputs(data, cut), {PIXELS: 0})
        return found.outputs[PIXELS].array().astype(np.float32)

    async def embed(self, data: bytes) -> Embedding:
        return (await self._embeddings(_inputs(data, WHOLE)))[0]

    async def embed_batch(self, files: list[bytes]) -> list[Embedding]:
        return await self._embeddings([_padded(files)])

    async def embed_text(self, text: str) -> Embedding:
        if info := await self.model_info():
            info.require_text()
        return (await self._embeddings([_strings(contract.TEXT, [text])]))[0]

    async def _embeddings(self, inputs: Sequence[Tensor]) -> list[Embedding]:
        if info := await self.model_info():
            info.require("embeddings")
        model = self._named(contract.EMBED_MODEL)
        outputs, number = await self.infer(model, inputs, {_EMBEDDING: 0})
        info = await self._info_of_answer(model, number, info)
        versions = (info.version, info.embedding_version) if info else (number, "")
        return [Embedding(row, *versions) for row in outputs[_EMBEDDING].array().tolist()]

    async def search(self, query: bytes | str, top_k: int) -> Matches:
        raise BadRequest("KServe has no form for a search; use one of the server's HTTP ports")

    async def explain(self, data: bytes, index: int | None) -> Explanation:
        if info := await self.model_info():
            info.require("heat maps")
            if index is not None and index >= info.classes:
                raise BadRequest(f"the index must be from 0 to {info.classes - 1}")
        model = self._named(contract.EXPLAIN_MODEL)
        inputs = [*_inputs(data, WHOLE), _integer("INDEX", -1 if index is None else index)]
        wanted = {OUTPUT: 1 if index is None else _MOST_CLASSES, "HEATMAP": 0, "REGION": 0}
        outputs, number = await self.infer(model, inputs, wanted)
        (classes,) = _rows_of_classes(outputs[OUTPUT])
        explained = next(each for each in classes if index is None or each.index == index)
        return Explanation(
            explained.index,
            explained.label,
            explained.score,
            heatmap=outputs["HEATMAP"].array()[0].astype(float).round(4).tolist(),
            region=outputs["REGION"].array()[0].astype(float).round(2).tolist(),
            model_version=await self._version(model, number, info),
        )

    async def model_info(self) -> ModelInfo | None:
        return await self._info(self.model, "")

    def _named(self, model: str) -> str:
        return contract.companion(self.model, model)

    async def _version(self, model: str, number: str, before: ModelInfo | None) -> str:
        info = await self._info_of_answer(model, number, before)
        return info.version if info else number

    async def _info_of_answer(
        self, model: str, number: str, before: ModelInfo | None
    ) -> ModelInfo | None:
        """Describe the version that answered. An update may have come since `before`."""
        if before is None:
            return None
        # A version that an update has just replaced can no longer be asked about.
        return await self._info(model, number) or before

    async def _classes(
        self, model: str, inputs: Sequence[Tensor], top_k: int, labels: Sequence[str]
    ) -> list[Predictions]:
        if labels:
            return await self._own_classes(self._named(model), inputs, top_k, labels)
        return await self._built_classes(self._named(model), inputs, top_k)

    async def _own_classes(
        self, model: str, inputs: Sequence[Tensor], top_k: int, labels: Sequence[str]
    ) -> list[Predictions]:
        if info := await self._info(model, ""):
            info.require_text()
        inputs = [*inputs, _strings(contract.LABELS, labels)]
        outputs, number = await self.infer(model, inputs, {OUTPUT: min(top_k, _MOST_CLASSES)})
        version = await self._version(model, number, info)
        return [Predictions(row, version) for row in _rows_of_classes(outputs[OUTPUT])]

    async def _built_classes(
        self, model: str, inputs: Sequence[Tensor], top_k: int
    ) -> list[Predictions]:
        outputs, version = await self._scores(model, inputs, top_k)
        rows = _rows_of_classes(outputs[OUTPUT])
        if _ACCEPTED in outputs and not self._can_name_accepted(outputs, rows, version):
            # Triton names only the classes that it lists, and an accepted one is not among them.
            outputs, version = await self._scores(model, inputs, _MOST_CLASSES)
            rows = _rows_of_classes(outputs[OUTPUT])
            self._labels = {version: _labels_by_index(rows[0])}
        answers = [Predictions(row[:top_k], version) for row in rows]
        if _UNFAMILIAR in outputs:
            for answer, mark in zip(answers, outputs[_UNFAMILIAR].array(), strict=True):
                answer.unfamiliar = mark.item()
        if _ACCEPTED in outputs:
            for answer, marks in zip(answers, outputs[_ACCEPTED].array(), strict=True):
                labels = self._labels.get(version) or _labels_by_index(answer)
                answer.accepted = [labels[index] for index in np.flatnonzero(marks).tolist()]
        return answers

    def _can_name_accepted(
        self, outputs: Mapping[str, Tensor], rows: list[list[Prediction]], version: str
    ) -> bool:
        if version in self._labels:
            return True
        return all(
            _labels_by_index(row).keys() >= set(np.flatnonzero(marks).tolist())
            for row, marks in zip(rows, outputs[_ACCEPTED].array(), strict=True)
        )

    async def _scores(
        self, model: str, inputs: Sequence[Tensor], top_k: int
    ) -> tuple[Mapping[str, Tensor], str]:
        """The best classes and the marks that this model gives, and its version."""
        info = await self._info(model, "")
        # An update may add a mark or take one away. Then the request is made again.
        for attempt in range(1, _TRIES_DURING_AN_UPDATE + 1):
            marks = marks_of(info)
            wanted = {OUTPUT: min(top_k, _MOST_CLASSES)} | dict.fromkeys(marks, 0)
            try:
                answer = await self.infer(model, inputs, wanted)
            except BadRequest as error:
                is_about_a_mark = any(name in error.message for name in marks)
                if attempt == _TRIES_DURING_AN_UPDATE or not is_about_a_mark:
                    raise
                self._known.clear()
                info = await self._info(model, "")
                continue
            info = await self._info_of_answer(model, answer.version, info)
            if marks_of(info) <= marks:
                break
        return answer.outputs, info.version if info else answer.version

    async def _info(self, model: str, number: str) -> ModelInfo | None:
        now = time.monotonic()
        known = self._known.get((model, number))
        if known and now < known.expires:
            return known.info
        if known and now < known.expires + _REFRESH_SECONDS:
            # Under steady load, one caller asks and the others do not wait.
            self._known[model, number] = _Known(known.info, now + _REFRESH_SECONDS)
        description = await self.description(model, number)
        info = known.info if known and description is None else _parse_info(description)
        self._known[model, number] = _Known(info, now + _INFO_SECONDS)
        return info


def _parse_info(description: str | None) -> ModelInfo | None:
    """A model that has no description, or one that this client cannot read, can still classify."""
    try:
        return ModelInfo.from_json(json.loads(description or ""))
    except (ValueError, LookupError, TypeError):
        return None


def marks_of(info: ModelInfo | None) -> set[str]:
    """The outputs that the model gives beside its scores."""
    marks = set()
    if info and info.marks_unfamiliar:
        marks.add(_UNFAMILIAR)
    if info and info.is_calibrated:
        marks.add(_ACCEPTED)
    return marks


def _labels_by_index(row: list[Prediction]) -> dict[int, str]:
    return {each.index: each.label for each in row}


def _rows_of_classes(tensor: Tensor) -> list[list[Prediction]]:
    classes = parse_classes(map(bytes, tensor.strings()))
    width = tensor.shape[-1]
    return [classes[start : start + width] for start in range(0, len(classes), width)]


def description_in(parameters: dict[str, str], version: str) -> str:
    """During an update, the version that is being replaced has a parameter of its own."""
    return parameters.get(f"{INFO_PARAMETER}_{version}") or parameters.get(INFO_PARAMETER, "")


def parse_classes(row: Iterable[bytes | str]) -> list[Prediction]:
    """Triton gives each class as `score:index:label`, or with no label."""
    found = []
    for entry in row:
        text = entry.decode(errors="replace") if isinstance(entry, bytes) else entry
        score, index, *label = text.split(":", 2)
        found.append(Prediction(int(index), label[0] if label else index, float(score)))
    return found


def _inputs(data: bytes, cut: Cut) -> list[Tensor]:
    if not data:
        raise NotAnImage("the file is empty")
    inputs = [Tensor(INPUT, "UINT8", (1, len(data)), data)]
    if cut.views:
        with np.errstate(over="ignore"):
            views = np.array([[astuple(view) for view in cut.views]], np.float32)
        inputs.append(Tensor.of("VIEWS", views))
    if cut.five_crop:
        inputs.append(Tensor.of("FIVE_CROP", np.array([[True]])))
    if cut.jpeg_quality:
        inputs.append(_integer("JPEG_QUALITY", cut.jpeg_quality))
    if cut.size:
        inputs.append(_integer("SIZE", cut.size))
    return inputs


def _padded(files: list[bytes]) -> Tensor:
    length = max(map(len, files))
    zeros = memoryview(bytes(length))
    parts = [part for data in files for part in (data, zeros[len(data) :])]
    return Tensor(INPUT, "UINT8", (len(files), length), b"".join(parts))


def _strings(name: str, texts: Sequence[str]) -> Tensor:
    return Tensor.of_strings(name, (1, len(texts)), (text.encode() for text in texts))


def _integer(name: str, value: int) -> Tensor:
    return Tensor.of(name, np.array([[value]], np.int32))


def _averaged(crops: list[Predictions], top_k: int) -> Predictions:
    totals: Counter[tuple[int, str]] = Counter()
    for crop in crops:
        totals.update({(each.index, each.label): each.score for each in crop})
    best = totals.most_common(top_k)
    means = [Prediction(*key, round(total / len(crops), 6)) for key, total in best]
    marks = [each.unfamiliar for each in crops if each.unfamiliar is not None]
    unfamiliar = 2 * sum(marks) > len(marks) if marks else None
    return Predictions(means, crops[0].model_version, unfamiliar, _accepted_by_all(crops))


def _accepted_by_all(crops: list[Predictions]) -> list[str] | None:
    if crops[0].accepted is None:
        return None
    others = [set(each.accepted or ()) for each in crops[1:]]
    return [label for label in crops[0].accepted if all(label in each for each in others)]
