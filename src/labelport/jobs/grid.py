"""Draw pictures in a grid, with a few lines of text beneath each."""

import io
import math
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

INK, FAINT, GOOD, BAD = "#1b2330", "#586274", "#157f3c", "#b42318"
GAP = 10
_LINE, _LINES, _NARROWEST, _MOST_COLUMNS = 17, 4, 180, 8


@dataclass(frozen=True, eq=False)
class Tile:
    """`rgb` is drawn pixel for pixel. Without it, `error` takes its place."""

    rgb: NDArray[np.uint8] | None
    captions: list[tuple[str, str]]
    error: str = ""


@dataclass(frozen=True, eq=False)
class Grid:
    """A notebook shows it inline."""

    tiles: list[Tile]

    def png(self) -> bytes:
        side = max(
            (len(tile.rgb) for tile in self.tiles if tile.rgb is not None), default=_NARROWEST
        )
        width, count = max(side, _NARROWEST), len(self.tiles)
        columns = count if count <= 5 else min(_MOST_COLUMNS, math.ceil(math.sqrt(count)))
        lines = min(_LINES, max(len(tile.captions) for tile in self.tiles))
        across, down = width + GAP, side + lines * _LINE + 2 * GAP
        sheet = Image.new(
            "RGB", (GAP + columns * across, GAP + math.ceil(count / columns) * down), "white"
        )
        draw, font = ImageDraw.Draw(sheet), _font()
        for number, tile in enumerate(self.tiles):
            left, top = GAP + number % columns * across, GAP + number // columns * down
            if tile.rgb is None:
                draw.rectangle((left, top, left + width - 1, top + side - 1), "#f1f3f6")
                wrapped = textwrap.wrap(tile.error, width // 8)[: max(1, side // _LINE - 1)]
                draw.multiline_text((left + 6, top + 6), "\n".join(wrapped), BAD, font)
            else:
                sheet.paste(Image.fromarray(tile.rgb), (left, top))
            for line, (text, colour) in enumerate(tile.captions):
                draw.text(
                    (left, top + side + 4 + line * _LINE), _fitted(text, font, width), colour, font
                )
        sheet.save(encoded := io.BytesIO(), "PNG")
        return encoded.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.png())

    def _repr_png_(self) -> bytes:
        return self.png()


def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 12)
    except OSError:
        # Pillow's own has Latin letters only.
        return ImageFont.load_default(13)


def _fitted(text: str, font: Any, width: int) -> str:
    text = "".join(char if char.isprintable() else "?" for char in text[:200])
    while font.getlength(text) > width:
        text = text.removesuffix("...")[:-1] + "..."
    return text
