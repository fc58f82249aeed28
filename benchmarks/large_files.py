"""Files at the default limits, and just past them."""

import io
from collections.abc import Callable
from typing import Any

from PIL import Image

from labelport.repository.sample import photo_like_jpeg

_LARGEST = (12000, 10000)


def _saved(size: tuple[int, int], mode: str, kind: str, **options: Any) -> bytes:
    small = Image.open(io.BytesIO(photo_like_jpeg(40, 30))).convert(mode)
    turned = Image.Exif()
    turned[0x0112] = 6
    encoded = io.BytesIO()
    small.resize(size, Image.Resampling.NEAREST).save(encoded, kind, exif=turned, **options)
    return encoded.getvalue()


# Each with how many to send at once.
AT_THE_LIMITS: dict[str, tuple[Callable[[], bytes], int]] = {
    "32-megapixel JPEG, the largest that DALI gets": (
        lambda: _saved((6400, 5000), "RGB", "JPEG"),
        48,
    ),
    "120-megapixel progressive JPEG": (
        lambda: _saved(_LARGEST, "RGB", "JPEG", progressive=True),
        8,
    ),
    "120-megapixel PNG with alpha": (lambda: _saved(_LARGEST, "RGBA", "PNG", compress_level=1), 8),
    "120-megapixel WebP": (lambda: _saved(_LARGEST, "RGB", "WEBP", method=0), 8),
    "63 MiB BMP": (lambda: _saved((5000, 4400), "RGB", "BMP"), 16),
}
PAST_THE_LIMITS: dict[str, Callable[[], bytes]] = {
    "121-megapixel PNG": lambda: _saved((11000, 11000), "L", "PNG", compress_level=1),
    "65 MiB file": lambda: photo_like_jpeg().ljust(65 << 20, b"x"),
}
