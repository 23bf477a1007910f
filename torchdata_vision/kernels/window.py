"""Cut a window out of an interleaved image, into planes."""

import numpy as np
from numba import uint64 as unsigned  # A signed index gets a test for wrapping, which stops vectorisation.
from numpy.typing import NDArray

from .compiling import part
from .output import Stream, stream_row
from .parameters import Bytes, Integers
from .taps import span
from .vectors import BLOCK, PRECISION, TILE, lines_to_rows, rows_to_lines, split_pixels, weigh, weigh_three

Taps = tuple[Integers, Integers, NDArray[np.int32], int]


@part
def _unpadded(counts: Integers) -> tuple[int, int]:
    """The range of pixels that have taps. Constant padding lies at the edges."""
    begin, end = 0, len(counts)
    while begin < end and not counts[begin]:
        begin += 1
    while begin < end and not counts[end - 1]:
        end -= 1
    return begin, end


@part
def is_padded(rows: Integers, columns: Integers) -> bool:
    return not (rows[0] and rows[-1] and columns[0] and columns[-1])


@part
def gather(
    image: Bytes, stride: int, channels: int, rows: Taps, columns: Taps, fill: Bytes, planes: Bytes, stream: Stream
) -> None:
    """Copy the pixels of a window that has one tap a pixel."""
    ys, xs = rows[0], columns[0]
    height, width = len(ys), len(xs)
    (top, bottom), (left, right) = _unpadded(rows[1]), _unpadded(columns[1])
    area = height * width
    if is_padded(rows[1], columns[1]):
        for channel in range(channels):
            level = fill[channel]
            for i in range(area):
                planes[unsigned(channel * area + i)] = level
    # Columns left..end - 1 are neighbours in the source too, so they move as vectors.
    direction = -1 if left + 1 < right and xs[left + 1] < xs[left] else 1
    end = left
    while end < right and xs[end] == xs[left] + direction * (end - left):
        end += 1
    if channels != 3 or end - left < TILE:
        end = left
    for y in range(top, bottom):
        row = ys[y] * stride
        for tile in range(left, end, TILE):
            x = tile if tile + TILE <= end else end - TILE
            leftmost = xs[x] if direction > 0 else xs[x] - (TILE - 1)
            split_pixels(image, row + 3 * leftmost, planes, y * width + x, area, direction < 0)
        for channel in range(channels if end < right else 0):
            to = channel * area + y * width
            for x in range(end, right):
                planes[unsigned(to + x)] = image[unsigned(row + channel + channels * xs[unsigned(x)])]
        stream_row(planes, height, width, y, stream)


@part
def _roomy_copy(image: Bytes, at: int, stride: int, height: int, width: int) -> Bytes:
    """``height`` runs of ``width`` bytes, packed, with room behind them for a block of whole vectors."""
    copy = np.empty((height + BLOCK) * width + BLOCK, np.uint8)
    for y in range(height):
        for x in range(width):
            copy[unsigned(y * width + x)] = image[unsigned(at + y * stride + x)]
    return copy


@part
def resample(
    image: Bytes,
    stride: int,
    channels: int,
    rows: Taps,
    columns: Taps,
    height_first: bool,
    planes: Bytes,
    stream: Stream,
) -> None:
    """Resample one or three channels as Pillow does: one axis, round to bytes, then the other.

    Sums across a row don't vectorise, so BLOCK rows at a time are transposed first; that also parts the
    channels at no cost. A row's last vector may spill into the next row, which is written after it, so
    ``planes`` needs BLOCK spare bytes. Constant padding is left undefined. ``rows`` is used up.
    """
    y_starts, y_counts, y_weights, y_pitch = rows
    x_starts, x_counts, x_weights, x_pitch = columns
    height, width = len(y_starts), len(x_starts)
    top, bottom = span(y_starts, y_counts)
    left, right = span(x_starts, x_counts)
    used, corner = (right - left) * channels, top * stride + left * channels
    if height_first:
        tall = _roomy_copy(image, corner, stride, bottom - top, used)
        image = np.empty((height + BLOCK) * used + BLOCK, np.uint8)
        for y in range(height):
            at, taps = (y_starts[y] - top) * used, y_counts[y]
            for x in range(0, used, BLOCK):
                weigh(tall, at + x, used, y_weights, y * y_pitch, taps, image, y * used + x)
            y_starts[y], y_counts[y], y_weights[y * y_pitch] = y, 1 if taps else 0, 1 << PRECISION
        top, bottom, corner, stride = 0, height, 0, used
    read, wide = (used + TILE - 1) // TILE * TILE, (width * channels + TILE - 1) // TILE * TILE
    lines, summed = np.empty(read * BLOCK, np.uint8), np.empty(wide * BLOCK, np.uint8)
    narrow = np.empty((bottom - top + BLOCK) * wide + BLOCK, np.uint8)
    for block in range(0, bottom - top, BLOCK):
        source, at, step = image, corner + block * stride, stride
        if at + (BLOCK - 1) * stride + read > len(image):
            source, at, step = _roomy_copy(image, at, stride, bottom - top - block, used), 0, used
        for x in range(0, read, TILE):
            rows_to_lines(source, at + x, step, lines, x * BLOCK)
        for x in range(width):
            line, taps, to = (x_starts[unsigned(x)] - left) * channels * BLOCK, x_counts[unsigned(x)], x * BLOCK
            if channels == 3:
                weigh_three(lines, line, BLOCK, 3 * BLOCK, x_weights, x * x_pitch, taps, summed, to, width * BLOCK)
            else:
                weigh(lines, line, BLOCK, x_weights, x * x_pitch, taps, summed, to)
        for x in range(0, wide, TILE):
            lines_to_rows(summed, x * BLOCK, narrow, block * wide + x, wide)
    area = height * width
    if channels == 3 and width >= BLOCK:
        for y in range(height):
            at, taps, to = (y_starts[y] - top) * wide, y_counts[y], y * width
            for block in range(0, width, BLOCK):
                x = block if block + BLOCK <= width else width - BLOCK
                weigh_three(narrow, at + x, width, wide, y_weights, y * y_pitch, taps, planes, to + x, area)
            stream_row(planes, height, width, y, stream)
        return
    for channel in range(channels):
        for y in range(height):
            at, to = (y_starts[y] - top) * wide + channel * width, channel * area + y * width
            for x in range(0, width, BLOCK):
                weigh(narrow, at + x, wide, y_weights, y * y_pitch, y_counts[y], planes, to + x)


@part
def fill_padding(rows: Integers, columns: Integers, fill: Bytes, channels: int, planes: Bytes) -> None:
    """Set the pixels whose row or column has no taps."""
    height, width = len(rows), len(columns)
    begin, end = _unpadded(columns)
    for channel in range(channels):
        level = fill[channel]
        for y in range(height):
            to = (channel * height + y) * width
            for x in range(begin if rows[y] else end):
                planes[unsigned(to + x)] = level
            for x in range(end, width):
                planes[unsigned(to + x)] = level
