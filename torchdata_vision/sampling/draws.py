"""Counter-based random numbers: a draw is a function of the sample's key, the step and the draw's number."""

import numpy as np
from numpy.typing import NDArray

from ..kernels.mixing import fill_uniform, mix
from ..kernels.parameters import Flags, Floats, Integers

Keys = NDArray[np.uint64]


def derive(keys: Keys, counters: int | Keys) -> Keys:
    """Well-mixed keys, one for each pair of a key and a counter. One key, or one counter, serves for all."""
    counted = np.array(counters, np.uint64, ndmin=1)
    mixed = np.empty(len(counted) if len(keys) == 1 else len(keys), np.uint64)
    mix(np.ascontiguousarray(keys), counted, mixed)
    return mixed


class Draws:
    """The random numbers of the step at ``position``, one row for each sample."""

    def __init__(self, keys: Keys, position: int) -> None:
        self._keys, self._used = keys, (position + 1) << 32

    def seeds(self) -> Keys:
        self._used += 1
        counter = (self._used - 1) % 2**64  # Parts that are split off a first step have negative positions.
        return derive(self._keys, counter)

    def uniform(self, count: int) -> Floats:
        """(N, count) numbers in [0, 1)."""
        numbers = np.empty((len(self._keys), count))
        fill_uniform(self._keys, self._used, numbers)
        self._used += count
        return numbers

    def between(self, low: float, high: float) -> Floats:
        return low + (high - low) * self.uniform(1)[:, 0]

    def below(self, limits: Integers) -> Integers:
        """Whole numbers from 0 up to but excluding ``limits``, whose last axis says how many."""
        return (self.uniform(limits.shape[-1]) * limits).astype(np.int64)

    def chance(self, probability: float) -> Flags:
        return self.uniform(1)[:, 0] < probability
