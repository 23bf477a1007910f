"""A shuffled order for samples that are cheap to read only along with their neighbours."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from torch.utils.data import ConcatDataset, Dataset, Subset

from ..kernels.parameters import Integers
from .draws import Keys, derive

_HALF = np.uint64(32)


@dataclass(frozen=True)
class Blocks:
    """Which samples of a data set lie together, as in a shard or a row group, and how to shuffle them."""

    ids: Integers  # The number of each sample's block.
    lanes: int  # How many blocks are served at a time. A power of two, as the number of ranks usually is.
    mixed: bool  # Whether the order within a block is free.

    @cached_property
    def digest(self) -> str:
        """Equal for blocks that give the same orders. A sampler's state stores it."""
        return xxhash.xxh3_64_hexdigest(self.ids.astype("<i8").data, 2 * self.lanes + self.mixed)

    def order(self, key: Keys) -> Integers:
        """Return the permutation of the samples that belongs to one key.

        The blocks are shuffled, and the resulting list is cut into lanes that take turns. Ranks take turns too, so
        each reads blocks of its own.
        """
        count, within = len(self.ids), np.arange(len(self.ids), dtype=np.uint64)
        if self.mixed:
            within = derive(derive(key, 1), within) >> _HALF
        keys = derive(key, self.ids.astype(np.uint64)) >> _HALF << _HALF | within
        lengths = (count - 1 - np.arange(self.lanes)) // self.lanes + 1
        turns = (np.arange(lengths[0])[:, None] + (lengths.cumsum() - lengths)).ravel()[:count]
        order: Integers = keys.argsort(kind="stable")[turns]
        return order


def blocks_of(dataset: Any) -> Blocks | None:
    """Return the blocks of a data set, or of those that it wraps. None if any order is as fast.

    A wrong guess about a wrapper costs no sample, since the order is still a permutation.
    """
    if isinstance(dataset, Subset):
        inner = blocks_of(dataset.dataset)
        found = inner and replace(inner, ids=inner.ids[np.asarray(dataset.indices, np.int64)])
    elif isinstance(dataset, ConcatDataset):
        found = _concatenated(dataset)
    elif hasattr(type(dataset), "_blocks_to_shuffle"):
        found = dataset._blocks_to_shuffle()
    else:
        parts = [part for part in _wrapped_by(dataset) if part is not dataset]
        found = blocks_of(parts[0]) if len(parts) == 1 else None
    return found if found and isinstance(dataset, Sized) and len(found.ids) == len(dataset) else None


def _wrapped_by(dataset: Any) -> Iterator[Any]:
    """Yield the data sets in a wrapper's attributes, and in those of its containers that begin with one."""
    for value in getattr(dataset, "__dict__", {}).values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        if _is_dataset(next(iter(items), None)):
            yield from filter(_is_dataset, items)


def _is_dataset(value: Any) -> bool:
    """Whether it derives from torch's ``Dataset``, or can be indexed and holds one, as a plain wrapper does."""
    held = getattr(value, "__dict__", {}).values() if hasattr(type(value), "__getitem__") else ()
    return any(isinstance(each, Dataset) for each in (value, *held))


def _concatenated(dataset: ConcatDataset[Any]) -> Blocks | None:
    members: list[Any] = dataset.datasets
    parts, ids, used = list(map(blocks_of, members)), [], 0
    if not (blocked := list(filter(None, parts))):
        return None
    for member, part in zip(members, parts):
        ids.append(used + (part.ids if part else np.arange(len(member))))
        used = ids[-1].max(initial=used) + 1
    return Blocks(np.concatenate(ids), min(part.lanes for part in blocked), any(part.mixed for part in blocked))
