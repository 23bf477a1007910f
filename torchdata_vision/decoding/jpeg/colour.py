"""Samples to pixels: halved chroma is restored as libjpeg restores it, and YCbCr converted as in ITU-T T.871.

Bounds: rows are taken modulo the ring. Columns lie within the window's units, or up to 2 RUNs after them and one
sample before, which the stride and MARGIN allow for. A run that would cross the window's end in the caller's
memory goes to a spare place first. What is read from beyond the window ends up in no pixel.
"""

from typing import Any

from llvmlite import ir

from ...kernels.vectors import BYTE, INT, SHORT, Writer, operation
from .layout import MARGIN, RUN, part

_BYTES, _SHORTS, _INTS = (ir.VectorType(kind, RUN) for kind in (BYTE, SHORT, INT))


def _all(value: int, kind: Any = _SHORTS) -> Any:
    return kind([value] * RUN)


@operation
def _double(w: Writer, planes: Any, near: Any, far: Any, to: Any, even_bias: Any, odd_bias: Any) -> None:
    """Make RUN samples into twice as many. Each is 3 parts its nearest and 1 the next, down and then across."""
    b = w.builder

    def column(offset: int) -> Any:
        one, other = (b.zext(w.load(planes, b.add(at, at.type(offset)), RUN), _SHORTS) for at in (near, far))
        return b.add(b.mul(one, _all(3)), other)

    centre = b.mul(column(0), _all(3))
    even, odd = (
        b.lshr(b.add(b.add(centre, column(side)), w.spread(b.trunc(bias, SHORT), RUN)), _all(4))
        for side, bias in ((-1, even_bias), (1, odd_bias))
    )
    w.store(planes, to, b.bitcast(b.or_(even, b.shl(odd, _all(8))), ir.VectorType(BYTE, 2 * RUN)))


@operation
def _convert(w: Writer, planes: Any, luma: Any, blue: Any, red: Any, channels: Any, out: Any, to: Any) -> None:
    """Write RUN pixels. The factors have 16 fractional bits; their whole parts are added apart, to fit int16."""
    b = w.builder
    y, cb, cr = (b.zext(w.load(planes, at, RUN), _SHORTS) for at in (luma, blue, red))
    cb, cr = b.sub(cb, _all(128)), b.sub(cr, _all(128))

    def scaled(values: Any, factor: int) -> Any:
        product = b.mul(b.sext(b.add(values, values), _INTS), _all(factor, _INTS))
        return b.ashr(b.add(b.trunc(b.lshr(product, _all(16, _INTS)), _SHORTS), _all(1)), _all(1))

    def both(first: int) -> Any:
        pairs = w.shuffle(cb, cr, [lane + side for lane in range(first, RUN, 2) for side in (0, RUN)])
        total = w.weigh_pairs(pairs, -22554, 65536 - 46802)
        return b.bitcast(b.add(total, total.type([32768] * (RUN // 2))), _SHORTS)

    green = w.shuffle(both(0), both(1), [lane + side for lane in range(1, RUN, 2) for side in (0, RUN)])
    offsets = b.add(cr, scaled(cr, 91881 - 65536)), b.sub(green, cr), b.add(b.add(cb, cb), scaled(cb, 116130 - 131072))
    levels = [b.trunc(w.clip(b.add(y, offset)), _BYTES) for offset in offsets]
    with b.if_else(b.icmp_signed("==", channels, channels.type(3))) as (coloured, grey):
        with coloured:
            halves = w.shuffle(levels[0], levels[1], range(2 * RUN)), w.shuffle(levels[2], levels[2], range(2 * RUN))
            w.store(out, to, w.shuffle(*halves, [n // 3 + n % 3 * RUN for n in range(3 * RUN)]))
        with grey:  # As Pillow converts RGB, which isn't always Y again.
            total = _all(32768, _INTS)
            for level, factor in zip(levels, (19595, 38470, 7471)):
                total = b.add(total, b.mul(b.zext(level, _INTS), _all(factor, _INTS)))
            w.store(out, to, b.trunc(b.lshr(total, _all(16, _INTS)), _BYTES))


@part
def _restore_chroma(job: Any, planes: Any, y: int, component: int, to: int) -> None:
    near = far = y
    if job.half_height:
        near = y >> 1
        far = min(max(near + 2 * (y & 1) - 1, 0), job.height - 1 >> 1)
    even_bias, odd_bias = (8, 7) if job.half_height else (4, 8)
    origin = job.planes + component * job.ring * job.stride + MARGIN - job.chroma_side * job.first_column
    near, far = origin + (near & job.ring - 1) * job.stride, origin + (far & job.ring - 1) * job.stride
    first, last = job.left >> 1, job.width - 1 >> 1
    if first == 0:  # At the picture's edges, the outermost sample is its own neighbour.
        planes[near - 1], planes[far - 1] = planes[near], planes[far]
    if job.end_column == job.units_across:
        planes[near + last + 1], planes[far + last + 1] = planes[near + last], planes[far + last]
    for x in range(first, job.left + job.columns + 1 >> 1, RUN):
        _double(planes, near + x, far + x, to + 2 * (x - first), even_bias, odd_bias)


@part
def write_rows(job: Any, planes: Any, spare: Any, out: Any, row: int) -> None:
    """Write the rows of the window that the row of units ``row`` completes."""
    ready = job.rows
    if row + 1 < job.end_row:  # With chroma halved downwards, the last row waits for the next units.
        ready = min(ready, (row + 1) * job.side * job.down - job.half_height - job.top)
    stride, channels, plane = job.stride, job.channels, job.ring * job.stride
    x, end = MARGIN + job.left - job.first_column * job.side * job.across, job.to + job.rows * job.columns * channels
    lines = job.planes + 3 * plane
    while job.written < ready:
        y, to = job.top + job.written, job.to + job.written * job.columns * channels
        luma = job.planes + (y & job.ring - 1) * stride + x
        blue, red = luma + plane, luma + 2 * plane
        if job.components == 1:
            blue = red = lines  # Filled with neutral chroma.
        elif job.half_width:
            for component in range(1, 3):
                _restore_chroma(job, planes, y, component, lines + (component - 1) * stride)
            blue = lines + (job.left & 1)
            red = blue + stride
        for n in range(0, job.columns, RUN):
            if to + RUN * channels <= end:
                _convert(planes, luma + n, blue + n, red + n, channels, out, to)
            else:
                _convert(planes, luma + n, blue + n, red + n, channels, spare, 0)
                for byte in range(end - to):
                    out[to + byte] = spare[byte]
            to += RUN * channels
        job.written += 1
