"""What a classification returns."""

from dataclasses import dataclass

from .errors import LabelportError
from .sources import Source


@dataclass(frozen=True, slots=True)
class Prediction:
    """One class and its probability."""

    index: int
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Result:
    """The outcome for one source: its predictions, best first, or its error."""

    source: Source
    predictions: list[Prediction]
    error: LabelportError | None = None
