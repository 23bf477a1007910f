"""Huffman decoding (F.2.2), for several files at once.

One file is a chain of dependent loads, which leaves a core mostly waiting. So the lanes take turns in one loop,
which has no branch but for long codes. A lane's state is a bit of its stream and a position among its
coefficients. The position selects the table: DC after a block's last coefficient, and one symbol at a time
just before it, where a second symbol might be the next block's. A lane stops where table 0 is selected.

Bounds: a step moves on by at least one position and never beyond its block's last, so it can't miss the stop,
which is some block's last. Leading coefficients may spill into the spare block. A lane starts inside its interval
and reads at most OVERRUN bytes before it stops. Selectors and links are starts of whole tables.
"""

from typing import Any

from llvmlite import ir
from numba import int64, uint64
from numba.core import cgutils

from ...kernels.vectors import BYTE, INT, LONG, SHORT, Writer, operation
from .layout import (
    AC,
    BITS,
    DC,
    GROUP,
    LANE_POSITIONS,
    LANE_SECOND_TABLES,
    LANES,
    LAST_AC,
    LEADING,
    MORE_BITS,
    SECOND_TABLES,
    TABLES,
    part,
)
from .tables import enter_codes, fill, join_symbols

_LEADING, _CONSUMED, _ADVANCE, _ADDEND = 0, 4, 5, 6  # The bytes of an entry.


class _Loop:
    """Emits the loop for a given number of busy lanes."""

    def __init__(self, w: Writer, streams: Any, tables: Any, selectors: Any, coefficients: Any) -> None:
        self.w, self.streams, self.tables = w, streams, tables
        self.selectors, self.coefficients = selectors, coefficients

    def get(self, array: Any, at: Any, kind: Any, elements: int = 1) -> Any:
        return self.w.builder.load(self.w.address(array, at, kind, elements), align=1, typ=kind)

    def field(self, entry: Any, byte: int, kind: Any) -> Any:
        b = self.w.builder
        address = b.gep(self.w.address(self.tables, b.load(entry), BYTE, 1), [LONG(byte)])
        return b.load(b.bitcast(address, kind.as_pointer()), align=1, typ=kind)

    def window(self, bit: Any) -> Any:
        """At least 57 bits of the stream, the next one highest."""
        b = self.w.builder
        return b.shl(b.bswap(self.get(self.streams, b.lshr(bit, LONG(3)), LONG, 8)), b.and_(bit, LONG(7)))

    def step(self, window: Any, bit: Any, position: Any, stopped: Any) -> Any:
        """Apply one entry to the variables ``bit`` and ``position``, or go to ``stopped``. Return the next window."""
        w, b = self.w, self.w.builder
        before = b.load(position)
        table = b.zext(self.get(self.selectors, before, SHORT), LONG)
        entry = cgutils.alloca_once_value(b, b.add(table, b.lshr(window, LONG(64 - BITS))))
        consumed = cgutils.alloca_once_value(b, b.sext(self.field(entry, _CONSUMED, BYTE), LONG))
        with b.if_then(b.icmp_signed("==", b.load(consumed), LONG(0)), likely=False):
            rest = b.lshr(b.shl(window, LONG(BITS)), LONG(64 - MORE_BITS))
            b.store(b.add(b.zext(self.field(entry, _LEADING, INT), LONG), rest), entry)
            b.store(b.sext(self.field(entry, _CONSUMED, BYTE), LONG), consumed)
            with b.if_then(b.icmp_signed("==", b.load(consumed), LONG(0)), likely=False):
                b.branch(stopped)
        minus, following = b.load(consumed), b.add(before, LONG(1))
        leading = b.sext(self.field(entry, _LEADING, ir.VectorType(BYTE, LEADING)), ir.VectorType(SHORT, LEADING))
        value = b.add(b.trunc(b.lshr(window, b.and_(minus, LONG(63))), SHORT), self.field(entry, _ADDEND, SHORT))
        # A run beyond the block's end puts its value last, in libjpeg too.
        wanted, last = b.add(before, b.zext(self.field(entry, _ADVANCE, BYTE), LONG)), b.or_(following, LONG(63))
        after = b.select(b.icmp_unsigned("<", wanted, last), wanted, last)
        w.store(self.coefficients, following, leading)
        b.store(value, w.address(self.coefficients, after, SHORT, 1))
        b.store(after, position)
        b.store(b.sub(b.load(bit), minus), bit)
        return b.shl(window, b.and_(b.neg(minus), LONG(63)))

    def run(self, busy: int, order: Any, bits: Any, positions: Any) -> Any:
        w, b = self.w, self.w.builder
        turn, done = b.append_basic_block(), b.append_basic_block()
        lanes = [self.get(order, LONG(place), LONG) for place in range(busy)]
        states = [[cgutils.alloca_once_value(b, self.get(a, lane, LONG)) for a in (bits, positions)] for lane in lanes]
        stopped, stops = cgutils.alloca_once(b, LONG), [b.append_basic_block() for _ in lanes]
        b.branch(turn)
        b.position_at_end(turn)
        windows = [self.step(self.window(b.load(bit)), bit, at, stop) for (bit, at), stop in zip(states, stops)]
        for window, (bit, at), stop in zip(windows, states, stops):
            self.step(window, bit, at, stop)
        b.branch(turn)
        for place, stop in enumerate(stops):
            b.position_at_end(stop)
            b.store(LONG(place), stopped)
            b.branch(done)
        b.position_at_end(done)
        for lane, state in zip(lanes, states):
            for array, variable in zip((bits, positions), state):
                b.store(b.load(variable), w.address(array, lane, LONG, 1))
        return b.load(stopped)


@operation
def _advance(w: Writer, busy: Any, order: Any, bits: Any, positions: Any, *memory: Any) -> Any:
    b = w.builder
    stopped = cgutils.alloca_once(b, LONG)
    for count in range(1, LANES + 1):
        with b.if_then(b.icmp_signed("==", busy, LONG(count))):
            b.store(_Loop(w, *memory).run(count, order, bits, positions), stopped)
    return b.load(stopped)


@part
def advance(work: Any, order: Any, streams: Any, busy: int) -> int:
    """Decode until a lane reaches its stop, or bits that are no code. Return its place in ``order``."""
    return _advance(busy, order, work.bits, work.positions, streams, work.tables, work.selectors, work.coefficients)


@part
def first_position(job: Any, slot: int) -> int:
    """Where the coefficients of the group's unit number ``slot`` start."""
    position: int = job.lane * LANE_POSITIONS + 64 + slot * job.blocks * 64
    return position


@part
def prepare_tables(job: Any, data: Any, work: Any) -> bool:
    """Set a lane's tables and selectors for a new file. False if its codes are illegal."""
    tables, selectors = work.tables, work.selectors
    luma, free = 1 + 2 * TABLES * job.lane << BITS, SECOND_TABLES + job.lane * LANE_SECOND_TABLES
    for number in range(2 if job.components == 1 else 4):
        own, is_ac = luma + (number // 2 * TABLES << BITS), 1 - number % 2  # AC first: DC's entries go on into it.
        single = own + ((LAST_AC if is_ac else DC) << BITS)
        free = enter_codes(data, job.codes[number ^ 1], is_ac, tables, single, free)
        if not free:
            return False
        join_symbols(tables, single, own + (LAST_AC << BITS), own + ((AC if is_ac else DC) << BITS))
    start = first_position(job, int64(0))
    for _ in range(GROUP):
        for block in range(job.blocks):
            own = luma + (0 if block < job.across * job.down else TABLES << BITS)
            selectors[start - 1] = own + (DC << BITS)
            fill(selectors, start, int64(64), own + (AC << BITS))
            fill(selectors, start + 63 - LEADING, int64(LEADING), own + (LAST_AC << BITS))
            start += 64
    return True


@part
def add_means(job: Any, coefficients: Any) -> bool:
    """Each DC coefficient was coded as a difference from its component's last (F.2.1.3). False if they run away."""
    luma, start = job.across * job.down, first_position(job, job.slot)
    for component in range(job.components):
        mean, blocks = job.means[component], 1 if component else luma
        for unit in range(job.count):
            for block in range(blocks):
                at = uint64(start + (unit * job.blocks + block) * 64)
                mean += coefficients[at]
                coefficients[at] = mean
        if not -32768 <= mean < 32768:
            return False
        job.means[component] = mean
        start += 64 * blocks
    return True
