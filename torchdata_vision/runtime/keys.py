"""Where each sample's random key comes from, and how steps that run as written are seeded from it."""

import contextlib
import os
import random
import threading
from collections.abc import Iterator, Sequence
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


class Seeder:
    """Seeds the global generators of torch, NumPy and ``random`` for each sample; `restoring` puts them back."""

    _turn = threading.RLock()  # The generators are the process's, so threads take turns.

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._saved: tuple[Any, Any, Any] | None = None

    def seeds(self, keys: Keys, position: int) -> list[int]:
        seeds: list[int] = derive(keys, (position << 32) % 2**64 + (1 << 31)).tolist()
        return seeds

    def seed(self, seed: int) -> None:
        if not self._enabled:
            return
        if self._saved is None:
            self._turn.acquire()
            self._saved = torch.default_generator.get_state(), np.random.get_state(), random.getstate()
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed >> 32)  # torch uses the low half, and the same algorithm.
        random.seed(seed)

    @contextlib.contextmanager
    def restoring(self) -> Iterator[Self]:
        try:
            yield self
        finally:
            if self._saved is not None:
                torch.default_generator.set_state(self._saved[0])
                np.random.set_state(self._saved[1])
                random.setstate(self._saved[2])
                self._turn.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Seeder, "_turn", threading.RLock()))
