"""The two kernels that Python calls. Importing this module loads or compiles them."""

import numpy as np
from numba import boolean, float32, float64, int64, uint8, void

from . import parameters as p
from .color import enhance, remap, sharpen, turn_hue
from .compiling import array, kernel
from .output import write_bytes, write_floats
from .parameters import Bytes, Floats, Integers, Singles
from .taps import find_taps, span
from .vectors import BLOCK, TILE, finish_streaming, prefetch
from .warp import warp_bilinear, warp_nearest
from .window import fill_padding, gather, is_padded, resample

_PREFETCHED = 1 << 13  # Shuffled images up to this size end before the processor has learnt to read ahead.


def _run_pass(
    images: Bytes,
    picks: Integers,
    first: int,
    windows: Floats,
    lookup: Integers,
    fill: Bytes,
    effects: Floats,
    order: Integers,
    levels: Singles,
    layout: int,
    out: Bytes,
) -> None:
    """Render sample ``first + i`` of a pass from ``images[picks[i]]`` into the bytes of ``out[i]``.

    ``images`` is N×H×W×C. The samples of one call share their output size.
    """
    channels = images.shape[3]
    stride = images.shape[2] * channels
    height, width = int(windows[p.SIZE, first, 0]), int(windows[p.SIZE, first, 1])
    area = height * width
    planes = np.empty(channels * area + BLOCK, np.uint8)
    aligned = area % TILE == 0 and out.ctypes.data % 64 == 0
    streamable = layout == p.FLOAT_STREAMED and aligned and not len(effects) and channels == 3 and width >= BLOCK
    for i in range(len(picks)):
        sample, image = first + i, images[picks[i]].reshape(-1)
        if i + 1 < len(picks) and len(image) <= _PREFETCHED:
            following = images[picks[i + 1]].reshape(-1)
            for at in range(0, len(following), 64):
                prefetch(following, at)
        weighted = windows[p.FILTER, sample, 0] > p.LOOKUP
        rows = find_taps(windows, sample, int64(0), lookup, weighted)
        columns = find_taps(windows, sample, int64(1), lookup, weighted)
        by_rows = streamable and not is_padded(rows[1], columns[1])
        stream = order, levels, out[i][: 4 * len(order) * area * by_rows].view(np.float32)
        if weighted:
            resample(image, stride, channels, rows, columns, windows[p.EARLY, sample, 0] > 0, planes, stream)
            fill_padding(rows[1], columns[1], fill, channels, planes)
        else:
            gather(image, stride, channels, rows, columns, fill, planes, stream)
        if by_rows:
            continue
        for number in range(len(effects)):
            effect = effects[number, sample]
            code = int(effect[0])
            if code == p.WARP_NEAREST:
                warp_nearest(planes, channels, height, width, effect)
            elif code == p.WARP_BILINEAR:
                warp_bilinear(planes, channels, height, width, effect)
            elif code >= p.POSTERIZE:
                for channel in range(channels):
                    remap(planes[channel * area : (channel + 1) * area], code, effect[1])
            elif code == p.SHARPNESS:
                for channel in range(channels):
                    sharpen(planes[channel * area :], height, width, effect[1])
            elif code == p.HUE:
                turn_hue(planes, area, effect[1], effect[2] > 0)
            elif code != p.NOTHING:
                enhance(planes, channels, area, effect)
        if layout >= p.FLOAT:
            write_floats(planes, area, order, levels, layout, out[i])
        else:
            write_bytes(planes, area, order, layout, out[i])
    if layout == p.FLOAT_STREAMED:
        finish_streaming(out)


def _find_rows(windows: Floats, lookup: Integers, out: Integers) -> None:
    """Set ``out[i]`` to the range of source rows on which sample i depends."""
    for sample in range(len(out)):
        rows = find_taps(windows, sample, int64(0), lookup, boolean(False))
        out[sample, 0], out[sample, 1] = span(rows[0], rows[1])


_integers, _windows = array(int64, 1), array(float64, 3)
_window_arguments = _windows, _integers, array(uint8, 1)
_output_arguments = _integers, array(float32, 2), int64, array(uint8, 2, readonly=False)
run_pass = kernel(void(array(uint8, 4), _integers, int64, *_window_arguments, _windows, *_output_arguments), _run_pass)
find_rows = kernel(void(_windows, _integers, array(int64, 2, readonly=False)), _find_rows)
