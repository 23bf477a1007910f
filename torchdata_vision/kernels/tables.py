"""Writes finished planes through a table, which gives any type the very bits that torch would."""

from typing import Any

from numba import boolean, int16, int32, int64, uint8, void
from numba import uint64 as unsigned
from numpy.typing import NDArray

from .compiling import LazyKernel, array
from .parameters import Bytes, Integers


def _look_up(planes: Bytes, table: NDArray[Any], interleaved: bool, out: NDArray[Any], slots: Integers) -> None:
    """Level v of channel c becomes ``table[c, v]``. Sample i of the planes goes to row ``slots[i]`` of ``out``."""
    channels, area = planes.shape[1:]
    for sample in range(len(planes)):
        image, row = planes[sample], out[slots[sample]]
        if interleaved and channels == 3:
            red, green, blue = table[0], table[1], table[2]
            for i in range(area):
                row[unsigned(3 * i)] = red[image[0, i]]
                row[unsigned(3 * i + 1)] = green[image[1, i]]
                row[unsigned(3 * i + 2)] = blue[image[2, i]]
        else:
            for channel in range(channels):
                plane, values, target = image[channel], table[channel], row[channel * area :]
                for i in range(area):
                    target[i] = values[plane[i]]


look_up = {  # By the bytes of a value.
    bits.bitwidth // 8: LazyKernel(
        void(array(uint8, 3), array(bits, 2), boolean, array(bits, 2, readonly=False), array(int64, 1)), _look_up
    )
    for bits in (int16, int32)
}
