"""``cv2.imread`` and ``imdecode`` through our decoder and the cache, where OpenCV would make the same bytes.

Each function takes OpenCV's arguments, and gives None where that must run itself. An array can't be lazy, so the
picture is decoded at once.
"""

import functools
import io
import os
import sys
from contextvars import Context
from typing import Any

import numpy as np
import PIL.Image

from .._compat.assumptions import assumption
from ..decoding import jpeg
from ..decoding.headers import Header, exif_segments, read_header
from ..decoding.images import open_bytes
from ..decoding.orientation import apply_orientation
from ..kernels.parameters import Bytes
from ..lazy import methods
from ..lazy.recording import current, is_small, note_forced
from ..sources.opened import OpenedFile
from .lazy_files import LazyFileReader

_UNCHANGED, _GREY, _BGR, _UNTURNED, _RGB = -1, 0, 1, 128, 256  # OpenCV's IMREAD_ flags.
_FOR_ORIENTATION = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # Pillow's ``Transpose`` for each.


def _cv2() -> Any:
    return sys.modules["cv2"]


def _encoded(pixels: Bytes, **options: Any) -> bytes:
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), **options)
    return file.getvalue()


@assumption("OpenCV", "the quick form of imread and imdecode")
def _decodes_as_pillow() -> bool:
    """A build with another libjpeg than Pillow's gives other pixels."""
    pixels = (np.arange(21 * 35 * 3) ** 2 % 251).astype(np.uint8).reshape(21, 35, 3)
    files = [_encoded(pixels, format="JPEG", subsampling=each) for each in range(3)] + [_encoded(pixels, format="PNG")]
    decoded = [_cv2().imdecode(np.frombuffer(data, np.uint8), _BGR)[:, :, ::-1] for data in files]
    return all(np.array_equal(theirs, np.asarray(open_bytes(data))) for theirs, data in zip(decoded, files))


@functools.cache
def _probe() -> tuple[bytes, dict[tuple[Any, ...], int]]:
    """A tiny JPEG, and the orientation that each shape and content of it tells of."""
    data = _encoded(np.arange(6, dtype=np.uint8).reshape(2, 3) * 50, format="JPEG", quality=100)
    turned = {each: apply_orientation(np.asarray(open_bytes(data)), each) for each in range(1, 9)}
    return data, {(len(pixels), pixels.tobytes()): orientation for orientation, pixels in turned.items()}


def _orientation(data: bytes) -> int | None:
    """The one that OpenCV would apply. It reads EXIF its own way, so it is shown the file's segments in the probe."""
    if not (segments := exif_segments(data)):
        return None if segments is None else 1
    probe, orientations = _probe()
    pixels = Context().run(_cv2().imdecode, np.frombuffer(probe[:2] + segments + probe[2:], np.uint8), _GREY)
    return None if pixels is None else orientations.get((len(pixels), pixels.tobytes()))


def imread(filename: Any, flags: int = _BGR) -> Bytes | None:
    if not ((opener := _opener(flags)) and isinstance(filename, str | os.PathLike) and os.path.isfile(filename)):
        return None
    try:
        with open(filename, "rb") as stream:
            file, header = opener.open(stream) if stream.read(2) in (b"\xff\xd8", b"\x89P") else (None, None)
    except OSError:
        return None
    return _pixels(opener, file, header, flags, "cv2.imread")


def imdecode(buf: Any, flags: int) -> Bytes | None:
    if not ((opener := _opener(flags)) and type(buf) is np.ndarray and buf.dtype == np.uint8 and buf.ndim == 1):
        return None
    file = OpenedFile(buf.tobytes())
    return _pixels(opener, file, read_header(file.data), flags, "cv2.imdecode")


def _opener(flags: int) -> LazyFileReader | None:
    recording = current.get()
    is_known = type(flags) is int and (flags == _UNCHANGED or flags & ~_UNTURNED in (_GREY, _BGR, _RGB))
    return recording.opener if recording and is_known and _decodes_as_pillow() else None


def _pixels(
    opener: LazyFileReader, file: OpenedFile | None, header: Header | None, flags: int, call: str
) -> Bytes | None:
    if not (file and header) or header.mode == "P" or is_small(header.size):
        return None
    colours = {"RGB": _BGR, "L": _GREY}[header.mode] if flags == _UNCHANGED else flags & ~_UNTURNED
    if colours == _GREY and header.mode != "L":  # OpenCV makes grey of colour its own way.
        return None
    if header.format == "PNG":
        orientation = 1 if file.complete() and b"tRNS" not in file.data and b"eXIf" not in file.data else None
    elif opener.reader.cache or jpeg.read_header(file.data):  # Any other is decoded no faster here.
        orientation = 1 if flags & _UNTURNED else _orientation(file.data)
    else:
        return None
    if not (orientation and (trace := opener.first_trace(file, header, "L" if colours == _GREY else "RGB"))):
        return None
    turned = trace if orientation == 1 else methods.transpose(trace, _FOR_ORIENTATION[orientation])
    assert turned
    note_forced(call)
    pixels = turned.pixels()
    pixels = pixels.copy() if pixels is trace.origin.pixels else pixels
    if colours == _BGR:
        _cv2().cvtColor(pixels, _cv2().COLOR_RGB2BGR, pixels)
    return pixels[:, :, 0] if colours == _GREY else pixels
