"""The chunks of a PNG file (section 5)."""

import struct
import zlib
from typing import NamedTuple

import imagecodecs
import PIL.Image

_START = struct.Struct(">16sIIBB3sI4x4s")  # The signature, IHDR (11.2.2), and the next chunk's type.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_OPENING = _SIGNATURE + b"\0\0\0\x0dIHDR"
_CHUNK = struct.Struct(">I4s")
_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}  # By colour type. Each letter is a channel.
_ANIMATION = b"acTL", b"fcTL", b"fdAT"
_WIDEST = 1 << 16  # Unfiltering takes memory for 65 rows, however few the picture has.
_SHORT = 1 << 11  # zlib's checksum is slower than libdeflate's for each byte, but quicker to call.


class Header(NamedTuple):
    size: tuple[int, int]  # Height and width.
    mode: str
    bare: bool  # The pixels follow at once and are within Pillow's limit, so opening the file would tell no more.


def read_header(data: bytes) -> Header | None:
    """Parse a file's first chunk. None unless it is an undamaged PNG header, of a kind that we decode."""
    if len(data) < _START.size:
        return None
    opening, width, height, bits, colour, methods, checksum, following = _START.unpack_from(data)
    if opening != _OPENING or checksum != zlib.crc32(data[12:29]):
        return None
    if bits != 8 or colour not in _MODES or any(methods) or not (height and 0 < width <= _WIDEST):
        return None
    limit = PIL.Image.MAX_IMAGE_PIXELS
    return Header((height, width), _MODES[colour], following == b"IDAT" and (limit is None or height * width <= limit))


def read_stream(data: bytes) -> bytes | memoryview:
    """The compressed rows of a file that has a `Header`. Empty, unless the rest is whole and ordinary."""
    view, at, previous = memoryview(data), _START.size - _CHUNK.size, b""
    parts: list[memoryview] = []
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        end = at + _CHUNK.size + length
        checksum = zlib.crc32 if length < _SHORT else imagecodecs.deflate_crc32
        if checksum(view[at + 4 : end]).to_bytes(4) != data[end : end + 4]:  # type: ignore[arg-type]
            break
        if kind == b"IEND":
            return parts[0] if len(parts) == 1 else b"".join(parts)
        if kind == b"IDAT" and (previous == kind or not parts):
            parts.append(view[end - length : end])
        elif not (_is_metadata(kind) or (kind == b"PLTE" and not parts)):
            break
        at, previous = end + 4, kind
    return b""


def other_chunks(data: bytes) -> tuple[bytes, bytes]:
    """The chunks that don't hold pixels, unchecked: those before the first that does, and those after it."""
    at, before, after = len(_SIGNATURE), list[bytes](), list[bytes]()
    others = before
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        start, at = at, at + _CHUNK.size + length + 4
        if kind == b"IDAT":
            others = after
        else:
            others.append(data[start:at])
    return b"".join(before), b"".join(after)


def _is_metadata(kind: bytes) -> bool:
    """Whether a chunk has no bearing on the samples (5.4)."""
    return kind.isalpha() and kind[:1].islower() and kind not in _ANIMATION
