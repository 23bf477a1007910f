"""Foresees, without decoding, that Pillow will open and load a JPEG or PNG file, and with what mode and size.

The checks are those of Pillow and libjpeg-turbo, or stricter. Section numbers are those of ITU-T T.81.

The kernel checks no index as it runs. It compares each segment's end with the file's length, and each read within
a segment with that segment's end.
"""

import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import imagecodecs
import numpy as np
import PIL.Image
import PIL.PngImagePlugin
from numba import boolean, int64, types, uint64

from ..kernels.compiling import LazyKernel, array, part


class Header(NamedTuple):
    """What `PIL.Image.open` reports for a file."""

    format: str  # "JPEG" or "PNG".
    mode: str  # "RGB", "L" or "P".
    size: tuple[int, int]  # Width and height.


def read_header(data: bytes) -> Header | None:
    """Return the header of the whole file ``data`` if Pillow will load it, and None if there is any doubt.

    A `Header` means that `PIL.Image.open` gives exactly a ``JpegImageFile`` or a still ``PngImageFile`` of that mode
    and size, and that its ``load()`` raises nothing. The pixels of a damaged JPEG may still be wrong.

    One fault can't be seen without inflating the pixels: a PNG whose checksums are all right, but whose zlib stream
    is bad, holds too few rows or names an unknown filter. Such a file may get a `Header` and then fail to load.
    """
    if data.startswith(_JPEG_START):
        components, width, height = _walk_jpeg(np.frombuffer(data, np.uint8))
        return Header("JPEG", "L" if components == 1 else "RGB", (width, height)) if is_modest(width, height) else None
    return _read_png(data) if data.startswith(_PNG_START) else None


def is_modest(width: int, height: int) -> bool:
    """Whether an image has pixels, and so few that Pillow won't warn of a decompression bomb."""
    limit = PIL.Image.MAX_IMAGE_PIXELS
    return width > 0 and height > 0 and width * height <= (1 << 40 if limit is None else limit)


def has_late_metadata(data: bytes) -> bool:
    """Whether ``data`` is a PNG with chunks between its pixels and its end. Pillow reads those only at ``load()``."""
    if not data.startswith(_PNG_START):
        return False
    at, previous = _SIGNATURE_BYTES, b""
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        if kind == b"IEND":
            break
        at, previous = at + _CHUNK.size + length + 4, kind
    return previous != b"IDAT"


def exif_segments(data: bytes) -> bytes | None:
    """The segments of a JPEG's header of the kind that holds EXIF or XMP. None if that can't be told quickly."""
    at, found = 2 if data.startswith(_JPEG_START) else len(data), b""
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != 0xFF:
        if data[at + 1] == 0xDA:
            return found
        start, at = at, at + 2 + (data[at + 2] << 8 | data[at + 3])
        found += data[start:at] if data[start + 1] == 0xE1 else b""
    return None


def may_have_exif(data: bytes) -> bool:
    return exif_segments(data) != b""


# PNG

_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xaeB`\x82"
_SIGNATURE_BYTES = 8
_CHUNK, _CHECKSUM, _IHDR = struct.Struct(">I4s"), struct.Struct(">I"), struct.Struct(">IIBB3s")
_PNG_MODES = {(8, 0): "L", (8, 2): "RGB", (1, 3): "P", (2, 3): "P", (4, 3): "P", (8, 3): "P"}  # By bits and colour.
_PNG_METHODS = b"\0\0\0", b"\0\0\1"  # Compression, filtering and interlacing.
_LONGEST_PNG_SIDE = 1 << 24  # Pillow counts a row's bits in a C int.
_BEST_DEFLATE_RATIO = 1032  # Two bits can stand for 258 bytes.
_SHORT_CHUNK = 1 << 11  # zlib's checksum is slower than libdeflate's for each byte, but quicker to call.
_FIXED_LENGTHS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"pHYs": 9}
_TRANSPARENCY_LENGTHS = {"L": range(2, 3), "RGB": range(6, 7), "P": range(257)}
_ANIMATION = b"acTL", b"fcTL", b"fdAT"
_NAMED = b"tEXt", b"zTXt", b"iTXt", b"iCCP"
_RESERVED_NAMES = b"bbox", b"interlace", b"transparency"  # Pillow puts text in ``info``, where these steer ``load()``.


def _read_png(data: bytes) -> Header | None:
    split = _split_png(data)
    if split is None:
        return None
    others, stream = split
    width, height, bits, colour, methods = _IHDR.unpack_from(data, len(_PNG_START))
    mode = _PNG_MODES.get((bits, colour))
    if mode is None or methods not in _PNG_METHODS:
        return None
    if not is_modest(width, height) or max(width, height) > _LONGEST_PNG_SIDE:
        return None
    row_bytes = 1 + (width * bits * (3 if mode == "RGB" else 1) + 7) // 8  # Interlacing only adds to the total.
    if not _could_inflate_to(stream, height * row_bytes) or not _is_sound_metadata(others[1:], mode):
        return None
    return Header("PNG", mode, (width, height))


def _split_png(data: bytes) -> tuple[list[tuple[bytes, bytes]], list[memoryview]] | None:
    """Return the other chunks' kinds and contents, from IHDR on, and the IDAT chunks' contents.

    None unless every checksum is right, the IDAT chunks are adjacent and behind any palette, and IEND is there.
    """
    view, at, previous = memoryview(data), _SIGNATURE_BYTES, b""
    others: list[tuple[bytes, bytes]] = []
    stream: list[memoryview] = []
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        if kind == b"IEND":
            return (others, stream) if data.startswith(_PNG_END, at) else None
        start, end = at + _CHUNK.size, at + _CHUNK.size + length
        checksum: Callable[[Any], int] = zlib.crc32 if length < _SHORT_CHUNK else imagecodecs.deflate_crc32
        if end + 4 > len(data) or checksum(view[at + 4 : end]) != _CHECKSUM.unpack_from(data, end)[0]:
            return None
        if kind == b"IDAT" and (previous == kind or not stream):
            stream.append(view[start:end])
        elif kind == b"IDAT" or (kind == b"PLTE" and stream):
            return None
        else:
            others.append((kind, data[start:end]))
        at, previous = end + 4, kind
    return None


def _could_inflate_to(stream: list[memoryview], size: int) -> bool:
    """Whether the pieces start as a zlib stream without a dictionary, and are long enough to hold ``size`` bytes."""
    start = b"".join(piece[:2] for piece in stream[:2])
    deflated = sum(map(len, stream)) - 6  # Less zlib's header and checksum.
    if len(start) < 2 or deflated * _BEST_DEFLATE_RATIO < size:
        return False
    method, flags = start[:2]
    return method & 0x8F == 8 and not flags & 0x20 and (method << 8 | flags) % 31 == 0


def _is_sound_metadata(chunks: list[tuple[bytes, bytes]], mode: str) -> bool:
    """Whether Pillow accepts all of these chunks, and takes the image for a still one."""
    has_palette, text_bytes = False, 0
    for kind, content in chunks:
        if kind == b"PLTE":
            sound = has_palette = len(content) in range(3, 769, 3)
        elif kind == b"tRNS":
            sound = len(content) in _TRANSPARENCY_LENGTHS[mode]
        elif kind in _FIXED_LENGTHS:
            sound = len(content) == _FIXED_LENGTHS[kind]
        elif kind in _NAMED:
            value = _named_value(kind, content)
            text_bytes += len(value or b"")
            sound = value is not None and text_bytes <= PIL.PngImagePlugin.MAX_TEXT_MEMORY
        else:
            sound = kind.isalpha() and kind[:1].islower() and kind not in _ANIMATION
        if not sound:
            return False
    return has_palette or mode != "P"


def _named_value(kind: bytes, content: bytes) -> bytes | None:
    """Return a chunk's text or colour profile, or None if it is malformed or inflates beyond Pillow's limit."""
    name, _, rest = content.partition(b"\0")
    if name in _RESERVED_NAMES:
        return None
    if kind == b"tEXt":
        return rest
    if kind == b"iTXt":
        compressed, method, value = rest[:1], rest[1:2], rest[2:].split(b"\0", 2)[-1]  # Skip language and translation.
        if compressed == b"\0":
            return value
    else:
        method, value = rest[:1], rest[1:]
    inflater = zlib.decompressobj()
    try:
        value = inflater.decompress(value, PIL.PngImagePlugin.MAX_TEXT_CHUNK)
    except zlib.error:
        return None
    return value if method == b"\0" and inflater.eof and not inflater.unconsumed_tail else None


# JPEG

_JPEG_START = b"\xff\xd8\xff"
_BASELINE, _PROGRESSIVE, _HUFFMAN, _FIRST_RESTART, _END, _SCAN = 0xC0, 0xC2, 0xC4, 0xD0, 0xD9, 0xDA
_QUANTIZATION, _RESTART_INTERVAL, _COMMENT = 0xDB, 0xDD, 0xFE
_APP0, _APP1, _APP2, _APP13, _APP14, _APP15 = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xEF
_JFIF, _EXIF, _PROFILE, _MPO, _RESOURCE, _ADOBE, _LITTLE_ENDIAN, _BIG_ENDIAN = map(
    int.from_bytes, (b"JFIF", b"Exif", b"ICC_", b"MPF\0", b"8BIM", b"Adob", b"II*\0", b"MM\0*")
)
_X_RESOLUTION, _RESOLUTION_UNIT, _RATIONAL = 0x11A, 0x128, 5
_TIFF_TYPE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8])
_LONGEST_JPEG_SIDE, _MOST_BLOCKS_IN_A_UNIT = 65500, 10  # libjpeg's limits.
_SEARCH_BYTES = 256

# The tables that a file has defined are bits of one integer. These are the first of the four bits of each kind.
_DC_TABLES, _AC_TABLES, _QUANTIZATION_TABLES = 0, 16, 32
# From this bit on, it has one for each size that a DC table allows a difference to have.
_DC_SIZES = 40

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _part(function: _Function) -> _Function:
    return part(function, _nrt=False)  # Nothing here allocates, and counting references would take time.


@_part
def _number(data: Any, at: int, length: int, big_endian: bool) -> int:
    value = 0
    for index in range(length):
        value = value << 8 | data[at + (index if big_endian else length - 1 - index)]
    return value


@_part
def _short(data: Any, at: int) -> int:
    value: int = int64(data[at]) << 8 | data[at + 1]
    return value


@_part
def _is_marker(data: Any, at: int) -> bool:
    """Whether a marker starts here, other than a restart, which libjpeg takes in any place and order."""
    first, second = data[uint64(at)], data[uint64(at + 1)]  # Unsigned and without branches, or LLVM can't use vectors.
    found: bool = (first == 0xFF) & (second != 0) & (second != 0xFF) & (second & 0xF8 != _FIRST_RESTART)
    return found


@_part
def _next_marker(data: Any, at: int) -> int:
    """Return the offset of the first marker from ``at`` on, or -1. Pillow and libjpeg skip the same bytes."""
    last = len(data) - 1
    if at < last and _is_marker(data, at):
        return at
    while at + _SEARCH_BYTES <= last:
        found = False
        for index in range(_SEARCH_BYTES):
            found |= _is_marker(data, at + index)
        if found:
            break
        at += _SEARCH_BYTES
    while at < last:
        if _is_marker(data, at):
            return at
        at += 1
    return -1


@_part
def _quantization_tables(data: Any, at: int, end: int) -> int:
    """Return the bits of the tables that a segment defines (B.2.4.1), or -1 if it is malformed."""
    tables = 0
    while at < end:
        if data[at] & ~0x13:
            return -1
        tables |= 1 << _QUANTIZATION_TABLES + (data[at] & 3)
        at += 129 if data[at] & 0x10 else 65
    return tables if at == end else -1


@_part
def _huffman_tables(data: Any, at: int, end: int) -> int:
    """Return the bits of the tables that a segment defines (B.2.4.2) and their DC sizes, or -1 if it is malformed."""
    tables = 0
    while at + 17 <= end:
        name, symbols, codes = int64(data[at]), 0, 0
        for length in range(1, 17):
            symbols += data[at + length]
            codes = 2 * codes + data[at + length]
        at += 17
        # The codes must fit their lengths, and none may be all ones (C.2).
        if name & ~0x13 or codes >= 1 << 16 or symbols > 256 or at + symbols > end:
            return -1
        tables |= 1 << name
        for index in range(symbols if name < _AC_TABLES else 0):
            if data[at + index] > 15:
                return -1
            tables |= 1 << _DC_SIZES + data[at + index]
        at += symbols
    return tables if at == end else -1


@_part
def _is_sound_frame(data: Any, at: int, end: int) -> bool:
    """Whether a frame header (B.2.2) is of 8-bit grey or colour, sampled in a way that libjpeg can undo."""
    components = (end - at - 6) // 3
    if (end - at != 9 and end - at != 15) or data[at] != 8 or data[at + 5] != components:
        return False
    most_across, most_down, blocks = 0, 0, 0
    for entry in range(at + 6, end, 3):
        across, down = data[entry + 1] >> 4, data[entry + 1] & 15
        if not (1 <= across <= 4 and 1 <= down <= 4) or data[entry + 2] > 3:
            return False
        most_across, most_down, blocks = max(most_across, across), max(most_down, down), blocks + across * down
    for entry in range(at + 6, end, 3):
        if most_across % (data[entry + 1] >> 4) or most_down % (data[entry + 1] & 15):
            return False
    if components == 1:
        return True
    first, second, third = data[at + 6], data[at + 9], data[at + 12]
    return blocks <= _MOST_BLOCKS_IN_A_UNIT and bool(first != second != third != first)


@_part
def _is_sound_scan(data: Any, at: int, end: int, frame: int, progressive: bool, tables: int) -> bool:
    """Whether a scan header (B.2.3) names the frame's components in order, and only tables that are defined."""
    if end - at < 6 or end - at != 4 + 2 * data[at]:
        return False
    needs_dc = needs_ac = True
    if progressive:  # G.1.1.1. libjpeg ignores these four in a sequential scan.
        first, last, high, low = data[end - 3], data[end - 2], data[end - 1] >> 4, data[end - 1] & 15
        needs_dc, needs_ac = first == 0 and high == 0, first != 0
        band_is_legal = (first <= last <= 63 and data[at] == 1) if needs_ac else last == 0
        if not band_is_legal or low > 13 or (high != 0 and low + 1 != high):
            return False
    for entry in range(frame + 6, frame + 6 + 3 * data[frame + 5], 3):
        if at + 4 < end and data[at + 1] == data[entry]:
            needed = 1 << _QUANTIZATION_TABLES + data[entry + 2]
            needed |= needs_dc << _DC_TABLES + (data[at + 2] >> 4) | needs_ac << _AC_TABLES + (data[at + 2] & 15)
            if needed & ~tables:
                return False
            at += 2
    return at + 4 == end


@_part
def _is_sound_exif(data: Any, tiff: int, end: int) -> bool:
    """Whether Pillow reads EXIF's first directory and its resolution, as it does on opening, without complaint."""
    size = end - tiff
    if size < 8:
        return False
    order = _short(data, tiff) << 16 | _short(data, tiff + 2)
    big = order == _BIG_ENDIAN
    two, four = int64(2), int64(4)  # Numba would compile `_number` again for each literal.
    directory = tiff + _number(data, tiff + 4, four, big)
    if not (big or order == _LITTLE_ENDIAN) or directory + 2 > end:
        return False
    entries_end, total = directory + 2 + 12 * _number(data, directory, two, big), 0
    if entries_end + 4 > end:
        return False
    for entry in range(directory + 2, entries_end, 12):
        tag, kind = _number(data, entry, two, big), _number(data, entry + 2, two, big)
        count = _number(data, entry + 4, four, big)
        length = count * _TIFF_TYPE_BYTES[kind] if kind < len(_TIFF_TYPE_BYTES) else 0
        if length > 4:
            total += length
            if total > size or _number(data, entry + 8, four, big) + length > size:
                return False
        if (tag == _X_RESOLUTION and (kind != _RATIONAL or count != 1)) or (tag == _RESOLUTION_UNIT and count != 1):
            return False
    return True


@_part
def _is_sound_application(data: Any, at: int, end: int, marker: int) -> bool:
    """Whether Pillow, which looks inside some application segments, neither trips there nor finds an MPO."""
    length = end - at
    name = _short(data, at) << 16 | _short(data, at + 2) if length >= 4 else 0
    if (marker == _APP0 and name == _JFIF) or (marker == _APP14 and name == _ADOBE):
        return length >= 7
    if marker == _APP1 and name == _EXIF:
        return _is_sound_exif(data, at + 6, end)
    if marker == _APP2:
        return name != _MPO and (name != _PROFILE or length >= 14)
    if marker == _APP13 and length >= 6:  # A Photoshop resource must not end just before its name.
        return _short(data, end - 6) << 16 | _short(data, end - 4) != _RESOURCE
    return True


def _jpeg_frame(data: Any) -> tuple[int, int, int]:
    """Return the components, width and height of a file that is sound up to its end marker, or else zeros."""
    refused = 0, 0, 0
    # Not literals, for which Numba would compile the parts a second time.
    end, frame, tables, progressive = int64(2), int64(0), int64(0), boolean(False)
    scans, complete = 0, False
    while True:
        found = _next_marker(data, end)
        if found < 0:
            return refused
        marker = int64(data[found + 1])
        if marker == _END:  # Neither Pillow nor libjpeg reads on from here.
            break
        at = found + 4
        if at > len(data):
            return refused
        end = found + 2 + _short(data, found + 2)
        if end < at or end > len(data):
            return refused
        if marker == _QUANTIZATION:
            tables |= _quantization_tables(data, at, end)
            sound = tables >= 0
        elif marker == _HUFFMAN:
            tables |= _huffman_tables(data, at, end)
            sound = tables >= 0
        elif _BASELINE <= marker <= _PROGRESSIVE:
            sound = frame == 0 and _is_sound_frame(data, at, end)
            frame, progressive = at, marker == _PROGRESSIVE
        elif marker == _SCAN:
            sound = frame != 0 and not complete and _is_sound_scan(data, at, end, frame, progressive, tables)
            complete = sound and not progressive and data[at] == data[frame + 5]  # libjpeg allows no further scan.
            scans += 1
        elif marker == _RESTART_INTERVAL:
            sound = end - at == 2
        elif _APP0 <= marker <= _APP15:
            sound = _is_sound_application(data, at, end, marker)
        else:
            sound = marker == _COMMENT
        if not sound:
            return refused
    if scans == 0:
        return refused
    height, width = _short(data, frame + 1), _short(data, frame + 3)
    if max(width, height) > _LONGEST_JPEG_SIDE:
        return refused
    # Coded data has one way to be fatal: a progressive scan's DC differences can add up to more than a C int holds.
    blocks = (width // 8 + 4) * (height // 8 + 4)
    if progressive and blocks * (tables >> _DC_SIZES) >= 1 << 31:  # As a number, those bits exceed any difference.
        return refused
    return int64(data[frame + 5]), width, height


_walk_jpeg = LazyKernel((array(types.uint8, 1),), _jpeg_frame, _nrt=False)
