"""The size and mode of an ordinary JPEG or PNG, from its two ends. It takes a tenth of the time of Pillow's opening."""

import struct
from typing import NamedTuple

import PIL.Image

TAIL_BYTES = 12

_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xaeB`\x82"
_PNG_MODES = {(8, 0): "L", (8, 2): "RGB", (1, 3): "P", (2, 3): "P", (4, 3): "P", (8, 3): "P"}
_JPEG_MODES = {(8, 1): "L", (8, 3): "RGB"}
_FRAMES = 0xC0, 0xC1, 0xC2  # Baseline, extended and progressive.
_BEFORE_A_FRAME = {0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # Tables, comments and metadata.
_PNG_HEADER, _JPEG_FRAME = struct.Struct(">IIBB"), struct.Struct(">BHHB")


class Glance(NamedTuple):
    mode: str
    size: tuple[int, int]  # Width and height, as in Pillow.


def glance(head: bytes, tail: bytes) -> Glance | None:
    """None for a file that is unusual, cut short or very large, or whose header goes on beyond ``head``."""
    mode, width, height = None, 0, 0
    if head.startswith(_PNG_START) and tail.endswith(_PNG_END) and len(head) > 32:
        width, height, bits, colours = _PNG_HEADER.unpack_from(head, len(_PNG_START))
        mode = _PNG_MODES.get((bits, colours))
    elif head.startswith(b"\xff\xd8") and tail.endswith(b"\xff\xd9"):
        at, last = 2, len(head) - 10
        while at < last and head[at] == 0xFF and head[at + 1] in _BEFORE_A_FRAME:
            at += 2 + (head[at + 2] << 8 | head[at + 3])
        if at < last and head[at] == 0xFF and head[at + 1] in _FRAMES:
            bits, height, width, components = _JPEG_FRAME.unpack_from(head, at + 4)
            mode = _JPEG_MODES.get((bits, components))
    return Glance(mode, (width, height)) if mode and is_modest(width, height) else None


def is_modest(width: int, height: int) -> bool:
    """Whether there are pixels, and so few that Pillow has no objection."""
    return width > 0 and height > 0 and width * height <= (PIL.Image.MAX_IMAGE_PIXELS or 1 << 40)


def has_late_metadata(data: bytes) -> bool:
    """Whether a PNG has chunks behind its pixels, which Pillow reads only when it decodes."""
    at, kind = 8, b""
    while data.startswith(_PNG_START) and at < len(data) - len(_PNG_END):
        at, kind = at + 12 + int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
    return kind not in (b"", b"IDAT")
