"""torchvision's ``decode_image`` and its kin: a file as a lazy uint8 tensor.

Each function here takes the native operator behind one of ``torchvision.io``, and then that operator's arguments.
"""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
import torchvision
from torchvision.io import ImageReadMode

from .._compat import tensor_objects
from .._compat.assumptions import assumption
from ..decoding.headers import Header, may_have_exif, read_header
from ..decoding.images import open_bytes
from ..lazy import value_tables
from ..lazy.contents import Contents
from ..lazy.jobs import Picture
from ..lazy.recording import current
from ..lazy.tensors import lazy_tensor
from ..memory.collation import is_ordinary
from ..sources.opened import OpenedFile

# From the stored mode and the one that is asked for, to the result's. torchvision makes grey of colour another way.
_MODES = {
    ("RGB", ImageReadMode.UNCHANGED.value): "RGB",
    ("RGB", ImageReadMode.RGB.value): "RGB",
    ("L", ImageReadMode.UNCHANGED.value): "L",
    ("L", ImageReadMode.GRAY.value): "L",
    ("L", ImageReadMode.RGB.value): "RGB",
}
_PNG_DEPTH = 24  # Where a PNG says how many bits a sample has.


@assumption(f"torchvision {torchvision.__version__}", "the recording of decode_image")
def _decodes_as_pillow() -> bool:
    """A build with another libjpeg than Pillow's gives other pixels."""

    def agrees(**options: Any) -> bool:
        pixels = (np.arange(21 * 35 * 3) ** 2 % 251).astype(np.uint8).reshape(21, 35, 3)
        PIL.Image.fromarray(pixels).save(file := io.BytesIO(), **options)
        decoded = torch.ops.image.decode_image(torch.frombuffer(file.getbuffer(), dtype=torch.uint8).clone(), 0, False)
        expected = np.asarray(open_bytes(file.getvalue()))
        return decoded.stride(0) == 1 and np.array_equal(decoded.permute(1, 2, 0), expected)

    kinds = [{"format": "JPEG", "subsampling": each} for each in range(3)] + [{"format": "PNG"}]
    return all(agrees(**options) for options in kinds)


def _read_file(operator: Callable[..., torch.Tensor], path: str) -> torch.Tensor:
    """The name is only for messages and for the cache's index. What the bytes are is read from the tensor."""
    data = operator(path)
    if recording := current.get():
        recording.last_read = id(data), path
    return data


def _decode(formats: tuple[str, ...], operator: Callable[..., Any], data: Any, mode: int, apply_exif: bool) -> Any:
    recording = current.get()
    is_bytes = is_ordinary(data) and data.dtype == torch.uint8 and data.ndim == 1 and data.is_contiguous()
    if not (recording and recording.opener and is_bytes and tensor_objects.can_be_lazy() and _decodes_as_pillow()):
        return operator(data, mode, apply_exif)
    file = OpenedFile(data.numpy().tobytes(), recording.last_read[1] if recording.last_read[0] == id(data) else "")
    header = read_header(file.data)
    wanted = _MODES.get((header.mode, mode)) if header and header.format in formats else None
    is_plain = header and wanted and _means_the_same_to_pillow(file.data, header, apply_exif)
    if (trace := recording.opener.first_trace(file, header if is_plain else None, wanted)) is None:
        recording.note_left_to_library("decode_image of a small or unusual file")
        return operator(data, mode, apply_exif)
    contents = Contents.of([Picture(trace, value_tables.levels(len(trace.mode)))], interleaved=True)
    return lazy_tensor(contents, torch.Tensor, "decode_image")


def _means_the_same_to_pillow(data: bytes, header: Header, apply_exif: bool) -> bool:
    if header.format == "JPEG":  # torchvision refuses a file that lacks its end marker.
        return data.endswith(b"\xff\xd9") and not (apply_exif and may_have_exif(data))
    has_bytes = data[_PNG_DEPTH] == 8  # Pillow narrows 16 bits, and torchvision keeps them.
    return has_bytes and b"tRNS" not in data and not (apply_exif and b"eXIf" in data)


OPERATORS: dict[str, Callable[..., Any]] = {
    "read_file": _read_file,
    "decode_image": functools.partial(_decode, ("JPEG", "PNG")),
    "decode_jpeg": functools.partial(_decode, ("JPEG",)),
    "decode_png": functools.partial(_decode, ("PNG",)),
}
