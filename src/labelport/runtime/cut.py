"""What a caller wants cut from an image."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from . import names
from .refusal import Refusal, too_large

MOST_PIXELS_CUT = names.MOST_VIEWS * 512**2
# `five_crop` gives the four corners and the centre.
CROPS = 5
_SIZES = range(16, 1025)


class Cut(NamedTuple):
    # Each is a centre's x and y, a width, a height and an angle. None means the model's own crop.
    views: Sequence[Sequence[float]] | None = None
    five_crop: bool = False
    jpeg_quality: int | None = None
    # The height of each result, if it is not the model's.
    size: int | None = None
    # The number that a message gives the first view, when a longer list was split.
    first_number: int = 0

    @classmethod
    def from_tensors(cls, given: Mapping[str, NDArray[Any]]) -> Self:
        """From the optional inputs of `classify_views` or `cut_views`."""
        values = {name: given[name][0].tolist() for name in given.keys() - {names.IMAGE}}
        return cls(
            views=values.get(names.VIEWS),
            five_crop=values.get(names.FIVE_CROP, [False])[0],
            jpeg_quality=values.get(names.JPEG_QUALITY, [None])[0],
            size=values.get(names.SIZE, [None])[0],
        )

    @property
    def results(self) -> int:
        if self.views:
            return len(self.views)
        return CROPS if self.five_crop else 1

    def result_size(self, model_height: int, model_width: int) -> tuple[int, int]:
        """The height and width of each result, which has the shape of the model's input."""
        height = self.size or model_height
        return height, height * model_width // model_height

    def check(self, max_images: int) -> None:
        """Raise a `Refusal` unless one run of `cut` can do this."""
        if self.views is not None and (self.five_crop or not self.views):
            raise Refusal("bad_request", "give one view or more, or else ask for five crops")
        most = min(names.MOST_VIEWS, max_images)
        if self.results > most:
            raise too_large(f"the request holds {self.results} views; the limit is {most}")
        if self.jpeg_quality is not None and not 1 <= self.jpeg_quality <= 100:
            raise Refusal("bad_request", "the JPEG quality must be from 1 to 100")
        if self.size is None:
            return
        if self.size not in _SIZES:
            raise Refusal("bad_request", f"the size must be from {_SIZES[0]} to {_SIZES[-1]}")
        most = MOST_PIXELS_CUT // self.size**2
        if self.results > most:
            raise too_large(f"at a size of {self.size}, ask for {most} views at most")
