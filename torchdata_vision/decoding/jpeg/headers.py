"""The marker segments before the scan (B.2). Python checks these accesses, and the kernels rely on the result."""

import struct
from typing import NamedTuple

import PIL.Image

_BASELINE, _EXTENDED, _HUFFMAN, _SCAN, _QUANTIZATION, _RESTARTS, _COMMENT = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD, 0xFE
_JFIF, _EXIF, _PROFILE, _PHOTOSHOP, _ADOBE, _LAST_APPLICATION = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xEF
_LONGEST_SIDE = 65500  # libjpeg's limit.
_SAMPLINGS = {b"\x11\x11\x11": (1, 1), b"\x21\x11\x11": (2, 1), b"\x22\x11\x11": (2, 2)}
_segment_start = struct.Struct(">BBH").unpack_from
_frame_start = struct.Struct(">BHHB").unpack_from


class Header(NamedTuple):
    """An ordinary file. Every offset is that of a table that lies wholly inside ``data``."""

    data: bytes
    has_metadata: bool  # EXIF, an orientation in XMP, or further pictures: Pillow must say what those mean.
    height: int
    width: int
    components: int
    across: int  # Luma blocks in a minimum coded unit (A.2.3).
    down: int
    interval: int  # Units between restart markers, or 0.
    scan: int
    steps: tuple[int, ...]  # The quantization tables of Y, Cb and Cr.
    codes: tuple[int, ...]  # The Huffman tables: DC and AC for luma, then for chroma.

    def can_shrink(self, shrink: int) -> bool:
        """Whether our decoder can reduce it by this factor. It can't where libjpeg would repeat 4:2:2 chroma."""
        return shrink in (1, 2, 4, 8) and (self.across == self.down or (shrink < 8 and self.width > 4 * shrink))


class _UnusualError(Exception):
    pass


def read_header(data: bytes) -> Header | None:
    """Parse the segments before the scan. None unless the file is an ordinary JPEG, as the package describes it."""
    try:
        return _read(data) if data.startswith(b"\xff\xd8") else None
    except (_UnusualError, LookupError, struct.error):  # The last two: a table is missing, or a segment is short.
        return None


def _require(ordinary: object) -> None:
    if not ordinary:
        raise _UnusualError


def _read(data: bytes) -> Header:
    steps: dict[int, int] = {}
    codes: dict[int, int] = {}
    frame, interval, has_metadata, ycc, end = b"", 0, False, True, 2
    while True:
        prefix, marker, length = _segment_start(data, end)
        at, end = end + 4, end + 2 + length
        _require(prefix == 0xFF and at <= end <= len(data))
        if marker == _HUFFMAN:  # B.2.4.2
            while at < end:
                symbols = sum(data[at + 1 : at + 17])
                codes[data[at]] = at + 1
                _require(not data[at] & ~0x13 and symbols <= 256 and (at := at + 17 + symbols) <= end)
        elif marker == _QUANTIZATION:  # B.2.4.1
            while at < end:
                steps[data[at]] = at + 1
                _require(data[at] < 4 and (at := at + 65) <= end)
        elif marker in (_BASELINE, _EXTENDED):
            _require(not frame and at < end)
            frame = data[at:end]
        elif marker == _RESTARTS:  # B.2.4.4
            (interval,) = struct.unpack(">H", data[at:end])
        elif marker == _ADOBE:
            ycc &= data[at:end][11] == 1
        elif marker == _SCAN:
            _require(ycc or frame[5] == 1)
            return Header(
                data, has_metadata, *_read_frame(frame), interval, end, *_tables(frame, data[at:end], steps, codes)
            )
        elif marker != _COMMENT:
            _require(_JFIF <= marker <= _LAST_APPLICATION)
            has_metadata |= _is_metadata(marker, data[at:end])


def _is_metadata(marker: int, segment: bytes) -> bool:
    """Whether an application segment sets ``has_metadata``. One that could trip Pillow or libjpeg is unusual."""
    if marker == _JFIF:
        _require(len(segment) >= 14)
    elif marker == _EXIF:
        return segment.startswith(b"Exif") or b"tiff:Orientation" in segment
    elif marker == _PROFILE:
        _require(len(segment) >= 14)
        return segment.startswith(b"MPF")
    elif marker == _PHOTOSHOP:
        _require(segment[-6:-2] != b"8BIM")  # A resource that ends before its name.
    return False


def _read_frame(frame: bytes) -> tuple[int, int, int, int, int]:
    """The height, width, components, and luma blocks across and down a unit, from the frame header (B.2.2)."""
    bits, height, width, components = _frame_start(frame)
    limit, samplings = PIL.Image.MAX_IMAGE_PIXELS, frame[7::3]
    _require(bits == 8 and len(frame) == 6 + 3 * components)
    _require(0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE and (limit is None or height * width <= limit))
    if components == 1:  # A lone component's unit is one block, whatever its factors (A.2.2).
        _require(samplings in (b"\x11", b"\x21", b"\x12", b"\x22"))
        return height, width, 1, 1, 1
    across, down = _SAMPLINGS[samplings]
    _require(across == 1 or width > 4)  # libjpeg doesn't filter narrower chroma.
    return height, width, 3, across, down


def _tables(
    frame: bytes, scan: bytes, steps: dict[int, int], codes: dict[int, int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A header's ``steps`` and ``codes`` (B.2.3). The scan must hold all of every component, in the frame's order."""
    names, choices = frame[6::3], scan[2:-3:2]
    _require(len(scan) == 4 + 2 * len(names) and scan[0] == len(set(names)) == len(names))
    _require(scan[1:-3:2] == names != b"RGB" and scan.endswith(b"\0\x3f\0"))
    luma, blue, red = (choices * 3)[:3]
    _require(blue == red and not (luma | blue) & ~0x33)
    return (
        tuple(steps[number] for number in (frame[8::3] * 3)[:3]),
        (codes[luma >> 4], codes[0x10 | luma & 15], codes[blue >> 4], codes[0x10 | blue & 15]),
    )
