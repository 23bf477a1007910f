"""Seeds a worker's global generators for each batch, so that ``collate_fn`` draws alike in a resumed run.

A ``DataLoader`` sends its workers nothing but indices, so the request travels in the indices' pickles.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex

from torch.utils.data import get_worker_info

from . import generators
from .keys import KeyedIndex, stream_of


def seeding_indices(indices: Iterable[SupportsIndex], stream: int) -> Iterator[KeyedIndex]:
    """Yield keyed indices. A worker that receives a batch of them is seeded from ``stream`` and the first one."""
    return map(_SeedingIndex, indices, itertools.repeat(stream), itertools.repeat(_Request()))


@dataclass
class _Request:
    """Shared by all indices of a pass. Pickle writes it once a batch, so each batch arrives with a fresh copy."""

    done: bool = False


class _SeedingIndex(KeyedIndex):
    _request: _Request

    def __new__(cls, index: SupportsIndex, stream: int, request: _Request) -> Self:
        keyed = int.__new__(cls, index)
        keyed.stream, keyed._request = stream, request
        return keyed

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (int(self), self.stream, self._request)


def _unpickle(index: int, stream: int, request: _Request) -> KeyedIndex:
    if not request.done and get_worker_info():
        request.done = True
        generators.seed(stream_of(stream, index))
    return KeyedIndex(index, stream)
