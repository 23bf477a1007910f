"""Maps the class ids or the colours of a mask."""

import numpy as np
from numba import boolean, int32, int64, uint8
from numpy.typing import NDArray

from .compiling import LazyKernel, array
from .parameters import Bytes, Integers


def _relabel(ids: Bytes, table: Integers, out: Bytes) -> bool:
    """Set ``out`` to ``table[ids]``. The table has 256 entries; False if one that is used is negative."""
    whole = len(ids) // 8 * 8
    words, served = ids[:whole].view(np.int64), out[:whole].view(np.int64)
    seen = mapped = 0
    for at in range(len(words)):
        if at == 0 or words[at] != words[at - 1]:  # Masks are mostly long runs, so eight ids seldom need a look.
            mapped = 0
            for shift in range(0, 64, 8):
                label = table[words[at] >> shift & 255]
                mapped |= label << shift
                seen |= label
        served[at] = mapped
    for at in range(whole, len(ids)):
        out[at] = label = table[ids[at]]
        seen |= label
    return seen >= 0


relabel = LazyKernel(boolean(array(uint8, 1), array(int64, 1), array(uint8, 1, readonly=False)), _relabel)


def _look_up_colours(pixels: Bytes, colours: Integers, ids: NDArray[np.int32], out: NDArray[np.int32]) -> bool:
    """Set ``out`` to the id of each row of ``pixels``, which starts with R, G and B. False if a colour is unknown.

    ``colours`` are the sorted 0xRRGGBB of ``ids``. There is at least one.
    """
    last, label = -1, 0
    for at in range(len(pixels)):
        colour = np.int64(pixels[at, 0]) << 16 | np.int64(pixels[at, 1]) << 8 | np.int64(pixels[at, 2])
        if colour != last:  # Masks are mostly long runs.
            low, high = 0, len(colours) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if colours[middle] < colour else (low, middle)
            if colours[low] != colour:
                return False
            last, label = int(colour), ids[low]
        out[at] = label
    return True


look_up_colours = LazyKernel(
    boolean(array(uint8, 2), array(int64, 1), array(int32, 1), array(int32, 1, readonly=False)), _look_up_colours
)
