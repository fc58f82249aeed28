"""Find the truncations that Pillow decodes without a word, most of all behind zero padding."""

import zlib

# Coded picture data does not end in this many zeros; padding does.
_MOST_ZEROS = 64


def is_cut_short(kind: str, data: bytes) -> bool:
    check = _CHECKS.get(kind)
    return check is not None and check(data)


def png_checksum_fails(data: bytes) -> bool:
    """Pillow skips the checksums of the pixel data."""
    view, at = memoryview(data), 8
    while at + 12 <= len(data) and data[at + 4 : at + 8] not in (b"IEND", bytes(4)):
        end = at + 8 + int.from_bytes(view[at : at + 4], "big")
        stored = int.from_bytes(view[end : end + 4], "big")
        if data[at + 4 : at + 8] == b"IDAT" and zlib.crc32(view[at + 4 : end]) != stored:
            return True
        at = end + 4
    return False


def _filled(data: bytes) -> int:
    return len(data.rstrip(b"\0"))


def _png(data: bytes) -> bool:
    return data.rfind(b"IEND") < 0


def _gif(data: bytes) -> bool:
    return not data.rstrip(b"\0").endswith(b";") and data.endswith(bytes(256))


def _webp(data: bytes) -> bool:
    declared = 8 + int.from_bytes(data[4:8], "little")
    return declared > len(data) or declared > _filled(data) + _MOST_ZEROS


def _jpeg2000(data: bytes) -> bool:
    return data.rfind(b"\xff\xd9") < 0


def _boxes(data: bytes) -> bool:
    """AVIF and HEIC keep the picture in an `mdat` box, which states its length."""
    at = 0
    for _ in range(1024):
        size, name = int.from_bytes(data[at : at + 4], "big"), data[at + 4 : at + 8]
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16], "big")
        if size < 8:
            break
        at += size
        if name == b"mdat":
            return at > len(data) or at > _filled(data) + _MOST_ZEROS
    return False


_CHECKS = {
    "PNG": _png,
    "GIF": _gif,
    "WEBP": _webp,
    "JPEG2000": _jpeg2000,
    "AVIF": _boxes,
    "HEIF": _boxes,
}
