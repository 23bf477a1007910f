"""An affine warp of flat planes, in place, with Pillow's coordinates and rounding."""

import numpy as np
from numba import float32 as single
from numba import int32, uint8, uint32
from numba import uint64 as unsigned

from . import parameters as p
from .compiling import part
from .parameters import Bytes, Floats


@part
def _fixed(value: float) -> float:
    rounded: float = np.floor(value * 65536.0 + 0.5) / 65536.0
    return rounded


@part
def warp(planes: Bytes, channels: int, height: int, width: int, effect: Floats) -> None:
    """Pixels are packed into words, so that one load fetches all channels and the other loops vectorise."""
    area, pitch = height * width, width + 2
    apart = area if channels == 3 else 0
    # The image inside a frame that repeats its edge, then two rows of the fill colour.
    words, outside = np.empty((height + 4) * pitch, np.uint32), (height + 2) * pitch
    for y in range(height + 2):
        at, to = (0 if y == 0 else height - 1 if y > height else y - 1) * width, y * pitch + 1
        for x in range(width):
            red, green = planes[unsigned(at + x)], planes[unsigned(at + apart + x)]
            words[unsigned(to + x)] = red | green << 8 | planes[unsigned(at + 2 * apart + x)] << 16
        words[to - 1], words[to + width] = words[to], words[to + width - 1]
    for x in range(2 * pitch):
        words[unsigned(outside + x)] = int(effect[7]) | int(effect[8]) << 8 | int(effect[9]) << 16

    a, b, c, d, e, f = effect[1], effect[2], effect[3], effect[4], effect[5], effect[6]
    smooth = effect[0] == p.WARP_BILINEAR
    fixed_point = not smooth
    for corner in range(4):
        x, y = width * (corner & 1), height * (corner >> 1)
        fixed_point &= abs(x * a + y * b + c) < 32768.0 and abs(x * d + y * e + f) < 32768.0
    c, f = c + a * 0.5 + b * 0.5, f + d * 0.5 + e * 0.5
    if fixed_point:  # Pillow's 16.16 numbers, which doubles add exactly.
        a, b, c, d, e, f = _fixed(a), _fixed(b), _fixed(c), _fixed(d), _fixed(e), _fixed(f)

    framed = 0.5 if smooth else 1.0  # From a position to its pixel, or its upper left neighbour, in the frame.
    places, near = np.empty(width, np.uint32), np.empty(4 * width, np.uint32)
    across, down = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        for x in range(width):
            u, v = a * int32(x) + (b * y + c), d * int32(x) + (e * y + f)
            inside = (u >= 0.0) & (u < width) & (v >= 0.0) & (v < height)
            left, top = np.floor(u + framed), np.floor(v + framed)
            places[x] = int32(top * pitch + left if inside else float(outside))
            across[x], down[x] = u + framed - left, v + framed - top
        corners = 4 if smooth else 1
        for corner in range(corners):
            neighbour = unsigned((corner & 1) + (corner >> 1) * pitch)
            for x in range(width):
                near[unsigned(corner * width + x)] = words[places[x] + neighbour]
        for channel in range(channels):
            to, shift = channel * area + y * width, uint32(8 * channel)
            if not smooth:
                for x in range(width):
                    planes[unsigned(to + x)] = near[x] >> shift
                continue
            for x in range(width):
                upper = single(uint8(near[x] >> shift))
                lower = single(uint8(near[unsigned(2 * width + x)] >> shift))
                upper += (single(uint8(near[unsigned(width + x)] >> shift)) - upper) * across[x]
                lower += (single(uint8(near[unsigned(3 * width + x)] >> shift)) - lower) * across[x]
                planes[unsigned(to + x)] = int32(upper + (lower - upper) * down[x])
