"""Check a request for views of an image, and make the inputs of the step `cut`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import names
from .cut import Cut
from .images import geometry
from .images.checks import inspect
from .images.geometry import View
from .images.jpeg import has_stray_marker
from .images.ordinary import OrdinaryJpeg
from .images.whole import Whole, settings_for_views, whole_image
from .picture import Bytes
from .refusal import damaged
from .settings import AdmitSettings


class Cutting:
    """Made quickly, from the file's header. `inputs` does any decoding."""

    def __init__(self, row: Bytes, cut: Cut, settings: AdmitSettings) -> None:
        cut.check(settings.max_images)
        self._cut = cut
        self._settings = settings
        self._file = inspect(row, settings_for_views(settings))

    @property
    def memory(self) -> int:
        """The bytes that `inputs` needs at its peak."""
        return 0 if isinstance(self._file, OrdinaryJpeg) else self._file.memory

    def inputs(self) -> dict[str, NDArray[Any]]:
        whole = self._whole()
        views = [_shrunk(view, whole.shrunk) for view in self._views(*whole.size)]
        height, width = self._cut.result_size(self._settings.size, self._settings.width)
        canvas = geometry.canvas_for(views, max(height, width))
        file_width, file_height = (math.ceil(side / whole.shrunk) for side in whole.size)
        table = geometry.table(views, file_width, file_height, canvas)
        plan = [len(views), canvas, height, self._cut.jpeg_quality or 0]
        return {
            names.ENCODED: whole.file.data[np.newaxis],
            names.GEOMETRY: table[np.newaxis],
            names.PLAN: np.array([plan], np.int32),
        }

    def _whole(self) -> Whole:
        if not isinstance(self._file, OrdinaryJpeg):
            return whole_image(self._file)
        if has_stray_marker(self._file.data.data):
            raise damaged("the image data cannot be decoded")
        return Whole(self._file.run(), self._file.size, shrunk=1)

    def _views(self, width: int, height: int) -> list[View]:
        if self._cut.views is None:
            return geometry.own_crops(width, height, self._settings, five=self._cut.five_crop)
        views = [View(*row) for row in self._cut.views]
        geometry.check(views, width, height, self._cut.first_number)
        return views


def _shrunk(view: View, factor: int) -> View:
    return View(
        view.x / factor, view.y / factor, view.width / factor, view.height / factor, view.angle
    )
