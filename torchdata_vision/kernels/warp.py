"""An affine or perspective warp of flat planes, in place, with Pillow's coordinates and rounding."""

import numpy as np
from numba import float32 as single
from numba import int32, uint32
from numba import uint64 as unsigned
from numpy.typing import NDArray

from . import parameters as p
from .compiling import part
from .parameters import Bytes, Effect
from .pixels import GROUP, bicubic, bilinear, cubic, pack, set_bytes, unpack
from .vectors import TILE

Words = NDArray[np.uint32]

_FRAME = 2  # The words of an image lie in a frame that repeats its edge. Four rows of the fill colour follow.
_FIXED_LIMIT = 32768  # Pillow finds the nearest pixels in 16.16 numbers wherever they reach.


@part
def _fixed(value: float) -> int:
    return int(np.floor(value * 65536.0 + 0.5))


@part
def _whole(value: float, length: int) -> int:
    """The pixel in which ``value`` lies, or -1, as a 16.16 number."""
    return (int(value) if 0.0 <= value < length else -1) << 16


@part
def _nearest(words: Words, height: int, width: int, effect: Effect, out: Words) -> None:
    matrix, pitch = effect.matrix, width + 2 * _FRAME
    a, b, d, e = matrix[0], matrix[1], matrix[3], matrix[4]
    c, f = matrix[2] + a * 0.5 + b * 0.5, matrix[5] + d * 0.5 + e * 0.5
    upright = b == 0.0 and d == 0.0  # Then Pillow adds up doubles instead.
    u_step, u_line, u_first, v_step, v_line, v_first = _fixed(a), _fixed(b), _fixed(c), _fixed(d), _fixed(e), _fixed(f)
    along = np.empty(2 * width, np.uint32)  # From a table, the sums below stay 32 bits wide.
    for x in range(width):
        along[x], along[width + x] = _whole(c, width) if upright else u_first + x * u_step, x * v_step
        c += a
    corner, outside = uint32(_FRAME * pitch + _FRAME), uint32((height + 2 * _FRAME) * pitch)
    for y in range(height):
        u, v = int32(y * u_line), int32(_whole(f, height) if upright else v_first + y * v_line)
        f += e
        for x in range(width):
            left, top = uint32(int32(u + along[x]) >> 16), uint32(int32(v + along[unsigned(width + x)]) >> 16)
            inside = (left < uint32(width)) & (top < uint32(height))
            out[unsigned(y * width + x)] = uint32(top * uint32(pitch) + left + corner) if inside else outside
    for i in range(height * width):
        out[i] = words[out[i]]


@part
def _sample(words: Words, height: int, width: int, effect: Effect, out: Words) -> None:
    matrix, code, pitch = effect.matrix, effect.code, width + 2 * _FRAME
    a, b, c, d, e, f = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    g, h = effect.perspective[0], effect.perspective[1]
    room, outside, flat = width + GROUP, float((height + 2 * _FRAME) * pitch), g == 0.0 and h == 0.0
    half = 0.0 if code == p.WARP_NEAREST else 0.5
    rim = 0.5 if code == p.WARP_ON_BLACK else 0.0
    corner = float((pitch + 1) * (_FRAME - (code == p.WARP_BICUBIC)))
    places, fractions = np.empty(room, np.uint32), np.empty(2 * room, np.float32)
    for y in range(height):
        row = y + 0.5
        for x in range(room):
            column = int32(x) + 0.5
            u, v = a * column + b * row + c, d * column + e * row + f
            if not flat:
                depth = g * column + h * row + 1.0
                u, v = u / depth, v / depth
            inside = (u >= -rim) & (u < width + rim) & (v >= -rim) & (v < height + rim)
            left, top = np.floor(u - half), np.floor(v - half)
            places[x] = int32(top * pitch + left + corner if inside else outside)
            fractions[x] = u - half - left if inside else 0.0
            fractions[unsigned(room + x)] = v - half - top if inside else 0.0
        for x in range(0, width, 1 if code == p.WARP_NEAREST else GROUP):
            if code == p.WARP_BICUBIC:
                bicubic(out, y * width + x, words, pitch, places, fractions, x, room)
            elif code == p.WARP_NEAREST:
                out[y * width + x] = words[places[x]]
            else:
                bilinear(out, y * width + x, single(rim), words, pitch, places, fractions, x, room)


@part
def _slide(words: Words, height: int, width: int, effect: Effect, out: Words) -> None:
    """What `_sample` gives where each row moves as a whole, along one axis. Most of a policy's warps do."""
    slope, right, down, pitch = effect.matrix[1], effect.matrix[2], effect.matrix[5], width + 2 * _FRAME
    fill, stride = words[(height + 2 * _FRAME) * pitch], pitch if down else 1
    for y in range(height):
        sheared, v = slope * (y + 0.5), y + 0.5 + down
        begin, end = 0, width if 0.0 <= v < height else 0
        while begin < end and begin + 0.5 + sheared + right < 0.0:
            begin += 1
        while begin < end and end - 0.5 + sheared + right >= width:
            end -= 1
        u = begin + 0.5 + sheared + right
        left, top = np.floor(u - 0.5), np.floor(v - 0.5)
        at = (int(top) + _FRAME) * pitch + int(left) + _FRAME - stride - begin
        fraction = single(v - 0.5 - top if down else u - 0.5 - left)
        for x in range(begin, end, GROUP):
            cubic(out, y * width + x, words, at + x, stride, fraction)
        for x in range(width - end + begin):
            out[y * width + (x if x < begin else x - begin + end)] = fill


@part
def warp(planes: Bytes, channels: int, height: int, width: int, effect: Effect) -> None:
    """``planes`` needs TILE spare bytes. Every vector that spills over a row's end is overwritten after it."""
    area, pitch = height * width, width + 2 * _FRAME
    apart, outside = area if channels == 3 else 0, (height + 2 * _FRAME) * pitch
    words, out = np.empty(outside + 4 * pitch + TILE, np.uint32), np.empty(area + TILE, np.uint32)
    edge = uint32(0 if effect.code == p.WARP_ON_BLACK else 0xFFFFFF)
    for y in range(-_FRAME, height + _FRAME):
        at, to = (0 if y < 0 else y if y < height else height - 1) * width, (y + _FRAME) * pitch + _FRAME
        for x in range(0, width, TILE):
            pack(planes, at + x, apart, words, to + x)
        words[to - 2] = words[to - 1] = words[to] & edge
        words[to + width] = words[to + width + 1] = words[to + width - 1] & edge
        if not (edge or 0 <= y < height):
            set_bytes(words.view(np.uint8), 4 * to, 4 * width, 0)
    fill = effect.fill[0] | effect.fill[1] << 8 | effect.fill[2] << 16 if channels == 3 else effect.fill[0] << 16
    for x in range(16):
        words[outside + (x >> 2) * pitch + (x & 3)] = fill

    matrix, flat = effect.matrix, effect.perspective[0] == 0.0 and effect.perspective[1] == 0.0
    level = flat & (matrix[0] == 1.0) & (matrix[3] == 0.0) & (matrix[4] == 1.0)
    slides = level & ((matrix[5] == 0.0) | (matrix[1] == 0.0) & (matrix[2] == 0.0))
    fixed_point = effect.code == p.WARP_NEAREST and flat
    for corner in range(4):
        x, y = width * (corner & 1), height * (corner >> 1)
        fixed_point &= abs(x * matrix[0] + y * matrix[1] + matrix[2]) < _FIXED_LIMIT
        fixed_point &= abs(x * matrix[3] + y * matrix[4] + matrix[5]) < _FIXED_LIMIT
    if fixed_point:
        _nearest(words, height, width, effect, out)
    elif slides and effect.code == p.WARP_BICUBIC:
        _slide(words, height, width, effect, out)
    else:
        _sample(words, height, width, effect, out)
    for at in range((area - 1) & -TILE, -1, -TILE):  # Backwards: a plane's last vector spills into the next plane.
        unpack(out, at, planes, apart)
