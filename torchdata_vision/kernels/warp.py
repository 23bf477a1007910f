"""An affine warp of flat planes, in place, with Pillow's coordinates and rounding."""

import numpy as np
from numba import float32 as single
from numba import int32, uint8, uint32
from numba import uint64 as unsigned

from .compiling import part
from .parameters import Bytes, Effect

Matrix = tuple[float, float, float, float, float, float]


@part
def _from_centres(effect: Effect) -> Matrix:
    matrix = effect.matrix
    a, b, c, d, e, f = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    return a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5


@part
def _fixed(value: float) -> int:
    return int(np.floor(value * 65536.0 + 0.5))


@part
def warp_nearest(planes: Bytes, channels: int, height: int, width: int, effect: Effect) -> None:
    area, fixed_point = height * width, True
    for corner in range(4):  # Pillow works in 16.16 numbers wherever they reach.
        x, y = width * (corner & 1), height * (corner >> 1)
        fixed_point &= abs(x * effect.matrix[0] + y * effect.matrix[1] + effect.matrix[2]) < 32768.0
        fixed_point &= abs(x * effect.matrix[3] + y * effect.matrix[4] + effect.matrix[5]) < 32768.0
    a, b, c, d, e, f = _from_centres(effect)
    places = np.empty(area, np.uint32)  # Of each pixel's source; the fill lies just behind the image.
    if fixed_point:
        u_step, u_line, u_first = _fixed(a), _fixed(b), _fixed(c)
        v_step, v_line, v_first = _fixed(d), _fixed(e), _fixed(f)
        along = np.empty((2, width), np.int32)  # From a table, the sums below stay 32 bits wide.
        for x in range(width):
            along[0, x], along[1, x] = u_first + x * u_step, v_first + x * v_step
        for y in range(height):
            u, v = int32(y * u_line), int32(y * v_line)
            for x in range(width):
                left, top = uint32(int32(u + along[0, x]) >> 16), uint32(int32(v + along[1, x]) >> 16)
                inside = (left < uint32(width)) & (top < uint32(height))
                places[unsigned(y * width + x)] = uint32(top * uint32(width) + left) if inside else uint32(area)
    else:
        for i in range(area):
            y, x = divmod(i, width)
            across, down = a * x + (b * y + c), d * x + (e * y + f)
            places[i] = int(down) * width + int(across) if 0 <= across < width and 0 <= down < height else area
    # Pixels are packed into words, so that one load fetches all channels and the other loops vectorise.
    words, apart = np.empty(area + 1, np.uint32), area if channels == 3 else 0
    for i in range(area):
        words[i] = planes[i] | planes[unsigned(apart + i)] << 8 | planes[unsigned(2 * apart + i)] << 16
    words[area] = effect.fill[0] | effect.fill[1] << 8 | effect.fill[2] << 16
    for i in range(area):
        places[i] = words[places[i]]
    for i in range(area):  # Red comes last, for a grey image's one plane.
        word = places[i]
        planes[unsigned(2 * apart + i)], planes[unsigned(apart + i)], planes[i] = word >> 16, word >> 8, word


@part
def warp_bilinear(planes: Bytes, channels: int, height: int, width: int, effect: Effect) -> None:
    area, pitch = height * width, width + 2
    apart = area if channels == 3 else 0
    # The image, packed as above, inside a frame that repeats its edge; then two rows of the fill colour.
    words, outside = np.empty((height + 4) * pitch, np.uint32), (height + 2) * pitch
    for y in range(height + 2):
        at, to = (0 if y == 0 else height - 1 if y > height else y - 1) * width, y * pitch + 1
        for x in range(width):
            red, green = planes[unsigned(at + x)], planes[unsigned(at + apart + x)]
            words[unsigned(to + x)] = red | green << 8 | planes[unsigned(at + 2 * apart + x)] << 16
        words[to - 1], words[to + width] = words[to], words[to + width - 1]
    for x in range(2 * pitch):
        words[unsigned(outside + x)] = effect.fill[0] | effect.fill[1] << 8 | effect.fill[2] << 16

    a, b, c, d, e, f = _from_centres(effect)
    places, near = np.empty(width, np.uint32), np.empty(4 * width, np.uint32)
    across, down = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        for x in range(width):
            u, v = a * int32(x) + (b * y + c), d * int32(x) + (e * y + f)
            inside = (u >= 0.0) & (u < width) & (v >= 0.0) & (v < height)
            left, top = np.floor(u + 0.5), np.floor(v + 0.5)  # The upper left neighbour, in the frame.
            places[x] = int32(top * pitch + left if inside else float(outside))
            across[x], down[x] = u + 0.5 - left, v + 0.5 - top
        for x in range(width):
            above, below = unsigned(places[x]), unsigned(places[x] + pitch)
            near[x], near[unsigned(width + x)] = words[above], words[above + unsigned(1)]
            near[unsigned(2 * width + x)], near[unsigned(3 * width + x)] = words[below], words[below + unsigned(1)]
        for channel in range(channels):
            to, shift = channel * area + y * width, uint32(8 * channel)
            for x in range(width):
                upper = single(uint8(near[x] >> shift))
                lower = single(uint8(near[unsigned(2 * width + x)] >> shift))
                upper += (single(uint8(near[unsigned(width + x)] >> shift)) - upper) * across[x]
                lower += (single(uint8(near[unsigned(3 * width + x)] >> shift)) - lower) * across[x]
                planes[unsigned(to + x)] = int32(upper + (lower - upper) * down[x])
