"""Dequantization and the inverse DCT (A.3.3, A.3.4) of GROUP blocks at once, one in each vector lane.

The constants and the two roundings are those of libjpeg's accurate integer method, whose bytes we must match.
Its vector forms keep some sums in 16 bits, and differ from each other where those overflow. No picture's blocks
come near that, and a file that has such a block is declined.

Bounds: no address depends on the file's content. Whole groups are read and written, even where the window ends
sooner: a lane has room for GROUP units, and a row of samples for a group beyond the window.
"""

from typing import Any

from llvmlite import ir
from numba import int64
from numba.core import cgutils

from ...kernels.vectors import BYTE, INT, LONG, SHORT, Writer, operation
from .entropy import first_position
from .layout import GROUP, MARGIN, part

# Figure A.6: the row * 8 + column of each coefficient, in the order of coding.
_ZIGZAG = sorted(range(64), key=lambda n: (n // 8 + n % 8, n // 8 if (n // 8 + n % 8) % 2 else n % 8))
# By the number of outputs: output n weighs the even inputs (0, 4, 2, 6) and the odd ones (1, 3, 5, 7) by these
# cosines, and the n-th from the end takes the odd sum away. Fewer than 8 outputs shrink the picture.
_EVEN = {
    8: [
        (8192, 8192, 10703, 4433),
        (8192, -8192, 4433, -10704),
        (8192, -8192, -4433, 10704),
        (8192, 8192, -10703, -4433),
    ],
    4: [(16384, 0, 15137, -6270), (16384, 0, -15137, 6270)],
    2: [(32768, 0, 0, 0)],
    1: [(8192, 0, 0, 0)],
}
_ODD = {
    8: [
        (11363, 9633, 6437, 2260),
        (9633, -2259, -11362, -6436),
        (6437, -11362, 2261, 9633),
        (2260, -6436, 9633, -11363),
    ],
    4: [(20995, 7373, -4926, -4176), (8697, -17799, 11893, -1730)],
    2: [(29692, -10426, 6967, -5906)],
    1: [(0, 0, 0, 0)],
}
_FRACTION = {8: 13, 4: 14, 2: 15, 1: 13}  # The cosines' fractional bits. Two more are kept between the passes.
_PAIRS = (0, 4), (2, 6), (1, 3), (5, 7)
# The first pass multiplies by at most 11363 / 2048, so a column within this sum stays within 15 bits.
_HEAVIEST_COLUMN = 2950
# Processors interleave within 16-byte halves. With the blocks in this order, doing so leaves them in a row.
_LANE_BLOCKS = 0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15

_SHORTS, _INTS, _PAIRED = ir.VectorType(SHORT, GROUP), ir.VectorType(INT, GROUP), ir.VectorType(SHORT, 2 * GROUP)


def _interleave(w: Writer, left: Any, right: Any, run: int, ends: tuple[int, ...] = (0, 1)) -> Any:
    """Alternate runs of int16 from two vectors: for each 32 bytes, from the lower or upper end of both halves."""
    count = left.type.count
    starts = [whole + half + 4 * end for whole in range(0, count, 16) for end in ends for half in (0, 8)]
    picks = [
        start + at + side + n for start in starts for at in range(0, 4, run) for side in (0, count) for n in range(run)
    ]
    return w.shuffle(left, right, picks)


def _transpose(w: Writer, lines: list[Any]) -> list[Any]:
    """Transpose the two 8×8 squares that lie side by side in eight vectors."""
    for run in 1, 2, 4:
        lines = [
            _interleave(w, lines[group + member], lines[group + member + run], run, (end,))
            for group in range(0, 8, 2 * run)
            for member in range(run)
            for end in (0, 1)
        ]
    return lines


def _one_pass(w: Writer, pairs: list[Any], side: int, bias: int) -> list[Any]:
    """``side`` outputs, not yet scaled down, from inputs that are interleaved as `_PAIRS` lists them."""
    b, sums, differences = w.builder, [], []
    for even, odd in zip(_EVEN[side], _ODD[side]):
        # Negated, since 32768 is no int16, and since LLVM would make slower shifts of two equal powers of two.
        shared = b.sub(_INTS([bias] * GROUP), w.weigh_pairs(pairs[0], -even[0], -even[1]))
        if even[2] < 0:  # The same product as another output's, which LLVM then reuses.
            shared = b.sub(shared, w.weigh_pairs(pairs[1], -even[2], -even[3]))
        else:
            shared = b.add(shared, w.weigh_pairs(pairs[1], *even[2:]))
        opposed = b.add(w.weigh_pairs(pairs[2], *odd[:2]), w.weigh_pairs(pairs[3], *odd[2:]))
        sums.append(b.add(shared, opposed))
        differences.append(b.sub(shared, opposed))
    return [*sums, *reversed(differences)][:side]


def _pair(w: Writer, first: Any, second: Any, shift: int) -> Any:
    """Scale two int32 vectors down, and interleave them as int16."""
    b = w.builder
    low = b.ashr(first, _INTS([shift] * GROUP))
    high = (b.ashr if shift > 16 else b.shl)(second, _INTS([abs(shift - 16)] * GROUP))
    picks = [lane + lane % 2 * 2 * GROUP for lane in range(2 * GROUP)]
    return w.shuffle(b.bitcast(low, _PAIRED), b.bitcast(high, _PAIRED), picks)


def _call(w: Writer, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_SHORTS, [argument.type for argument in arguments])
    return w.builder.call(cgutils.get_or_insert_function(w.builder.module, kind, f"llvm.{name}.v16i16"), arguments)


def _cell(w: Writer, cells: Any, index: Any, scale: int, offset: int) -> Any:
    return w.builder.gep(cells, [w.offset(LONG(offset), index, scale)])


def _gather(w: Writer, coefficients: Any, at: Any, odd: Any, even: Any, steps: Any, first: Any) -> Any:
    """64 vectors of dequantized coefficients, in natural order. Block 2n + k is at ``at + n * even + k * odd``."""
    b = w.builder
    natural = cgutils.alloca_once(b, _SHORTS, size=64)
    zigzag = cgutils.global_constant(b.module, "zigzag", ir.ArrayType(BYTE, 64)(_ZIGZAG))
    with cgutils.for_range(b, LONG(8)) as eighth:
        start = b.mul(eighth.index, LONG(8))
        places = [w.offset(w.offset(b.add(at, start), even, block // 2), odd, block % 2) for block in _LANE_BLOCKS]
        runs = [w.load(coefficients, place, 8, SHORT) for place in places]
        scale = w.load(steps, b.add(first, start), 8, SHORT)
        scale = w.shuffle(scale, scale, [*range(8)] * 2)
        lines = [b.mul(w.shuffle(runs[n], runs[n + 8], range(16)), scale) for n in range(8)]
        for n, line in enumerate(_transpose(w, lines)):
            place = b.load(b.gep(zigzag, [LONG(0), b.add(start, LONG(n))]))
            b.store(line, b.gep(natural, [b.zext(place, LONG)]))
    return natural


def _row_of_samples(w: Writer, values: list[Any], shift: int) -> Any:
    """The bytes of one row of all the blocks, from a vector for each of their columns."""
    b, side = w.builder, len(values)
    clipped = [w.clip(_pair(w, values[x % side], values[(x + 2) % side], shift)) for x in (0, 1, 4, 5)]
    left, right = (b.or_(clipped[n], b.shl(clipped[n + 1], _PAIRED([8] * 2 * GROUP))) for n in (0, 2))
    samples = b.bitcast(_interleave(w, left, right, 2), ir.VectorType(BYTE, 8 * GROUP))
    return w.shuffle(samples, samples, [8 * block + x for block in range(GROUP) for x in range(side)])


@operation
def _transform(w: Writer, side: Any, planes: Any, to: Any, stride: Any, *blocks: Any) -> Any:
    """Write ``side`` rows of samples, and return 1 if a block is too heavy. ``blocks`` are for `_gather`."""
    b = w.builder
    natural, middle = _gather(w, *blocks), cgutils.alloca_once(b, _INTS, size=64)
    heaviest = cgutils.alloca_once_value(b, _SHORTS(None))
    for outputs, fraction in _FRACTION.items():
        with b.if_then(b.icmp_signed("==", side, LONG(outputs))):
            with cgutils.for_range(b, LONG(8)) as column:
                inputs = [b.load(_cell(w, natural, column.index, 1, 8 * row)) for row in range(8)]
                weight = _SHORTS(None)
                for value in inputs:
                    weight = _call(w, "uadd.sat", weight, _call(w, "abs", value, cgutils.false_bit))
                b.store(_call(w, "umax", b.load(heaviest), weight), heaviest)
                pairs = [_interleave(w, inputs[one], inputs[other], 1) for one, other in _PAIRS]
                for row, value in enumerate(_one_pass(w, pairs, outputs, 1 << fraction - 3)):
                    b.store(value, _cell(w, middle, column.index, 1, 8 * row))
            with cgutils.for_range(b, LONG(outputs)) as line:
                inputs = [b.load(_cell(w, middle, line.index, 8, x)) for x in range(8)]
                pairs = [_pair(w, inputs[one], inputs[other], fraction - 2) for one, other in _PAIRS]
                values = _one_pass(w, pairs, outputs, 257 << fraction + 4)  # 128.5: the level shift, and rounding.
                w.store(planes, b.add(to, b.mul(line.index, stride)), _row_of_samples(w, values, fraction + 5))
    heavy = b.icmp_unsigned(">", b.load(heaviest), _SHORTS([_HEAVIEST_COLUMN] * GROUP))
    return b.zext(b.icmp_unsigned("!=", b.bitcast(heavy, SHORT), SHORT(0)), LONG)


@part
def transform_group(job: Any, work: Any, planes: Any, row: int, column: int, units: int) -> bool:
    """Write the samples of a group, which starts at the window's unit ``column``. False if a block is too heavy."""
    start, unit, heavy = first_position(job, int64(0)), 64 * job.blocks, 0
    for component in range(job.components):
        across, down, side = (1, 1, job.chroma_side) if component else (job.across, job.down, job.side)
        odd, even = (64, unit) if across == 2 else (unit, 2 * unit)
        for line in range(down):  # A.2.3
            y = component * job.ring + ((row * down + line) * side & job.ring - 1)
            for done in range(0, units * across, GROUP):
                to = job.planes + y * job.stride + MARGIN + (column * across + done) * side
                at, steps = start + done // 2 * even, (job.lane * 3 + component) * 64
                heavy |= _transform(side, planes, to, job.stride, work.coefficients, at, odd, even, work.steps, steps)
            start += 64 * across
    return not heavy
