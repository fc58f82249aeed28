"""What a server returns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from .drawing import overlay
from .errors import BadRequest, LabelportError
from .sources import Source


@dataclass(frozen=True, slots=True)
class Prediction:
    """One class and its probability."""

    index: int
    label: str
    score: float

    def as_json(self) -> dict[str, Any]:
        return {"index": self.index, "label": self.label, "score": self.score}


class Predictions(list[Prediction]):
    """A list of predictions, best first, and the version of the model that made them.

    `unfamiliar` says whether the image is far from all that a fitted model was fitted on. It is
    None for any other model. `accepted` lists the labels that may be acted on, and can be empty.
    It is None unless the model is calibrated.
    """

    def __init__(
        self,
        predictions: Iterable[Prediction] = (),
        model_version: str = "",
        unfamiliar: bool | None = None,
        accepted: list[str] | None = None,
    ) -> None:
        super().__init__(predictions)
        self.model_version = model_version
        self.unfamiliar = unfamiliar
        self.accepted = accepted

    def as_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {"predictions": [each.as_json() for each in self]}
        if self.unfamiliar is not None:
            document["unfamiliar"] = self.unfamiliar
        if self.accepted is not None:
            document["accepted"] = self.accepted
        return document


class Embedding(list[float]):
    """The features that enter a model's classifier, and the versions of what made them."""

    def __init__(
        self, values: Iterable[float] = (), model_version: str = "", embedding_version: str = ""
    ) -> None:
        super().__init__(values)
        self.embedding_version = embedding_version
        self.model_version = model_version


@dataclass(frozen=True, slots=True)
class Match:
    """An image of the server's catalog. `score` is its cosine to the query."""

    file: str
    label: str | None
    score: float


class Matches(list[Match]):
    """A list of matches, best first, and the version of the model that embedded the query."""

    def __init__(self, matches: Iterable[Match] = (), model_version: str = "") -> None:
        super().__init__(matches)
        self.model_version = model_version


def require_numbers(values: Iterable[float]) -> None:
    """Raise for the NaN or infinity that a model gives when it overflows or divides by zero."""
    if not math.isfinite(sum(values)):
        raise BadRequest("the model's output for this image is NaN or infinite")


def require_scores(scores: Iterable[float]) -> None:
    """The same, except that a raw score may be minus infinity, which is the logarithm of 0."""
    require_numbers(each for each in scores if each != -math.inf)


@dataclass(frozen=True)
class Explanation:
    """Where in an image the evidence for one class lies.

    `heatmap` is rows of values from 0 to 1. It covers `region`: the left, top, width and height of
    the model's crop, in the pixels of the image as a viewer shows it.
    """

    index: int
    label: str
    score: float
    heatmap: list[list[float]]
    region: list[float]
    model_version: str = ""

    def over(self, pixels: "Pixels") -> NDArray[np.uint8]:
        """The heat map drawn over what `Client.pixels` gives for the same image, as RGB."""
        return overlay(pixels.rgb[0], self.heatmap)


@dataclass(frozen=True, slots=True)
class Result:
    """The outcome for one source: its predictions, best first, or its error."""

    source: Source
    predictions: list[Prediction]
    error: LabelportError | None = None


@dataclass(frozen=True)
class ModelInfo:
    """The model that a server runs, and its limits."""

    name: str
    version: str
    classes: int
    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    device: str
    hardware_decoder: bool
    max_bytes: int
    max_pixels: int
    max_images: int
    max_views: int
    max_queue: int
    # Whether JPEGs are padded, which keeps the hardware decoder from showing earlier pixels.
    pads_jpegs: bool
    # `size` is the input's height. This is its width, which for most models is the same.
    width: int
    # What the scores are: "softmax", "sigmoid" for a multi-label model, or "none" for raw ones.
    activation: str
    embedding_size: int
    has_heatmaps: bool
    marks_unfamiliar: bool
    # Whether the repository was built by a labelport that had no embeddings or heat maps.
    is_outdated: bool
    # Embeddings can be compared if this is the same, even when `version` is not.
    embedding_version: str = ""
    # Whether it embeds text, and so takes labels with a request.
    reads_text: bool = False
    # Whether answers have `accepted`, and the precision that `labelport calibrate` set it for.
    is_calibrated: bool = False
    target_precision: float | None = None

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Read a server's description. A newer server may add fields."""
        known = {each.name: document[each.name] for each in fields(cls) if each.name in document}
        known.update(mean=tuple(document["mean"]), std=tuple(document["std"]))
        return cls(**known)

    @property
    def can_leak_pixels(self) -> bool:
        """Whether the decoder could show an earlier image, so that the server refuses `preview`."""
        return self.hardware_decoder and not self.pads_jpegs

    def require_text(self) -> None:
        """Raise a `BadRequest` unless the model embeds text."""
        if not self.reads_text:
            advice = "serve one that does, such as SigLIP or CLIP"
            raise BadRequest(f"{self.name} reads no text, so it takes no label or text; {advice}")

    def require(self, what: Literal["classes", "embeddings", "heat maps"]) -> None:
        """Raise a `BadRequest` that says why, unless the model gives this."""
        has, reason = {
            "classes": (self.classes, "it is a backbone; call embed, or run `labelport fit`"),
            "embeddings": (self.embedding_size, "its graph does not end in one linear layer"),
            "heat maps": (self.has_heatmaps, "it has no classifier that reads one pooled map"),
        }[what]
        if what == "classes" and self.reads_text:
            reason = "it was built without --labels; give labels with the request"
        if self.is_outdated:
            reason = "an earlier labelport built it; run `labelport update` to gain them"
        if not has:
            raise BadRequest(f"{self.name} has no {what}, as {reason}")


@dataclass(frozen=True, eq=False)
class Pixels:
    """Images as the network gets them: `tensor` is normalized, of shape [n, 3, height, width]."""

    tensor: NDArray[np.float32]
    model: ModelInfo

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """The same with the normalization undone, of shape [n, height, width, 3]."""
        levels = (self.tensor.transpose(0, 2, 3, 1) * self.model.std + self.model.mean) * 255
        rgb: NDArray[np.uint8] = levels.round().clip(0, 255).astype("uint8")
        return rgb
