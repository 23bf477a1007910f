"""Write finished planes in the layout that the caller wants."""

import numpy as np
from numba import float32 as single
from numba import int64
from numba import uint64 as unsigned

from . import parameters as p
from .compiling import part
from .parameters import Bytes, Integers, Singles
from .vectors import TILE, stream_floats

Stream = tuple[Integers, Singles, Singles]  # Order, levels, and the output, which is empty unless rows go there.


@part
def stream_row(planes: Bytes, height: int, width: int, y: int, stream: Stream) -> None:
    """Write the floats that row ``y`` completes: memory then takes them while the next row is worked out.

    The output must be aligned to 64 bytes, and a plane must be whole TILEs.
    """
    order, levels, values = stream
    if len(values):
        area = height * width
        for channel in range(len(order)):
            at, scale, shift = order[channel] * area, levels[0, channel], levels[1, channel]
            for i in range(y * width & -TILE, (y + 1) * width & -TILE, TILE):
                stream_floats(planes, at + i, scale, shift, values, channel * area + i)


@part
def write_bytes(planes: Bytes, area: int, order: Integers, layout: int, out: Bytes) -> None:
    channels = len(order)
    if layout == p.INTERLEAVED and channels == 3:
        red, green, blue = planes[order[0] * area :], planes[order[1] * area :], planes[order[2] * area :]
        for i in range(area):
            out[unsigned(3 * i)], out[unsigned(3 * i + 1)], out[unsigned(3 * i + 2)] = red[i], green[i], blue[i]
        return
    for channel in range(channels):
        plane = planes[order[channel] * area :]
        if layout == p.PLANAR or channels == 1:
            target = out[channel * area :]
            for i in range(area):
                target[i] = plane[i]
        else:
            for i in range(area):
                out[unsigned(channels * i + channel)] = plane[i]


@part
def write_floats(planes: Bytes, area: int, order: Integers, levels: Singles, layout: int, out: Bytes) -> None:
    """Channel c is plane order[c], times levels[0, c], plus levels[1, c].

    A large batch has left the caches before anyone reads it. Streaming it spares reading each line first.
    """
    values, address = out.view(np.float32), int64(out.ctypes.data)
    for channel in range(len(order)):
        # Offsets, not slices: counting a slice's references waits for every streamed store.
        at, to, scale, shift = order[channel] * area, channel * area, levels[0, channel], levels[1, channel]
        begin = end = area
        if layout == p.FLOAT_STREAMED and area > 2 * TILE:
            begin = (-(address + 4 * to) & 63) >> 2
            end = area - (area - begin) % TILE
        for i in range(begin):
            values[unsigned(to + i)] = single(planes[unsigned(at + i)]) * scale + shift
        for i in range(begin, end, TILE):
            stream_floats(planes, at + i, scale, shift, values, to + i)
        for i in range(end, area):
            values[unsigned(to + i)] = single(planes[unsigned(at + i)]) * scale + shift
