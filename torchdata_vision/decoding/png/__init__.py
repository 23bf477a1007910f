"""Windows of ordinary PNG files: 8 bits a sample, not interlaced, not animated, every checksum right.

libdeflate inflates all the rows, so damage is noticed wherever it lies. Only what a window depends on is unfiltered.
Any other file is declined, and Pillow decides. Section numbers are those of ISO/IEC 15948:2003.
"""

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from ...kernels.arena import scratch
from .chunks import other_chunks, read_header, read_stream
from .filters import unfilter

__all__ = ["other_chunks", "read_header", "read_window"]

_BEST_RATIO = 1032  # Deflate needs two bits for 258 bytes.


def read_window(data: bytes, size: tuple[int, int], top: int, left: int, out: NDArray[np.uint8]) -> bool:
    """Fill ``out``, contiguous height × width × channels, with the samples that are stored from (top, left) on.

    A palette's indices stay indices. Returns False, with ``out`` untouched, for a file that is declined, as is one
    of another ``size`` or another number of channels: so no header can claim more memory than the caller expects.
    """
    height, width, channels = out.shape
    if not (0 <= top <= size[0] - height and 0 <= left <= size[1] - width and out.flags.c_contiguous):
        raise ValueError(f"A window of {out.shape} at {top, left} must be contiguous, and lie within {size}.")
    header = read_header(data)
    if header is None or (header.size, len(header.mode)) != (size, channels) or not out.size:
        return False
    stream, length = read_stream(data), size[0] * (1 + size[1] * channels)
    if length > _BEST_RATIO * len(stream):
        return False
    rows = scratch("inflated", length)
    try:  # This checks the Adler sum, writes nothing past the end of rows, and releases the GIL.
        if len(imagecodecs.deflate_decode(stream, out=rows.data)) != length:  # type: ignore[arg-type]
            return False
    except imagecodecs.DeflateError:
        return False
    return unfilter(rows.reshape(size[0], -1), top, left, out)
