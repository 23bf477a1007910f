"""The kernel. Each lane takes a file through its window, a group of units at a time, and then takes the next file.

Units before the window are decoded only as far as the entropy coding demands, and not at all where a restart marker
comes first. Those after it aren't decoded, but every marker up to the file's last must be in place.

Bounds: the caller has checked that each window lies in its picture and in ``out``, and has sized ``streams`` and
``planes`` for the longest file and the widest window. It ends: every turn decodes a unit, or gives a file up.
"""

from typing import Any

import numba
from numba import carray, int16, int64, uint8, void

from ...kernels.compiling import LazyKernel, array
from .colour import write_rows
from .entropy import add_means, advance, first_position, prepare_tables
from .layout import GROUP, JOB, LANES, MARGIN, RUN, WORKSPACE, part
from .splitting import decode_pieces, take_stored
from .stream import next_interval, pointer_to
from .tables import fill
from .transform import transform_group

PLANE_ROWS = 3 * 32 + 2  # Three rings, and two lines of restored chroma.
# The window grows by a unit or so on each side, and then to a whole number of transforms.
PLANE_PADDING = MARGIN + 2 * (16 + 2) + 8 * GROUP + 2 * RUN + 63


@part
def _start(job: Any, data: Any, work: Any, planes: Any) -> bool:
    job.height, job.width = (job.height + job.shrink - 1) // job.shrink, (job.width + job.shrink - 1) // job.shrink
    job.side = 8 // job.shrink
    job.chroma_side = min(job.side * job.down, 8)  # libjpeg shrinks chroma less, if that spares restoring it.
    high, wide = job.side * job.down, job.side * job.across
    job.half_height, job.half_width = high > job.chroma_side, wide > job.chroma_side
    job.blocks = job.across * job.down + job.components - 1
    job.units_across = (job.width + wide - 1) // wide
    job.units = job.units_across * ((job.height + high - 1) // high)
    job.interval = job.interval or job.units
    # Restoring halved chroma looks one sample further, which is at most one pixel's unit away.
    reach_y, reach_x = job.half_height, job.half_width
    job.first_row, job.first_column = max(job.top - reach_y, 0) // high, max(job.left - reach_x, 0) // wide
    job.end_row = (min(job.top + job.rows + reach_y, job.height) + high - 1) // high
    job.end_column = (min(job.left + job.columns + reach_x, job.width) + wide - 1) // wide
    job.stride, job.ring = job.columns + PLANE_PADDING & -64, 32 if job.half_height else 8
    fill(planes, job.planes + 3 * job.ring * job.stride, job.stride, int64(128))
    for n in range(3 * 64):
        work.steps[job.lane * 3 * 64 + n] = data[job.steps[n >> 6] + (n & 63)]
    return prepare_tables(job, data, work)


@part
def _choose_units(job: Any, data: Any, work: Any, streams: Any) -> bool:
    """Set the lane to decode its next units. False if the job is over, whether or not it is ``accepted``."""
    row, column = job.unit // job.units_across, job.unit % job.units_across
    if row < job.first_row or column >= job.end_column:
        row, column = max(row + 1, job.first_row), 0
    column = max(column, job.first_column)
    needed = row * job.units_across + column if row < job.end_row else job.units - 1
    while job.restart <= needed:  # E.2.4
        job.unit, work.bits[job.lane] = job.restart, 8 * job.stream
        job.means[0] = job.means[1] = job.means[2] = 0
        if not next_interval(job, data, streams):
            return False
    if row >= job.end_row:
        job.accepted = True
        return False
    job.kept = job.unit == needed
    if job.kept:
        job.slot = (column - job.first_column) % GROUP
        job.count = min(min(GROUP - job.slot, job.end_column - column), job.restart - job.unit)
    else:
        job.slot, job.count = 0, min(GROUP, needed - job.unit)
    start = first_position(job, job.slot)
    if job.kept and job.slot == 0:
        fill(work.coefficients, start, GROUP * job.blocks * 64, int64(0))
    work.positions[job.lane] = start - 1
    work.selectors[first_position(job, job.slot + job.count) - 1] = 0
    return True


@part
def _use_units(job: Any, work: Any, planes: Any, out: Any) -> bool:
    """Take up what a lane has decoded when it stops. False if the stream was wrong."""
    stop, unread = first_position(job, job.slot + job.count) - 1, 8 * job.stream_end - work.bits[job.lane]
    work.selectors[stop] = work.selectors[first_position(job, int64(0)) - 1]
    row, end = job.unit // job.units_across, job.unit % job.units_across + job.count
    job.unit += job.count
    if work.positions[job.lane] != stop or unread < 0 or (job.unit == job.restart and unread >= 8):
        return False
    if not add_means(job, work.coefficients):
        return False
    units = job.slot + job.count
    if job.kept and (units == GROUP or end == job.end_column):
        if not transform_group(job, work, planes, row, end - units - job.first_column, units):
            return False
        if end == job.end_column:
            write_rows(job, planes, work.spare, out, row)
    return True


def _decode_jpeg(jobs: Any, workspace: Any, streams: Any, planes: Any, store: Any, out: Any) -> None:
    """``store`` is empty, or has room for `splitting` to share the only job among the lanes."""
    work = workspace[0]
    order, started, busy = work.order, int64(0), int64(0)
    for lane in range(LANES):
        order[lane] = LANES - 1 - lane  # The last lane ends where the arrays do, so bounds checks watch it best.
    while busy or started < len(jobs):
        fresh = busy < LANES and started < len(jobs)
        if fresh:
            place = busy
            work.owners[order[place]] = started
            started, busy = started + 1, busy + 1
        elif jobs[0].unit < jobs[0].stored_units:
            place = int64(0)
            take_stored(jobs[0], work, store)
        else:
            place = advance(work, order, streams, busy)
        lane = order[place]
        job = jobs[work.owners[lane]]
        data = carray(pointer_to(job.address), job.length)
        if fresh:
            job.lane, job.stream, job.planes = lane, lane * (len(streams) // LANES), lane * (len(planes) // LANES)
            sound = _start(job, data, work, planes)
            if sound and len(store):
                sound = next_interval(job, data, streams)
                if sound:
                    decode_pieces(job, work, streams, store)
        else:
            sound = _use_units(job, work, planes, out)
        if not (sound and _choose_units(job, data, work, streams)):
            busy -= 1
            order[place], order[busy] = order[busy], lane


_arrays = numba.from_dtype(JOB), numba.from_dtype(WORKSPACE), uint8, uint8, int16, uint8
decode = LazyKernel(void(*(array(kind, 1, readonly=False) for kind in _arrays)), _decode_jpeg)
