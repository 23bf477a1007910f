"""Vector operations of the warps and the blur. Spelt out, they compile far sooner than loops that LLVM vectorises.

A *word* is a uint32 that holds a pixel's red, green and blue, so that one load fetches them all.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .vectors import BLOCK, BYTE, INT, LONG, SHORT, SINGLE, TILE, Writer, operation

GROUP = 4  # Pixels that one interpolation makes.
BOX_PRECISION = 24  # Pillow's fractional bits for the weights of a box.


def _run(w: Writer, array: Any, at: Any, count: Any) -> Any:
    w.address(array, w.builder.add(at, w.builder.sub(count, LONG(1))), BYTE, 1)  # For its bounds check.
    return w.address(array, at, BYTE, 1)


@operation
def copy_bytes(w: Writer, source: Any, at: Any, out: Any, to: Any, count: Any) -> None:
    """``count`` is at least 1, and the two runs don't overlap."""
    cgutils.raw_memcpy(w.builder, _run(w, out, to, count), _run(w, source, at, count), count, 1)


@operation
def set_bytes(w: Writer, out: Any, to: Any, count: Any, level: Any) -> None:
    cgutils.memset(w.builder, _run(w, out, to, count), count, w.builder.trunc(level, BYTE))


@operation
def pack(w: Writer, planes: Any, at: Any, apart: Any, words: Any, to: Any) -> None:
    """Make TILE words from three planes."""
    builder, wide = w.builder, ir.VectorType(INT, TILE)
    packed = wide(None)
    for channel in range(3):
        levels = builder.zext(w.load(planes, w.offset(at, apart, channel), TILE), wide)
        packed = builder.or_(packed, builder.shl(levels, wide([8 * channel] * TILE)))
    w.store(words, to, packed)


@operation
def unpack(w: Writer, words: Any, at: Any, planes: Any, apart: Any) -> None:
    """Put TILE words at the same place in three planes: red first, blue last."""
    packed = w.load(words, at, TILE, INT)
    for channel in range(3):
        levels = w.builder.lshr(packed, packed.type([8 * channel] * TILE))
        w.store(planes, w.offset(at, apart, channel), w.builder.trunc(levels, ir.VectorType(BYTE, TILE)))


def _between(builder: Any, points: list[Any], fraction: Any) -> Any:
    """Pillow's line through two points or cubic through four. Equal points give exactly their value."""
    add, subtract = builder.fadd, builder.fsub
    if len(points) == 2:
        terms = [subtract(points[1], points[0]), points[0]]
    else:
        drop = subtract(points[0], points[1])
        cubed = subtract(subtract(points[3], points[2]), drop)
        terms = [cubed, subtract(drop, cubed), subtract(points[2], points[0]), points[1]]
    value = terms[0]
    for term in terms[1:]:
        value = add(builder.fmul(value, fraction), term)
    return value


def _levels(w: Writer, words: Any, at: Any, count: int) -> Any:
    """The four bytes of each of ``count`` words, as floats."""
    loaded = w.builder.bitcast(w.load(words, at, count, INT), ir.VectorType(BYTE, 4 * count))
    return w.builder.uitofp(loaded, ir.VectorType(SINGLE, 4 * count))


def _store_group(w: Writer, out: Any, to: Any, values: Any) -> None:
    levels = w.clip(w.builder.fptosi(values, ir.VectorType(INT, 4 * GROUP)))
    narrow = w.builder.trunc(levels, ir.VectorType(BYTE, 4 * GROUP))
    w.store(out, to, w.builder.bitcast(narrow, ir.VectorType(INT, GROUP)))


def _interpolate(w: Writer, taps: int, words: Any, pitch: Any, places: Any, fractions: Any, x: Any, room: Any) -> Any:
    builder, lanes = w.builder, 4 * taps
    columns = []
    for pixel in range(GROUP):
        at = builder.add(x, LONG(pixel))
        corner = builder.zext(builder.extract_element(w.load(places, at, 1, INT), INT(0)), LONG)
        rows = [_levels(w, words, w.offset(corner, pitch, row), taps) for row in range(taps)]
        down = w.load(fractions, builder.add(at, room), 1, SINGLE)
        columns.append(_between(builder, rows, w.shuffle(down, down, [0] * lanes)))
    halves = [w.shuffle(columns[pair], columns[pair + 1], range(2 * lanes)) for pair in (0, 2)]
    points = [
        w.shuffle(halves[0], halves[1], [pixel * lanes + 4 * tap + byte for pixel in range(GROUP) for byte in range(4)])
        for tap in range(taps)
    ]
    across = w.load(fractions, x, GROUP, SINGLE)
    return _between(builder, points, w.shuffle(across, across, [lane // 4 for lane in range(4 * GROUP)]))


@operation
def bilinear(w: Writer, out: Any, to: Any, bias: Any, *source: Any) -> None:
    """Make GROUP words, for the pixels from x on. ``source`` is ``(words, pitch, places, fractions, x, room)``.

    Pixel x has its upper left neighbour at ``places[x]``. It lies ``fractions[x]`` to the right and
    ``fractions[room + x]`` down. ``bias`` is added before a level is floored.
    """
    _store_group(w, out, to, w.builder.fadd(_interpolate(w, 2, *source), w.spread(bias, 4 * GROUP)))


@operation
def bicubic(w: Writer, out: Any, to: Any, *source: Any) -> None:
    """`bilinear` with a ring of neighbours more, at whose upper left ``places`` point."""
    _store_group(w, out, to, _interpolate(w, 4, *source))


@operation
def cubic(w: Writer, out: Any, to: Any, words: Any, at: Any, stride: Any, fraction: Any) -> None:
    """`bicubic` along one axis, for GROUP neighbours whose first taps lie from ``at`` on."""
    points = [_levels(w, words, w.offset(at, stride, tap), GROUP) for tap in range(4)]
    _store_group(w, out, to, _between(w.builder, points, w.spread(fraction, 4 * GROUP)))


@operation
def box(w: Writer, source: Any, at: Any, stride: Any, radius: Any, inner: Any, outer: Any, out: Any) -> None:
    """Average BLOCK bytes with those up to ``radius`` strides away, by weight ``inner``, and the next, by ``outer``."""
    builder, short, wide = w.builder, ir.VectorType(SHORT, BLOCK), ir.VectorType(INT, BLOCK)

    def both_sides(steps: Any) -> Any:
        away = builder.mul(builder.add(steps, LONG(1)), stride)
        sides = [w.load(source, move(at, away), BLOCK) for move in (builder.sub, builder.add)]
        return builder.add(*(builder.zext(side, short) for side in sides))

    near = cgutils.alloca_once_value(builder, builder.zext(w.load(source, at, BLOCK), short))
    with cgutils.for_range(builder, radius) as step:
        builder.store(builder.add(builder.load(near), both_sides(step.index)), near)
    total = wide([1 << (BOX_PRECISION - 1)] * BLOCK)
    for levels, weight in (builder.load(near), inner), (both_sides(radius), outer):
        total = builder.add(total, builder.mul(builder.zext(levels, wide), w.spread(builder.trunc(weight, INT), BLOCK)))
    w.store(out, at, builder.trunc(builder.lshr(total, wide([BOX_PRECISION] * BLOCK)), ir.VectorType(BYTE, BLOCK)))
