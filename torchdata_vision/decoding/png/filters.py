"""Undoing the filters of a PNG's rows (section 9).

A byte is predicted from its neighbours to the left, above, and above left, so a row can't be vectorised. Rows can,
if each stays one pixel behind the row above. BLOCK rows are therefore copied into a *band*, each a pixel further to
the right, and transposed. A column of the band becomes a *line*: a vector that depends only on earlier lines.

    band   . . a b c d . .      the last row of the band before
           . . e f g h . .      Dots are zeros, which is what a filter sees beyond the left edge.
           . . . i j k l .      Nothing depends on what lies to its right, or below it.
           . . . . m n o p

No access depends on the file's content, which only chooses among values, and the row at which to start. Positions
follow from the shapes of the arrays and the window's corner, and `read_window` has checked that the window lies within
the rows. A row of the band is ``pitch`` long, which leaves room for the margin, the skew and a last whole tile.
The lines hold BLOCK such rows, and the band one more.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import boolean, int64, uint8
from numba.core import cgutils

from ...kernels.compiling import LazyKernel, array, part
from ...kernels.parameters import Bytes
from ...kernels.vectors import BLOCK, BYTE, LONG, TILE, Writer, lines_to_rows, operation, rows_to_lines

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_MARGIN = 16  # Zeros before each row, for two pixels at least.
_CACHE_LINE = 64
_LINE = ir.VectorType(BYTE, BLOCK)


def _paeth(builder: Any, left: Any, above: Any, corner: Any) -> Any:
    """The neighbour that is nearest to ``left + above - corner`` (9.4), found without leaving eight bits.

    That is the corner only if it lies in the middle third between the other two. Else it is the one further from it.
    """

    def excess(value: Any, limit: Any) -> Any:
        return builder.select(builder.icmp_unsigned(">", value, limit), builder.sub(value, limit), _LINE(None))

    ordered = builder.icmp_unsigned("<", left, above)
    low, high = builder.select(ordered, left, above), builder.select(ordered, above, left)
    down, up = excess(corner, low), excess(high, corner)
    nearest = builder.select(builder.icmp_unsigned("<=", up, excess(down, up)), low, corner)
    return builder.select(builder.icmp_unsigned("<=", down, excess(up, down)), high, nearest)


@operation
def _predict(w: Writer, lines: Any, first: Any, channels: Any, filters: Any, band: Any) -> None:
    """Add their predictions to TILE lines. ``filters`` has each row's type, and ``band`` starts with the row above."""
    builder, types = w.builder, w.load(filters, LONG(0), BLOCK)

    def line(column: Any) -> Any:
        return w.load(lines, builder.mul(column, LONG(BLOCK)), BLOCK)

    def line_above(column: Any) -> Any:
        outer = w.load(band, column, 1)
        picks = BLOCK - 1, *range(BLOCK, 2 * BLOCK - 1)
        return w.shuffle(w.shuffle(outer, outer, [0] * BLOCK), line(builder.sub(column, channels)), picks)

    with cgutils.for_range(builder, LONG(TILE)) as loop:
        column = builder.add(first, loop.index)
        before = builder.sub(column, channels)
        left, above = line(before), line_above(column)
        mean = builder.add(builder.and_(left, above), builder.lshr(builder.xor(left, above), _LINE([1] * BLOCK)))
        paeth = _paeth(builder, left, above, line_above(before))
        prediction = _LINE(None)
        for kind, value in (_SUB, left), (_UP, above), (_AVERAGE, mean), (_PAETH, paeth):
            prediction = builder.select(builder.icmp_unsigned("==", types, _LINE([kind] * BLOCK)), value, prediction)
        w.store(lines, builder.mul(column, LONG(BLOCK)), builder.add(line(column), prediction))


@operation
def _copy(w: Writer, source: Any, at: Any, target: Any, to: Any, count: Any) -> None:
    """Copy one byte or more. Numba's own slices take seconds to compile, and move a byte at a time."""
    for each, start in (source, at), (target, to):
        w.address(each, w.builder.add(start, w.builder.sub(count, LONG(1))), BYTE, 1)  # For its bounds check.
    cgutils.raw_memcpy(w.builder, w.address(target, to, BYTE, 1), w.address(source, at, BYTE, 1), count, 1)


@part
def _zeros(count: int) -> Bytes:
    return np.zeros(count, np.uint8)


def _unfilter(rows: Bytes, top: int, left: int, out: Bytes) -> bool:
    """Write a window of ``rows``, each of which starts with its filter's type. False if any type is unknown."""
    height, width, channels = out.shape
    stride, needed = rows.shape[1], (left + width) * channels
    # An odd number of cache lines spreads a tile over the cache's sets.
    pitch = ((_MARGIN + needed + BLOCK * channels + TILE) // _CACHE_LINE + 1 | 1) * _CACHE_LINE
    band, lines, filters = _zeros((1 + BLOCK) * pitch), _zeros(BLOCK * pitch), _zeros(BLOCK)
    start, skewed = 0, pitch + channels
    for row in range(rows.shape[0]):
        if rows[row, 0] > _PAETH:
            return False
        if row <= top and rows[row, 0] <= _SUB:  # These don't look up.
            start = row
    for first in range(start, top + height, BLOCK):
        count = min(BLOCK, top + height - first)
        for lane in range(count):
            filters[lane] = rows[first + lane, 0]
            _copy(rows, (first + lane) * stride + 1, band, pitch + _MARGIN + lane * skewed, needed)
        for column in range(_MARGIN, _MARGIN + needed + (count - 1) * channels, TILE):
            rows_to_lines(band, pitch + column, pitch, lines, column * BLOCK)
            _predict(lines, column, channels, filters, band)
            lines_to_rows(lines, column * BLOCK, band, pitch + column, pitch)
        for lane in range(max(0, top - first), count):
            at = pitch + _MARGIN + lane * skewed + left * channels
            _copy(band, at, out, (first + lane - top) * width * channels, width * channels)
        _copy(band, pitch + _MARGIN + (BLOCK - 1) * skewed, band, _MARGIN, needed)
    return True


unfilter = LazyKernel(boolean(array(uint8, 2), int64, int64, array(uint8, 3, readonly=False)), _unfilter)
