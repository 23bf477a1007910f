"""Where each sample's random key comes from."""

import os
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
import torch

from ..planning.draws import Keys, derive


class KeyedIndex(int):
    """An index that carries its (seed, epoch) to the dataset: workers hear of nothing else."""

    stream: int

    def __new__(cls, index: SupportsIndex, stream: int = 0) -> Self:
        keyed = super().__new__(cls, index)
        keyed.stream = stream
        return keyed

    def next_stream(self) -> int:
        """Another one for each read: a wrapper that reads a sample twice wants two views of it."""
        self.stream += 1
        return (self.stream - 1) % 2**64

    def __reduce__(self) -> tuple[type[Self], tuple[int, int]]:
        return type(self), (int(self), self.stream)


def stream_of(seed: int, epoch: int) -> int:
    """The number that stands for (seed, epoch) in a `KeyedIndex`."""
    return int(derive(derive(np.array([seed % 2**64], np.uint64), 1), epoch % 2**64)[0])


def current_rank() -> int | None:
    """None where no process group says so, as in a worker that wasn't forked."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if distributed else None


def draw_keys(indices: Sequence[Any], parent_rank: int | None = None) -> tuple[Keys, bool]:
    """A key for each sample, and whether steps that run as written must be seeded from it.

    They must where the sampler fixes the key, and on ranks whose generators may be copies of rank 0's.
    """
    if all(isinstance(index, KeyedIndex) for index in indices):
        streams = np.array([index.next_stream() for index in indices], np.uint64)
        return derive(streams, np.array(indices, np.uint64)), True
    rank = current_rank() or parent_rank or int(os.environ.get("RANK") or 0)
    bits = torch.empty(len(indices), dtype=torch.int64, device="cpu").random_(-(2**63), None)
    return derive(bits.numpy().view(np.uint64), rank << 48), rank != 0
