"""A scan's bytes, one restart interval at a time, without the zeros stuffed after each 0xFF (B.1.1.5).

Bounds: every read is compared with the file's length. No more is written than is read, plus one RUN, and a
lane's stream has room for the whole file and OVERRUN more.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from ...kernels.vectors import INT, LONG, Writer, operation
from .layout import RUN, part

_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9


@intrinsic  # type: ignore[untyped-decorator]
def pointer_to(typing_context: Any, address: Any) -> Any:
    """Lets a kernel read many ``bytes`` objects where they lie."""
    pointer = types.CPointer(types.uint8)
    return pointer(address), lambda context, builder, _, values: builder.inttoptr(
        *values, context.get_value_type(pointer)
    )


@operation
def _copy_run(w: Writer, data: Any, at: Any, stream: Any, to: Any) -> Any:
    """Copy RUN bytes, and return how many come before the first 0xFF."""
    run = w.load(data, at, RUN)
    w.store(stream, to, run)
    found = w.builder.icmp_unsigned("==", run, run.type([0xFF] * RUN))
    return w.builder.zext(w.builder.cttz(w.builder.bitcast(found, INT), found.type.element(0)), LONG)


@part
def next_interval(job: Any, data: Any, streams: Any) -> bool:
    """Copy the next interval to the lane's stream. False unless the marker that is due ends it (B.2.1)."""
    at, to = job.scan, job.stream
    while True:
        while at + RUN <= len(data):
            plain = _copy_run(data, at, streams, to)
            if plain < RUN:
                at, to = at + plain, to + plain
                break
            at, to = at + RUN, to + RUN
        if at + 2 > len(data):
            return False
        streams[to] = data[at]
        if data[at] == 0xFF:
            at += 1
            if data[at]:
                break
        at, to = at + 1, to + 1
    job.scan, job.stream_end, job.restart = at + 1, to, min(job.restart + job.interval, job.units)
    due = _END_OF_IMAGE if job.restart == job.units else _FIRST_RESTART + (job.marker & 7)
    job.marker += 1
    in_order: bool = data[at] == due
    return in_order
