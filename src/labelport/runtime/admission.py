"""Decide what becomes of each file: passed as it is, converted, or refused."""

from . import jpeg, sniff
from .conversion import Conversion, check_pixels
from .picture import Bytes, Picture
from .refusal import Refusal, cut_short, too_large
from .settings import AdmitSettings

# Past these a JPEG goes to Pillow, which decodes it at a fraction of its size.
MOST_PIXELS_PASSED = 32_000_000
_LONGEST_SIDE_PASSED = 16_383
# Below this, DALI's edges differ from Pillow's in a large share of the enlarged picture.
_SHORTEST_SIDE_PASSED = 64


def inspect_request(rows: Bytes, settings: AdmitSettings) -> list[Picture | Conversion]:
    count = len(rows)
    if not count:
        raise Refusal("bad_request", "the request holds no image")
    if count > settings.max_images:
        limit = f"the limit is {settings.max_images} (--max-images)"
        raise too_large(f"the request holds {count} images; {limit}")
    found = []
    for index in range(count):
        try:
            found.append(inspect(rows[index], settings))
        except Refusal as refusal:
            raise refusal.about(index, count) from None
    return found


def inspect(row: Bytes, settings: AdmitSettings) -> Picture | Conversion:
    """Look at one file, perhaps zero-padded, without decoding it."""
    if len(row) > settings.max_bytes and row[settings.max_bytes :].any():
        raise too_large(f"the file is past the limit of {settings.max_bytes:,} bytes (--max-bytes)")
    data = row.data[: settings.max_bytes]
    if bytes(data[:3]) != b"\xff\xd8\xff":
        kind = sniff.image_format(bytes(data[: sniff.HEAD]))
        return Conversion(bytes(data), kind, settings)
    header = jpeg.read_header(data)
    width, height = header.width, header.height
    check_pixels(width, height, settings)
    # The hardware decoder accepts a JPEG with no end, and fills it with an earlier image's pixels.
    end = jpeg.find_end(data, header)
    if end is None:
        if not header.single_scan:
            raise cut_short("JPEG")
        return Conversion(bytes(data), "JPEG", settings, lacks_end=True)
    shortest = max(_SHORTEST_SIDE_PASSED, header.subsampled * settings.shortest_subsampled_side)
    fits = shortest <= min(width, height) and max(width, height) <= _LONGEST_SIDE_PASSED
    if header.ordinary and fits and width * height <= MOST_PIXELS_PASSED:
        return Picture(row[:end], width * height)
    return Conversion(bytes(data[:end]), "JPEG", settings)


def convert_request(found: list[Picture | Conversion]) -> list[Picture]:
    pictures = []
    for index, each in enumerate(found):
        try:
            pictures.append(each.run() if isinstance(each, Conversion) else each)
        except Refusal as refusal:
            raise refusal.about(index, len(found)) from None
    return pictures
