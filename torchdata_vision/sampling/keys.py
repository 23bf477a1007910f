"""Where each sample's random key comes from."""

import threading
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
import torch

from . import generators
from .draws import Keys, derive
from .ranks import current_rank, launcher_number


class KeyedIndex(int):
    """An index that carries its (seed, epoch) to the dataset: workers hear of nothing else."""

    stream: int

    def __new__(cls, index: SupportsIndex, stream: int = 0) -> Self:
        keyed = super().__new__(cls, index)
        keyed.stream = stream
        return keyed

    @property
    def outermost(self) -> "KeyedIndex":
        """The index that the sampler gave, which decides the draws."""
        return self

    def next_stream(self) -> int:
        """Return the stream and advance it: a wrapper that reads a sample twice wants two views of it."""
        self.stream += 1
        return (self.stream - 1) % 2**64

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (int(self), self.stream)


class InnerIndex(KeyedIndex):
    """An index into a part of a data set, with the draws of the index that the whole was asked for."""

    _outer: KeyedIndex

    def __new__(cls, index: SupportsIndex, outer: KeyedIndex) -> Self:
        inner = int.__new__(cls, index)
        inner._outer = outer.outermost
        return inner

    @property
    def outermost(self) -> KeyedIndex:
        return self._outer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (int(self), self._outer)


class _OneDraw(threading.local):
    """Making a tensor and its NumPy view costs more than drawing into it."""

    def __init__(self) -> None:
        self.bits = np.empty(1, np.uint64)
        with torch.inference_mode(False):
            self.tensor = torch.from_numpy(self.bits.view(np.int64))


_one = _OneDraw()


def stream_of(seed: int, epoch: int) -> int:
    """The number that stands for (seed, epoch) in a `KeyedIndex`."""
    return int(derive(derive(np.array([seed % 2**64], np.uint64), 1), epoch % 2**64)[0])


def own_rank(parent_rank: int | None = None) -> int:
    return current_rank() or parent_rank or launcher_number("RANK")


def draw_keys(indices: Sequence[Any], rank: int | None = None) -> tuple[Keys, bool]:
    """A key for each sample, and whether steps that run as written must be seeded from it.

    They must where the sampler fixes the key, and on ranks whose generators may be copies of rank 0's. Otherwise each
    key takes one draw from torch's global generator.
    """
    keyed = [index.outermost for index in indices if isinstance(index, KeyedIndex)]
    if len(keyed) == len(indices):
        streams = np.array([index.next_stream() for index in keyed], np.uint64)
        return derive(streams, np.array(keyed, np.uint64)), True
    counter = _rank_counter(rank)
    return derive(_random_bits(len(indices), None), counter), counter != 0


def _random_bits(count: int, generator: torch.Generator | None) -> Keys:
    if count == 1:
        bits, tensor = _one.bits, _one.tensor
    else:
        bits = np.empty(count, np.uint64)
        tensor = torch.from_numpy(bits.view(np.int64))
    tensor.random_(-(2**63), None, generator=generator)
    return bits


def _rank_counter(rank: int | None) -> int:
    """A generator that was seeded from a sample's key already differs between ranks exactly where it should."""
    return (0 if generators.are_borrowed() else own_rank() if rank is None else rank) << 48


# The two numbers that `derive` mixes into a sample's key. Comparing them is cheaper than mixing them.
KeyParts = tuple[int, int]


def draw_key_parts(index: Any, rank: int) -> tuple[KeyParts, bool]:
    """`draw_keys` for one index, before the mixing."""
    if isinstance(index, KeyedIndex):
        return (index.outermost.next_stream(), int(index.outermost)), True
    counter = _rank_counter(rank)
    return (_random_bits(1, None).item(), counter), counter != 0


def peek_key_parts(indices: Sequence[Any], rank: int) -> list[KeyParts]:
    """What `draw_key_parts` would give for these indices, one after the other. Nothing is consumed."""
    keyed = [index.outermost for index in indices if isinstance(index, KeyedIndex)]
    bits = iter(_random_bits(len(indices) - len(keyed), torch.default_generator.clone_state()).tolist())
    streams, counter = [index.stream for index in keyed], _rank_counter(rank)
    parts = [
        draw_key_parts(each, rank)[0] if isinstance(each, KeyedIndex) else (next(bits), counter) for each in indices
    ]
    for index, stream in zip(keyed, streams):
        index.stream = stream
    return parts


def keys_of(parts: Sequence[KeyParts]) -> Keys:
    numbers, counters = np.array(parts, np.uint64).T
    return derive(numbers, counters.copy())
