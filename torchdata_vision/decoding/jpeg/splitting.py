"""Huffman decoding of a lone file in all the lanes, each of which takes a *piece* of its scan.

No lane but the first knows where a unit begins, so the others start at any byte. Huffman codes soon fall into step by
themselves. Once a lane ends a unit at the very bit at which the next lane ended one, all that the next decodes from
there on is right, and the two are *joined*. The coefficients wait in a store until the joins have told their places.
Whatever the pieces don't yield, such as the last units or those behind a fault, is then decoded in the ordinary way.

Bounds: a lane starts each run of units inside the interval, and only if its part of the store has room for a whole
group, as the caller sees that it has at first. It ends: every turn stores a unit, skips a byte, or stops a lane.
"""

from typing import Any

from numba import int64
from numba.core import cgutils

from ...kernels.vectors import LONG, SHORT, Writer, operation
from .entropy import advance, first_position
from .layout import GROUP, LANE_POSITIONS, LANES, MARKS, part
from .tables import fill

_EARLY_UNITS, _EARLY_RUN = 32, 4  # A lane begins with short runs, whose ends give the one before it places to join.


@operation
def _copy_blocks(w: Writer, source: Any, at: Any, out: Any, to: Any, count: Any) -> None:
    """Copy ``count`` runs of 64 shorts."""
    with cgutils.for_range(w.builder, count) as block:
        offset = w.builder.mul(block.index, LONG(64))
        w.store(out, w.builder.add(to, offset), w.load(source, w.builder.add(at, offset), 64, SHORT))


@part
def _begin_run(job: Any, work: Any, lane: int, count: int) -> None:
    start, size = lane * LANE_POSITIONS + 64, count * job.blocks * 64
    fill(work.coefficients, start, size, int64(0))
    work.positions[lane], work.run_ends[lane] = start - 1, start + size - 1
    work.selectors[start + size - 1] = 0


@part
def _end_run(job: Any, work: Any, lane: int, store: Any) -> bool:
    """Put the lane's units in the store, and mark the bit at which they end. False if they are no whole units."""
    start, stop = lane * LANE_POSITIONS + 64, work.run_ends[lane]
    work.selectors[stop] = work.selectors[start - 1]
    if work.positions[lane] != stop or work.bits[lane] > 8 * job.stream_end:
        return False
    to = lane * (len(store) // LANES) + work.stored[lane] * job.blocks * 64
    _copy_blocks(work.coefficients, start, store, to, (stop + 1 - start) // 64)
    work.stored[lane] += (stop + 1 - start) // (job.blocks * 64)
    work.end_bits[lane] = work.bits[lane]
    if work.marks[lane] < MARKS:
        at = lane * MARKS + work.marks[lane]
        work.mark_bits[at], work.mark_units[at] = work.bits[lane], work.stored[lane]
        work.marks[lane] += 1
    return True


@part
def _next_run(job: Any, work: Any, lane: int, room: int) -> int:
    """How many units the lane is to decode next. 0 once it is joined, or has no chance to be."""
    bit = work.bits[lane]
    if work.stored[lane] + GROUP > room or bit >= 8 * job.stream_end:
        return 0
    if bit < work.piece_ends[lane]:
        return _EARLY_RUN if work.stored[lane] < _EARLY_UNITS else GROUP
    for at in range((lane + 1) * MARKS, (lane + 1) * MARKS + work.marks[lane + 1] if lane + 1 < LANES else 0):
        if work.mark_bits[at] == bit:
            work.joins[lane + 1] = work.mark_units[at]
            return 0
        if work.mark_bits[at] > bit:
            return 1
    return 0


@part
def decode_pieces(job: Any, work: Any, streams: Any, store: Any) -> None:
    """Fill the store for a job that has just read its only interval, and set its lane to go on behind those units."""
    room, order = len(store) // LANES // (job.blocks * 64), work.piece_order
    own = job.lane * LANE_POSITIONS
    nbytes = (job.stream_end - job.stream) * job.end_row * job.units_across // job.units
    for lane in range(LANES):
        _copy_blocks(work.selectors, own, work.selectors, lane * LANE_POSITIONS, LANE_POSITIONS // 64)
    for lane in range(LANES):
        work.bits[lane] = work.end_bits[lane] = 8 * (job.stream + nbytes * lane // LANES)
        work.piece_ends[lane] = 8 * (job.stream + nbytes * (lane + 1) // LANES)
        order[lane], work.stored[lane], work.marks[lane], work.joins[lane] = lane, 0, 0, -1 if lane else 0
        _begin_run(job, work, lane, int64(1))
    busy = int64(LANES)
    while busy:
        place = advance(work, order, streams, busy)
        lane = order[place]
        sound = _end_run(job, work, lane, store)
        if not sound and work.joins[lane] < 0 and work.stored[lane] < _EARLY_UNITS:  # It was still out of step.
            work.bits[lane] = work.end_bits[lane] = work.end_bits[lane] + 8
            work.stored[lane], work.marks[lane], sound = 0, 0, True
        count = _next_run(job, work, lane, room) if sound else 0
        if count:
            _begin_run(job, work, lane, count)
        else:
            busy -= 1
            order[place], order[busy] = order[busy], lane
    _keep_what_is_joined(job, work)


@part
def _keep_what_is_joined(job: Any, work: Any) -> None:
    units, last = 0, 0
    for lane in range(LANES):
        if work.joins[lane] < 0:
            break
        units, last = units + work.stored[lane] - work.joins[lane], lane
    fits = units <= job.units  # Otherwise the scan is too long, which the ordinary way will find.
    job.stored_units, work.bits[job.lane] = units if fits else 0, work.end_bits[last] if fits else 8 * job.stream


@part
def take_stored(job: Any, work: Any, store: Any) -> None:
    """Give the job the units that it has chosen, or as many as lie together, as if its lane had just decoded them."""
    lane, unit = 0, job.unit
    while unit >= work.stored[lane] - work.joins[lane]:
        lane, unit = lane + 1, unit - (work.stored[lane] - work.joins[lane])
    start, size = first_position(job, job.slot), job.blocks * 64
    work.selectors[start + job.count * size - 1] = work.selectors[first_position(job, int64(0)) - 1]
    job.count = min(job.count, work.stored[lane] - work.joins[lane] - unit)
    at = lane * (len(store) // LANES) + (work.joins[lane] + unit) * size
    _copy_blocks(store, at, work.coefficients, start, job.count * job.blocks)
    work.positions[job.lane] = start + job.count * size - 1
