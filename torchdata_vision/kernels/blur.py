"""Pillow's blur of a flat plane, in place: three boxes along each axis, with a rounding to bytes after each."""

import numpy as np
from numba import float32 as single

from .compiling import part
from .parameters import Bytes
from .pixels import BOX_PRECISION, box, copy_bytes, set_bytes
from .vectors import BLOCK


@part
def blur(planes: Bytes, at: int, height: int, width: int, reach: float) -> None:
    """``reach`` is the radius of a box. Its fraction weighs the two pixels at the ends."""
    radius = int(reach)
    inner = int(single(1 << BOX_PRECISION) / (single(reach) * single(2) + single(1)))
    outer = ((1 << BOX_PRECISION) - (2 * radius + 1) * inner) >> 1
    margin = radius + 1
    pitch = width + 2 * margin
    top, bottom = margin * pitch, (margin + height) * pitch
    # Each box reads one framed copy and writes the other, as one long row. The frame repeats the plane's edge.
    source, out = np.empty(bottom + top + BLOCK, np.uint8), np.empty(bottom + top + BLOCK, np.uint8)
    for y in range(height):
        copy_bytes(planes, at + y * width, source, top + y * pitch + margin, width)
    for number in range(6):
        for y in range(height if number < 3 else 0):
            row = top + y * pitch
            set_bytes(source, row, margin, source[row + margin])
            set_bytes(source, row + margin + width, margin, source[row + margin + width - 1])
        for y in range(0 if number < 3 else margin):
            copy_bytes(source, top, source, y * pitch, pitch)
            copy_bytes(source, bottom - pitch, source, bottom + y * pitch, pitch)
        for place in range(top, bottom, BLOCK):
            box(source, place, 1 if number < 3 else pitch, radius, inner, outer, out)
        source, out = out, source
    for y in range(height):
        copy_bytes(source, top + y * pitch + margin, planes, at + y * width, width)
