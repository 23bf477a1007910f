"""The two kernels that Python calls."""

import numpy as np
from numba import boolean, float32, float64, from_dtype, int64, uint8, void

from . import parameters as p
from .arena import CHANNELS, HEIGHT, LEFT, OFFSET, TOP, WIDTH
from .compiling import LazyKernel, array, kernel, part
from .effects import apply_effect
from .output import write_bytes, write_floats
from .parameters import Bytes, Effects, Floats, Integers, Singles
from .taps import find_taps, span
from .vectors import BLOCK, TILE, finish_streaming, prefetch
from .window import fill_padding, gather, is_padded, resample

_PREFETCHED = 1 << 13  # Shuffled images up to this size end before the processor has learnt to read ahead.


@part
def _shift(starts: Integers, by: int) -> None:
    for x in range(len(starts)):
        starts[x] -= by


def _run_pass(
    pixels: Bytes,
    frames: Integers,
    first: int,
    geometry: Floats,
    lookup: Integers,
    fill: Bytes,
    effects: Effects,
    order: Integers,
    scaling: Singles,
    layout: int,
    out: Bytes,
    offsets: Integers,
) -> None:
    """Write sample ``first + i`` of a pass from picture i of an arena into ``out``, from ``offsets[i]`` on.

    ``order`` gives the plane of each output channel. An order of four stands for all the planes that a picture has.
    """
    largest, mixes = 0, False
    for i in range(len(frames)):
        needed = frames[i, CHANNELS] * int(geometry[p.SIZE, first + i, 0] * geometry[p.SIZE, first + i, 1])
        largest = needed if needed > largest else largest
        for number in range(len(effects)):
            mixes |= effects[number, first + i].code == p.MIX_BEGIN
    planes, mixture = np.empty(largest + BLOCK, np.uint8), np.empty(2 * largest * mixes, np.float32)
    for i in range(len(frames)):
        sample, image, channels = first + i, pixels[frames[i, OFFSET] :], frames[i, CHANNELS]
        stride, own_order = frames[i, WIDTH] * channels, order[: channels if len(order) > 3 else len(order)]
        if i + 1 < len(frames):
            following = frames[i + 1, HEIGHT] * frames[i + 1, WIDTH] * frames[i + 1, CHANNELS]
            for at in range(0, following if following <= _PREFETCHED else 0, 64):
                prefetch(pixels, frames[i + 1, OFFSET] + at)
        weighted = geometry[p.FILTER, sample, 0] > p.LOOKUP
        rows = find_taps(geometry, sample, int64(0), lookup, weighted)
        columns = find_taps(geometry, sample, int64(1), lookup, weighted)
        _shift(rows[0], frames[i, TOP])
        _shift(columns[0], frames[i, LEFT])
        height, width = len(rows[0]), len(columns[0])
        area = height * width
        target = out[offsets[i] : offsets[i] + len(own_order) * area * (4 if layout >= p.FLOAT else 1)]
        aligned = area % TILE == 0 and target.ctypes.data % 64 == 0
        streamable = layout == p.FLOAT_STREAMED and aligned and not len(effects) and channels == 3 and width >= BLOCK
        by_rows = streamable and not is_padded(rows[1], columns[1])
        stream = own_order, scaling, target[: len(target) * by_rows].view(np.float32)
        if weighted:
            resample(image, stride, channels, rows, columns, geometry[p.EARLY, sample, 0] > 0, planes, stream)
            fill_padding(rows[1], columns[1], fill, channels, planes)
        else:
            gather(image, stride, channels, rows, columns, fill, planes, stream)
        if by_rows:
            continue
        for number in range(len(effects)):
            apply_effect(effects[number, sample], planes, channels, height, width, mixture)
        if layout >= p.FLOAT:
            write_floats(planes, area, own_order, scaling, layout, target)
        else:
            write_bytes(planes, area, own_order, layout, target)
    if layout == p.FLOAT_STREAMED:
        finish_streaming(out)


def _find_windows(geometry: Floats, lookup: Integers, out: Integers) -> None:
    """Set ``out[i]`` to the top, left, height and width of what sample i reads. It is never empty."""
    for sample in range(len(out)):
        for axis in range(2):
            taps = find_taps(geometry, sample, int64(axis), lookup, boolean(False))
            begin, end = span(taps[0], taps[1])
            out[sample, axis], out[sample, 2 + axis] = begin, end - begin if end > begin else 1


_integers, _windows, _bytes = array(int64, 1), array(float64, 3), array(uint8, 1)
_pass = _windows, _integers, _bytes, array(from_dtype(p.EFFECT), 2), _integers
_output = array(float32, 2), int64, array(uint8, 1, readonly=False), _integers
run_pass = LazyKernel(void(_bytes, array(int64, 2), int64, *_pass, *_output), _run_pass)
run_pass.load_if_kept()  # Workers that fork later inherit it.
find_windows = kernel(void(_windows, _integers, array(int64, 2, readonly=False)), _find_windows)
