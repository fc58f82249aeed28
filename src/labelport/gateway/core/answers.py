"""What a model gives for the images of a request, apart from any protocol."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labelport_client import BadRequest, LabelportError, ModelInfo, TooLarge
from labelport_client.errors import NO_TEXT_ENCODER

from ...runtime import names
from ...runtime.cut import CROPS
from ...runtime.picture import Outputs
from ...runtime.settings import TextSettings

# Picking this many one by one is quicker than sorting.
_FEW_CLASSES = 20
_MOST_PREDICTIONS = 300_000
_LOWEST_SCORE = np.finfo(np.float32).min


class Described(NamedTuple):
    """One version of a model."""

    # Triton's number for it.
    number: str
    info: ModelInfo
    labels: Sequence[str]
    # None if the model reads no text, or if this gateway cannot reach its text encoder.
    text: TextSettings | None = None

    def text_settings(self) -> TextSettings:
        """Raise a `BadRequest` that says why, unless texts can be embedded."""
        self.info.require_text()
        if self.text is None:
            raise BadRequest(NO_TEXT_ENCODER)
        return self.text


class Answers(NamedTuple):
    model: Described
    # For each file, its error or its outputs. An output has one row, or one for each view.
    results: list[Outputs | LabelportError]

    def all(self) -> list[Outputs]:
        """Every file's outputs. Raise the first error, if there is one."""
        found = []
        for index, result in enumerate(self.results):
            if not isinstance(result, LabelportError):
                found.append(result)
            elif len(self.results) == 1:
                raise result
            else:
                which = f"image {index} (of {len(self.results)}, from 0)"
                raise type(result)(f"{which}: {result.message}")
        return found


def checked(outputs: Outputs, info: ModelInfo) -> Outputs | LabelportError:
    """Refuse the NaN or infinity that a model gives when it overflows or divides by zero."""
    if info.activation == "none" and names.PROBABILITIES in outputs:
        # A raw score may be the logarithm of 0, which JSON cannot hold.
        outputs[names.PROBABILITIES] = np.maximum(outputs[names.PROBABILITIES], _LOWEST_SCORE)
    for name in (names.PROBABILITIES, names.EMBEDDING, names.HEATMAP):
        if name in outputs and not math.isfinite(outputs[name].sum(dtype=np.float64)):
            return BadRequest("the model's output for this image is NaN or infinite")
    return outputs


def check_prediction_count(images: int, top_k: int, model: Described) -> None:
    """A worker writes them in one go. The scores of five crops always fit."""
    count = images * min(top_k, len(model.labels))
    if images > CROPS and count > _MOST_PREDICTIONS:
        limit = f"the limit is {_MOST_PREDICTIONS:,}; ask for fewer classes, or fewer images"
        raise TooLarge(f"the answer would list {count:,} predictions; {limit}")


def best_classes(scores: NDArray[Any], count: int) -> list[tuple[int, float]]:
    """The index and the score of the `count` best classes, best first."""
    if count > _FEW_CLASSES:
        order = (-scores).argsort(kind="stable")[:count]
        return list(zip(order.tolist(), scores[order].tolist(), strict=True))
    rest = scores.copy()
    best = []
    for _ in range(min(count, len(scores))):
        index = int(rest.argmax())
        best.append((index, rest.item(index)))
        rest[index] = -np.inf
    return best


def mean_of_crops(outputs: Outputs) -> Outputs:
    """One answer from the rows of several crops.

    It is unfamiliar if most of them are. A label is accepted if all of them accept it.
    """
    mean = {names.PROBABILITIES: outputs[names.PROBABILITIES].mean(axis=0, keepdims=True)}
    if names.UNFAMILIAR in outputs:
        mean[names.UNFAMILIAR] = outputs[names.UNFAMILIAR].mean(axis=0, keepdims=True) > 0.5
    if names.ACCEPTED in outputs:
        mean[names.ACCEPTED] = outputs[names.ACCEPTED].all(axis=0, keepdims=True)
    return mean
