"""EXIF orientations, from 1 to 8. Those above 4 swap height and width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.Image import Transpose

_TAG = 0x0112
_TRANSPOSITIONS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
# Pillow reads a PNG's orientation from an eXIf chunk, or from text under "exif", "Raw profile type exif" or XMP's key.
_PNG_KEYS = b"eXIf", b"exif\0", b"XML:com.adobe.xmp"


def may_hold_orientation(chunks: bytes) -> bool:
    """Whether Pillow might find an orientation in these chunks of a PNG."""
    return any(key in chunks for key in _PNG_KEYS)


def orientation_of(image: PIL.Image.Image) -> int:
    """The orientation in an opened file's EXIF or XMP, or 1 if it has none that is valid."""
    try:
        orientation = image.getexif().get(_TAG)
        return int(orientation) if orientation in _TRANSPOSITIONS else 1
    except Exception:  # Viewers show a photograph whose metadata is damaged, as it is stored.
        return 1


def inverse(orientation: int) -> int:
    """The orientation that undoes this one."""
    return {6: 8, 8: 6}.get(orientation, orientation)


def oriented_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The size of a picture after this orientation is applied, or undone."""
    return size[::-1] if orientation > 4 else size


def apply_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turn or mirror H×W or H×W×C pixels as ``exif_transpose`` would. The result always has three axes."""
    if orientation > 1:
        stored = PIL.Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)
        pixels = np.asarray(stored.transpose(_TRANSPOSITIONS[orientation]))
    return np.atleast_3d(pixels)


def stored_window(window: Sequence[int], size: Sequence[int], orientation: int) -> tuple[int, int, int, int]:
    """Where (top, left, height, width) of an upright picture of this ``size`` lies in the stored one."""
    top, left, height, width = window
    if orientation in (3, 4, 7, 8):
        top = size[0] - top - height
    if orientation in (2, 3, 6, 7):
        left = size[1] - left - width
    return (left, top, width, height) if orientation > 4 else (top, left, height, width)
