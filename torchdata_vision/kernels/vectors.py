"""Vector operations that LLVM doesn't find unaided, in its portable IR.

Every array is flat, and every position counts elements. Under ``NUMBA_BOUNDSCHECK`` each load and
store is checked, as ordinary indexing is.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK = 32  # Bytes that `weigh` sums at once, and so the rows that are transposed together.
TILE = 16  # Columns that one transposition moves, and pixels that one split or join moves.
PRECISION = 22  # Pillow's fractional bits for a weight.

BYTE, SHORT, INT, LONG, SINGLE = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


class Writer:
    """Emits loads, stores and shuffles for one operation."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def offset(self, at: Any, stride: Any, count: int) -> Any:
        return self.builder.add(at, self.builder.mul(stride, LONG(count)))

    def address(self, array: Any, at: Any, vector: Any, elements: int) -> Any:
        if self.context.enable_boundscheck:
            for index in at, self.builder.add(at, LONG(elements - 1)):
                cgutils.do_boundscheck(self.context, self.builder, index, array.nitems)
        return self.builder.bitcast(self.builder.gep(array.data, [at]), vector.as_pointer())

    def load(self, array: Any, at: Any, count: int, element: Any = BYTE) -> Any:
        vector = ir.VectorType(element, count)
        return self.builder.load(self.address(array, at, vector, count), align=1, typ=vector)

    def store(self, array: Any, at: Any, value: Any, align: int = 1) -> Any:
        return self.builder.store(value, self.address(array, at, value.type, value.type.count), align=align)

    def shuffle(self, left: Any, right: Any, picks: Iterable[int]) -> Any:
        lanes = list(picks)
        return self.builder.shuffle_vector(left, right, ir.VectorType(INT, len(lanes))(lanes))

    def spread(self, value: Any, count: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT(0))
        return self.shuffle(single, single, [0] * count)

    def clip(self, values: Any) -> Any:
        """Signed lanes, held to the range of a byte."""
        for comparison, limit in (">", values.type(None)), ("<", values.type([255] * values.type.count)):
            values = self.builder.select(self.builder.icmp_signed(comparison, values, limit), values, limit)
        return values

    def weigh_pairs(self, pairs: Any, first: int, second: int) -> Any:
        """The weighted sum of each two neighbouring int16 lanes, as int32. LLVM makes this one instruction."""
        count = pairs.type.count
        wide = ir.VectorType(INT, count)
        products = self.builder.mul(self.builder.sext(pairs, wide), wide([first, second] * (count // 2)))
        return self.builder.add(*(self.shuffle(products, products, range(side, count, 2)) for side in (0, 1)))

    def butterfly(self, lines: list[Any]) -> list[Any]:
        """Transpose the two 16×16 byte squares that lie side by side in 16 vectors."""
        for width in 1, 2, 4, 8:
            low = [
                half + start + side + byte
                for half in (0, TILE)
                for start in range(0, TILE // 2, width)
                for side in (0, BLOCK)
                for byte in range(width)
            ]
            high = [lane + TILE // 2 for lane in low]
            lines = [
                self.shuffle(lines[group + member], lines[group + member + width], picks)
                for group in range(0, TILE, 2 * width)
                for member in range(width)
                for picks in (low, high)
            ]
        return lines


def operation(emit: Callable[..., Any]) -> Callable[..., int]:
    """Make ``emit(writer, *arguments)`` callable from a kernel. Integers arrive as int64, and one may be returned."""

    def typed(typing_context: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def unpack(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value)
                whole = isinstance(kind, types.Integer)
                return context.cast(builder, value, kind, types.int64) if whole else value

            result = emit(Writer(context, builder), *map(unpack, arguments, cgutils.unpack_tuple(builder, values[0])))
            return LONG(0) if result is None else result

        return types.int64(types.StarArgTuple.from_types(arguments)), generate

    typed.__name__ = emit.__name__
    compiled: Callable[..., int] = intrinsic(typed)
    return compiled


@operation
def rows_to_lines(w: Writer, rows: Any, at: Any, stride: Any, lines: Any, to: Any) -> None:
    """Turn TILE bytes of BLOCK rows into TILE consecutive lines of BLOCK bytes."""
    halves = [w.load(rows, w.offset(at, stride, row), TILE) for row in range(BLOCK)]
    pairs = [w.shuffle(halves[row], halves[row + TILE], range(BLOCK)) for row in range(TILE)]
    for number, line in enumerate(w.butterfly(pairs)):
        w.store(lines, w.offset(to, LONG(BLOCK), number), line)


@operation
def lines_to_rows(w: Writer, lines: Any, at: Any, rows: Any, to: Any, stride: Any) -> None:
    """The inverse of `rows_to_lines`."""
    loaded = [w.load(lines, w.offset(at, LONG(BLOCK), number), BLOCK) for number in range(TILE)]
    for row, pair in enumerate(w.butterfly(loaded)):
        for half in 0, TILE:
            w.store(rows, w.offset(to, stride, row + half), w.shuffle(pair, pair, range(half, half + TILE)))


def _weigh(w: Writer, source: Any, stride: Any, weights: Any, first: Any, taps: Any, out: Any, runs: list[Any]) -> None:
    builder, wide = w.builder, ir.VectorType(INT, BLOCK)
    totals = [cgutils.alloca_once_value(builder, wide([1 << (PRECISION - 1)] * BLOCK)) for _ in runs]
    with cgutils.for_range(builder, taps) as tap:
        weight = w.load(weights, builder.add(first, tap.index), 1, INT)
        for total, (at, _) in zip(totals, runs):
            levels = builder.zext(w.load(source, builder.add(at, builder.mul(tap.index, stride)), BLOCK), wide)
            term = builder.mul(levels, w.shuffle(weight, weight, [0] * BLOCK))
            builder.store(builder.add(builder.load(total), term), total)
    for total, (_, to) in zip(totals, runs):
        result = builder.ashr(builder.load(total), wide([PRECISION] * BLOCK))
        w.store(out, to, builder.trunc(w.clip(result), ir.VectorType(BYTE, BLOCK)))


@operation
def weigh(w: Writer, source: Any, at: Any, stride: Any, weights: Any, first: Any, taps: Any, out: Any, to: Any) -> None:
    """Sum ``taps`` runs of BLOCK bytes, ``stride`` apart, in Pillow's fixed point, and clip to bytes."""
    _weigh(w, source, stride, weights, first, taps, out, [(at, to)])


@operation
def weigh_three(w: Writer, source: Any, at: Any, apart: Any, *rest: Any) -> None:
    """`weigh` for three channels in one loop. ``at`` and ``to`` are each followed by the channels' distance."""
    stride, weights, first, taps, out, to, spread = rest
    runs = [(w.offset(at, apart, channel), w.offset(to, spread, channel)) for channel in range(3)]
    _weigh(w, source, stride, weights, first, taps, out, runs)


@operation
def split_pixels(w: Writer, pixels: Any, at: Any, planes: Any, to: Any, stride: Any, mirrored: Any) -> None:
    """Copy TILE three-byte pixels into three planes, ``stride`` apart."""
    loaded = w.load(pixels, at, 3 * TILE)
    for channel in range(3):
        plane = w.shuffle(loaded, loaded, range(channel, 3 * TILE, 3))
        plane = w.builder.select(mirrored, w.shuffle(plane, plane, reversed(range(TILE))), plane)
        w.store(planes, w.offset(to, stride, channel), plane)


@operation
def prefetch(w: Writer, pixels: Any, at: Any) -> None:
    """Start to load the cache line that holds ``at``, without waiting for it."""
    address = w.address(pixels, at, BYTE, 1)
    kind = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
    for_reading, second_level, as_data = INT(0), INT(2), INT(1)
    function = cgutils.get_or_insert_function(w.builder.module, kind, "llvm.prefetch.p0")
    w.builder.call(function, [address, for_reading, second_level, as_data])


@operation
def stream_floats(w: Writer, levels: Any, at: Any, scale: Any, shift: Any, out: Any, to: Any) -> None:
    """Write TILE values of ``level * scale + shift`` past the caches, to an address aligned to 64 bytes."""
    builder = w.builder
    values = builder.uitofp(w.load(levels, at, TILE), ir.VectorType(SINGLE, TILE))
    values = builder.fadd(builder.fmul(values, w.spread(scale, TILE)), w.spread(shift, TILE))
    w.store(out, to, values, align=64).set_metadata("nontemporal", builder.module.add_metadata([INT(1)]))


@operation
def finish_streaming(w: Writer, out: Any) -> None:
    """Make what `stream_floats` wrote to ``out`` visible to other cores."""
    w.builder.fence("seq_cst")
