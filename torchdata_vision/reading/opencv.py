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
from ..kernels import whole_pictures
from ..kernels.parameters import Bytes
from ..lazy.recording import current, is_small, note_forced
from ..lazy.trace import Trace
from ..sources.opened import OpenedFile
from .lazy_files import LazyFileReader

_UNCHANGED, _GREY, _BGR, _UNTURNED, _RGB = -1, 0, 1, 128, 256  # OpenCV's IMREAD_ flags.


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
    with open(filename, "rb") as stream:
        file, header = opener.open(stream) if stream.read(2) in (b"\xff\xd8", b"\x89P") else (None, None)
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
        is_plain = file.complete() and b"tRNS" not in file.data and b"eXIf" not in file.data
        orientation = 1 if is_plain else None
    else:
        orientation = 1 if flags & _UNTURNED else _orientation(file.data)
    if not (orientation and (trace := opener.first_trace(file, header, "L" if colours == _GREY else "RGB"))):
        return None
    note_forced(call)
    is_only_decoded = header.format == "JPEG" and not opener.reader.cache
    pixels = _decoded_jpeg(file.data, trace) if is_only_decoded else trace.pixels()
    if pixels is None:
        return None
    if orientation != 1 or pixels is trace.origin.pixels:
        pixels = np.array(apply_orientation(pixels, orientation), order="C")
    if colours == _BGR:
        whole_pictures.swap_red_and_blue(pixels.reshape(-1))  # OpenCV's own would wake all its threads.
    return pixels[:, :, 0] if colours == _GREY else pixels


def _decoded_jpeg(data: bytes, trace: Trace) -> Bytes | None:
    """There is no op to run, and the engine's work for one picture would cost what the decoder gains.

    None if our decoder declines the file. No library would be faster than OpenCV then.
    """
    trace.origin.note_early()
    if not ((header := jpeg.read_header(data)) and jpeg.is_ready()):
        return None
    pixels = np.empty((header.height, header.width, len(trace.mode)), np.uint8)
    (accepted,) = jpeg.decode_windows([jpeg.Request(header, 0, 0, *pixels.shape, 0)], pixels.reshape(-1))
    return pixels if accepted else None
