"""Counter-based random numbers: a draw is a function of the sample's key, the step and the draw's number."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.parameters import Floats, Integers

Keys = NDArray[np.uint64]
Flags = NDArray[np.bool_]

# SplitMix64's increment and multipliers.
_GOLDEN, _FIRST, _SECOND = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def derive(keys: Keys, counters: int | Keys) -> Keys:
    """Well-mixed keys, one for each pair of a key and a counter."""
    mixed: Keys = keys + np.array(counters, np.uint64, ndmin=1) * _GOLDEN
    mixed ^= mixed >> 30
    mixed *= _FIRST
    mixed ^= mixed >> 27
    mixed *= _SECOND
    mixed ^= mixed >> 31
    return mixed


class Draws:
    """The random numbers of the step at ``position``, one row for each sample."""

    def __init__(self, keys: Keys, position: int) -> None:
        self._keys, self._used = keys, (position + 1) << 32

    def bits(self, count: int) -> Keys:
        self._used += count
        return derive(self._keys[:, None], np.arange(self._used - count, self._used, dtype=np.uint64))

    def uniform(self, count: int) -> Floats:
        return (self.bits(count) >> 11) * 2.0**-53

    def between(self, low: float, high: float) -> Floats:
        return low + (high - low) * self.uniform(1)[:, 0]

    def below(self, limits: Integers) -> Integers:
        """Whole numbers from 0 up to but excluding ``limits``, whose last axis says how many."""
        return (self.uniform(limits.shape[-1]) * limits).astype(np.int64)

    def chance(self, probability: float) -> Flags:
        return self.uniform(1)[:, 0] < probability
