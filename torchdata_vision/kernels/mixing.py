"""SplitMix64, as a function of a key and a counter. NumPy would take ten calls, which one sample can't afford."""

import numpy as np
from numba import float64, int64, uint64, void
from numpy.typing import NDArray

from .compiling import array, kernel, part
from .parameters import Floats

Keys = NDArray[np.uint64]


@part
def _mixed(key: int, counter: int) -> int:
    mixed: int = key + counter * uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> uint64(27)) * uint64(0x94D049BB133111EB)
    mixed ^= mixed >> uint64(31)
    return mixed


def _mix(keys: Keys, counters: Keys, out: Keys) -> None:
    """One key, or one counter, serves for all."""
    for i in range(len(out)):
        out[i] = _mixed(keys[i if len(keys) > 1 else 0], counters[i if len(counters) > 1 else 0])


def _fill_uniform(keys: Keys, first: int, out: Floats) -> None:
    """Numbers from 0 up to 1: a row for each key, and a column for each counter from ``first`` on."""
    for i in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[i, column] = (_mixed(keys[i], uint64(first + column)) >> uint64(11)) * 2.0**-53


mix = kernel(void(array(uint64, 1), array(uint64, 1), array(uint64, 1, readonly=False)), _mix)
fill_uniform = kernel(void(array(uint64, 1), int64, array(float64, 2, readonly=False)), _fill_uniform)
