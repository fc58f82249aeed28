"""What every route calls: ask a model for the outputs of some images."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from labelport_client import BadRequest, LabelportError, ModelInfo, TooLarge

from ...runtime import names
from ...runtime.cut import MOST_PIXELS_CUT, Cut
from ...runtime.picture import Bytes, Outputs, joined
from ...runtime.refusal import Refusal
from ..dispatcher.messages import Ask
from ..errors import as_error
from ..telemetry.metrics import OK, class_label
from ..triton import Triton
from .answers import Answers, Described, checked
from .readiness import PROBE, Readiness, is_the_probe
from .texts import Vectors, check_texts
from .tracker import RequestTracker, Worker

_NEEDS: dict[str, Literal["classes", "embeddings", "heat maps"]] = {
    names.CLASSIFY: "classes",
    names.CLASSIFY_VIEWS: "classes",
    names.EMBED: "embeddings",
    names.EXPLAIN: "heat maps",
}
_CLASSIFY = Ask(names.CLASSIFY)
# The caller's number for the gateway's own probes.
_OURSELVES = 0


class Model(ABC):
    """One worker's way to the model that callers know as `name`."""

    def __init__(self, name: str, worker: Worker) -> None:
        self.name = name
        self._worker = worker
        self._state = worker.state.models[name]
        self._readiness = Readiness(self._state, self._classify_the_probe)
        # It gets the files that callers had classified whole, their answers and the request's id.
        self.after_classifying: Callable[[Sequence[Bytes], Answers, str], None] | None = None

    @property
    @abstractmethod
    def triton(self) -> Triton:
        """For the read-only calls. Raises `Unavailable` while there is none."""

    @abstractmethod
    async def describe(self) -> Described:
        """The version that answers now. Raises `Unavailable` while there is none."""

    @abstractmethod
    async def _run(self, ask: Ask, files: Sequence[Bytes], caller: int) -> Answers: ...

    @abstractmethod
    async def text_vectors(
        self, texts: Sequence[str], tracker: RequestTracker
    ) -> tuple[Vectors, Described]:
        """`embed_texts`, for texts whose number and length have been checked."""

    @abstractmethod
    async def statistics(self) -> list[dict[str, Any]]:
        """The entries of KServe's `model_stats`, under the names of the default model."""

    @abstractmethod
    def check_room(self, caller: int, start: memoryview | None = None) -> None:
        """Refuse a request before it is read, perhaps by the `start` of its file."""

    @abstractmethod
    async def close(self) -> None: ...

    async def info(self) -> ModelInfo | None:
        try:
            return (await self.describe()).info
        except LabelportError:
            return None

    async def run(self, ask: Ask, files: Sequence[Bytes], tracker: RequestTracker) -> Answers:
        """Each file gets its outputs or its own error. What is raised concerns them all."""
        is_plain = ask == _CLASSIFY
        is_probe = is_plain and is_the_probe(files)
        try:
            described = await self.describe()
            # A health check classifies a pixel with any model, even one that has no classes.
            if not is_probe:
                _check(ask, len(files), described.info)
            if ask.task in (names.PREVIEW, names.CUT_VIEWS):
                tracker.reserve_pixels(len(files) * _pixel_bytes(ask, described.info))
            answers = await self._run(ask, files, tracker.caller)
        except LabelportError as error:
            self._worker.metrics.count_images(self.name, error.code, len(files))
            raise
        tracker.model_version = answers.model.info.version
        has_class = is_plain and not is_probe
        for position, result in enumerate(answers.results):
            if is_probe and not isinstance(result, LabelportError):
                # A model that scales each image by its contrast has no answer for a blank one.
                result = {name: np.nan_to_num(values) for name, values in result.items()}
            elif not isinstance(result, LabelportError):
                result = checked(result, answers.model.info)
            answers.results[position] = result
            self._count(result, answers.model, has_class=has_class)
        if self.after_classifying and has_class:
            # The caller's answer is sent first.
            asyncio.get_running_loop().call_soon(self.after_classifying, files, answers, tracker.id)
        return answers

    async def embed_texts(
        self, texts: Sequence[str], tracker: RequestTracker
    ) -> tuple[Vectors, Described]:
        """A row for each text, and the version that made them. One bad text fails them all."""
        check_texts(texts, "text")
        return await self.text_vectors(texts, tracker)

    async def run_views(self, ask: Ask, file: Bytes, tracker: RequestTracker) -> Answers:
        """Like `run`, for any number of views of one file. It raises the file's error."""
        while True:
            parts = _split(ask.cut or Cut(), (await self.describe()).info)
            answers = []
            for part in parts:
                answers.append(await self.run(ask._replace(cut=part), [file], tracker))
                answers[-1].all()
            # After an update between two parts, all are asked for again.
            if len({each.model.info.version for each in answers}) == 1:
                return Answers(answers[0].model, [joined([each.all()[0] for each in answers])])

    def count_class(self, outputs: Outputs, model: Described) -> None:
        """Count an answer's best class, so that drift shows."""
        scores = outputs[names.PROBABILITIES][0]
        best = int(scores.argmax())
        is_unfamiliar = names.UNFAMILIAR in outputs and outputs[names.UNFAMILIAR].item()
        label = class_label(best, model.labels)
        self._worker.metrics.count_answer(self.name, label, scores.item(best), is_unfamiliar)

    async def is_ready(self) -> bool:
        """Whether images are being classified now: either a probe image or a caller's."""
        return not self._worker.state.draining and await self._readiness.check()

    def _count(self, result: Outputs | LabelportError, model: Described, has_class: bool) -> None:
        if isinstance(result, LabelportError):
            self._worker.metrics.count_images(self.name, result.code, 1)
            return
        self._worker.metrics.count_images(self.name, OK, 1)
        self._state.last_answer[0] = time.monotonic()
        if has_class:
            self.count_class(result, model)

    async def _classify_the_probe(self) -> None:
        answers = await self._run(_CLASSIFY, [PROBE], _OURSELVES)
        answers.all()


def _check(ask: Ask, files: int, info: ModelInfo) -> None:
    """Refuse what this model cannot give for any image."""
    if ask.as_embedding:
        info.require_text()
    elif ask.task in _NEEDS:
        info.require(_NEEDS[ask.task])
    if files > info.max_images:
        limit = f"the limit is {info.max_images} (--max-images)"
        raise TooLarge(f"the request holds {files} images; {limit}")
    if ask.task == names.EXPLAIN and not -1 <= ask.class_index < info.classes:
        raise BadRequest(f"the index must be from 0 to {info.classes - 1}")
    if ask.cut:
        try:
            ask.cut.check(info.max_images)
        except Refusal as refusal:
            raise as_error(refusal) from None


def _pixel_bytes(ask: Ask, info: ModelInfo) -> int:
    """The size of one file's answer, at three floats for each pixel."""
    cut = ask.cut or Cut()
    height, width = cut.result_size(info.size, info.width)
    return ask.results * height * width * 3 * np.dtype(np.float32).itemsize


def _split(cut: Cut, info: ModelInfo) -> list[Cut]:
    """As many parts as the limit on one run of the step `cut` requires."""
    if not cut.views:
        return [cut]
    most = info.max_views
    if cut.size:
        most = max(1, min(most, MOST_PIXELS_CUT // cut.size**2))
    return [
        cut._replace(views=cut.views[first : first + most], first_number=first)
        for first in range(0, len(cut.views), most)
    ]
