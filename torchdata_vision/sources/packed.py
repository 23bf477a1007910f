"""Plain Python values in flat arrays."""

import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..memory.sharing import shared
from .table import state_to_pickle


class PackedValues:
    """A read-only row of values in two arrays, which workers share however they start. Each read gives a new copy."""

    __getstate__ = state_to_pickle

    def __init__(self, values: Iterable[Any]) -> None:
        data, ends = bytearray(), [0]
        for value in values:
            data += pickle.dumps(value)
            ends.append(len(data))
        # Shared from the start, or the first worker that is spawned would cost this process a second copy.
        self.data, self.offsets = shared(np.frombuffer(data, np.uint8)), np.array(ends, np.int64)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Any:
        return pickle.loads(self.data.data[self.offsets[row] : self.offsets[row + 1]])
