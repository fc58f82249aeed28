"""Seeded truncations and corruptions of generated JPEGs."""

import io
import random
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image

from labelport.repository.sample import photo_like_jpeg
from labelport.runtime.jpeg import read_header

SIZE = (512, 512)
_END = b"\xff\xd9"
ENCODINGS: dict[str, dict[str, Any]] = {
    "4:2:0": {"subsampling": "4:2:0"},
    "4:4:4": {"subsampling": "4:4:4"},
    "4:2:2, own tables": {"subsampling": "4:2:2", "optimize": True},
    "restart markers": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "gray": {},
}


def _taller(data: bytes, at: int, noise: bytes) -> bytes:
    frame = max(data.find(b"\xff\xc0", 0, 400), data.find(b"\xff\xc2", 0, 400))
    height = SIZE[1] + 16 + noise[0]
    return data[: frame + 5] + height.to_bytes(2, "big") + data[frame + 7 :]


# Each takes the file, a place in its coded data, and 200 random bytes.
KINDS: dict[str, Callable[[bytes, int, bytes], bytes]] = {
    "cut": lambda data, at, _: data[:at],
    "cut, zero-padded": lambda data, at, _: data[:at].ljust(len(data), b"\0"),
    "cut, end marker added": lambda data, at, _: data[:at] + _END,
    "end marker inside": lambda data, at, _: data[:at] + _END + data[at:],
    "other marker inside": lambda data, at, noise: (
        data[:at] + bytes([0xFF, 0xC0 + noise[0] % 63]) + data[at:]
    ),
    "a piece missing": lambda data, at, _: data[:at] + data[(at + len(data)) // 2 :],
    "overwritten with noise": lambda data, at, noise: data[:at] + noise + data[at + 200 :],
    "overwritten with zeros": lambda data, at, _: data[:at] + bytes(200) + data[at + 200 :],
    "overwritten with ones": lambda data, at, _: data[:at] + b"\xff\0" * 100 + data[at + 200 :],
    "one bit flipped": lambda data, at, _: data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :],
    "taller than its data": _taller,
}


def whole(encoding: str, seed: int, size: tuple[int, int] = SIZE) -> bytes:
    image = Image.open(io.BytesIO(photo_like_jpeg(*size, seed)))
    encoded = io.BytesIO()
    mode = "L" if encoding == "gray" else "RGB"
    image.convert(mode).save(encoded, "JPEG", quality=85, **ENCODINGS[encoding])
    return encoded.getvalue()


def damaged(encoding: str, kind: str, count: int) -> Iterator[bytes]:
    data = whole(encoding, seed=0)
    body = read_header(memoryview(data)).body
    chance = random.Random(f"{encoding} {kind}")
    for _ in range(count):
        yield KINDS[kind](data, chance.randrange(body + 16, len(data) - 400), chance.randbytes(200))
