"""Pictures that are rows of an array."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from ..memory import sharing


@dataclass(frozen=True)
class Arrays:
    """Contiguous N×H×W or N×H×W×C levels. They need no decoder: the array is an arena as it stands."""

    data: Bytes
    home = "memory"

    @property
    def channels(self) -> int:
        return int(self.data.shape[3]) if self.data.ndim == 4 else 1

    def arena(self, indices: Integers) -> Arena:
        height, width = self.data.shape[1:3]
        frames = np.empty((len(indices), 6), np.int64)
        frames[:] = 0, 0, 0, height, width, self.channels
        frames[:, arena.OFFSET] = indices * (height * width * self.channels)
        return Arena(self.data.reshape(-1), frames)

    def __len__(self) -> int:
        return len(self.data)

    def names(self, indices: Integers) -> list[str]:
        return [""] * len(indices)

    def identities(self, indices: Integers) -> list[bytes]:
        return [xxhash.xxh3_128_digest(self.data[index].data) for index in indices.tolist()]

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes]:
        return (self.data[index].tobytes() for index in indices.tolist())

    def take(self, indices: Integers) -> "Arrays":
        return Arrays(self.data[indices])

    def __reduce__(self) -> tuple[Any, ...]:
        return Arrays, (sharing.for_child(self.data) if sharing.starting_child() else self.data,)
