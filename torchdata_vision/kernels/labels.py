"""Maps the class ids of a mask."""

import numpy as np
from numba import boolean, int64, uint8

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
