"""The chunks of a PNG file (section 5)."""

import struct
import zlib

import imagecodecs

_START = struct.Struct(">8sI4sIIBB3s")  # The signature, and IHDR up to its checksum (11.2.2).
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # By colour type.
_ANIMATION = b"acTL", b"fcTL", b"fdAT"
_SHORT = 1 << 11  # zlib's checksum is slower than libdeflate's for each byte, but quicker to call.


def read_chunks(data: bytes, height: int, width: int, channels: int) -> bytes | memoryview:
    """The compressed rows. Empty, unless the file is whole and ordinary, and has this shape."""
    if len(data) < _START.size:
        return b""
    *start, colour, methods = _START.unpack_from(data)
    if start != [_SIGNATURE, 13, b"IHDR", width, height, 8] or _CHANNELS.get(colour) != channels or any(methods):
        return b""
    view, at, previous = memoryview(data), len(_SIGNATURE), b""
    parts: list[memoryview] = []
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        end = at + _CHUNK.size + length
        checksum = zlib.crc32 if length < _SHORT else imagecodecs.deflate_crc32
        if checksum(view[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            break
        if kind == b"IEND":
            return parts[0] if len(parts) == 1 else b"".join(parts)
        if kind == b"IDAT" and (previous == kind or not parts):
            parts.append(view[end - length : end])
        elif previous and not (_is_metadata(kind) or (kind == b"PLTE" and not parts)):
            break
        at, previous = end + 4, kind
    return b""


def without_pixels(data: bytes) -> bytes:
    """A file's other chunks, unchecked. They are much quicker to search than the file."""
    at, others = len(_SIGNATURE), []
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        start, at = at, at + _CHUNK.size + length + 4
        if kind != b"IDAT":
            others.append(data[start:at])
    return b"".join(others)


def _is_metadata(kind: bytes) -> bool:
    """Whether a chunk has no bearing on the samples (5.4)."""
    return kind.isalpha() and kind[:1].islower() and kind not in _ANIMATION
