"""Kernels that take one whole H×W×C picture, for what no pass can express."""

import numpy as np
from numba import int64, uint8, void
from numba import uint64 as unsigned

from .compiling import LazyKernel, array
from .parameters import Bytes

_TILE = 32  # The rows of a tile stay in the processor's first cache.


def _transpose(pixels: Bytes, out: Bytes) -> None:
    height, width, channels = pixels.shape
    source, target = pixels.ravel(), out.ravel()
    for top in range(0, height, _TILE):
        for x in range(width):
            for y in range(top, top + _TILE if top + _TILE < height else height):
                at, to = (y * width + x) * channels, (x * height + y) * channels
                for channel in range(channels):
                    target[unsigned(to + channel)] = source[unsigned(at + channel)]


def _reduce(pixels: Bytes, down: int, across: int, out: Bytes) -> None:
    """Average blocks as Pillow does: it multiplies a sum by a reciprocal of 24 bits, which it finds in float32."""
    height, width, channels = pixels.shape
    sums = np.empty(width * channels, np.uint32)
    for row in range(len(out)):
        rows = min(down, height - row * down)
        sums[:] = 0
        for y in range(row * down, row * down + rows):
            line = pixels[y].ravel()
            for at in range(len(line)):
                sums[at] += line[at]
        for column in range(out.shape[1]):
            columns = min(across, width - column * across)
            reciprocal = int64(np.float32(1 << 32) / np.float32(256 * rows * columns))
            for channel in range(channels):
                total = rows * columns // 2
                for x in range(column * across, column * across + columns):
                    total += sums[unsigned(x * channels + channel)]
                out[row, column, channel] = total * reciprocal >> 24


def _swap_red_and_blue(levels: Bytes) -> None:
    """In place, in a flat array of interleaved pixels."""
    for pixel in range(len(levels) // 3):
        red, blue = unsigned(3 * pixel), unsigned(3 * pixel + 2)
        levels[red], levels[blue] = levels[blue], levels[red]


swap_red_and_blue = LazyKernel(void(array(uint8, 1, readonly=False)), _swap_red_and_blue)
transpose = LazyKernel(void(array(uint8, 3), array(uint8, 3, readonly=False)), _transpose)
reduce = LazyKernel(void(array(uint8, 3), int64, int64, array(uint8, 3, readonly=False)), _reduce)
