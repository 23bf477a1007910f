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


def _interpolate(w: Writer, taps: int, words: Any, pitch: Any, places: Any, fractions: Any, x: Any, *rest: Any) -> None:
    (room, out, to), builder, lanes = rest, w.builder, 4 * taps
    columns = []
    for pixel in range(GROUP):
        at = builder.add(x, LONG(pixel))
        corner = builder.zext(builder.extract_element(w.load(places, at, 1, INT), INT(0)), LONG)
        rows = [w.load(words, w.offset(corner, pitch, row), taps, INT) for row in range(taps)]
        rows = [builder.bitcast(row, ir.VectorType(BYTE, lanes)) for row in rows]
        rows = [builder.uitofp(row, ir.VectorType(SINGLE, lanes)) for row in rows]
        down = w.load(fractions, builder.add(at, room), 1, SINGLE)
        columns.append(_between(builder, rows, w.shuffle(down, down, [0] * lanes)))
    halves = [w.shuffle(columns[pair], columns[pair + 1], range(2 * lanes)) for pair in (0, 2)]
    points = [
        w.shuffle(halves[0], halves[1], [pixel * lanes + 4 * tap + byte for pixel in range(GROUP) for byte in range(4)])
        for tap in range(taps)
    ]
    across = w.load(fractions, x, GROUP, SINGLE)
    values = _between(builder, points, w.shuffle(across, across, [lane // 4 for lane in range(4 * GROUP)]))
    levels = w.clip(builder.fptosi(values, ir.VectorType(INT, 4 * GROUP)))
    w.store(out, to, builder.bitcast(builder.trunc(levels, ir.VectorType(BYTE, 4 * GROUP)), ir.VectorType(INT, GROUP)))


@operation
def bilinear(w: Writer, *arguments: Any) -> None:
    """``(words, pitch, places, fractions, x, room, out, to)``: make GROUP words, for the pixels from x on.

    Pixel x has its upper left neighbour at ``places[x]``. It lies ``fractions[x]`` to the right and
    ``fractions[room + x]`` down.
    """
    _interpolate(w, 2, *arguments)


@operation
def bicubic(w: Writer, *arguments: Any) -> None:
    """`bilinear` with a ring of neighbours more, at whose upper left ``places`` point."""
    _interpolate(w, 4, *arguments)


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
