"""One read gives a record's image and its mask, though they are asked for as two sources, in turn."""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ...threads import Item
from .rows import Records, ShardedRecords

Content = bytes | UnreadableError


class _LastMask(threading.local):
    """The mask that came with the image which this thread was given last."""

    identity = b""
    content: Content = b""


_last = _LastMask()


def serve_images(masks: ShardedRecords, indices: Integers, found: Iterator[Content]) -> Iterator[Content]:
    """Yield the images of ``found``, in which each is followed by its mask. That waits for `serve_masks`."""
    for identity, image, mask in zip(masks.identities(indices), found, found):
        _last.identity, _last.content = identity, mask
        yield image


def serve_masks(
    masks: ShardedRecords, indices: Integers, read: Callable[[Integers], Iterator[Content]]
) -> Iterator[Content]:
    """Yield each mask. From the first that didn't come with its image, all are ``read``, so that requests overlap."""
    for place, identity in enumerate(masks.identities(indices)):
        if identity != _last.identity:
            yield from read(indices[place:])
            return
        yield _last.content


class Alternating(Records):
    """Picture ``2 * i`` is image ``i``, and the next is its mask. So a cache can be filled with both in one pass."""

    def __init__(self, images: Records, masks: Records) -> None:
        self._sources, self.home = (images, masks), images.home

    def __len__(self) -> int:
        return 2 * len(self._sources[0])

    def _parts(self, indices: Integers) -> list[tuple[Records, Integers]]:
        return [(source, indices[indices % 2 == side] // 2) for side, source in enumerate(self._sources)]

    def names(self, indices: Integers) -> list[str]:
        return list(_merged(indices, [iter(source.names(rows)) for source, rows in self._parts(indices)]))

    def identities(self, indices: Integers) -> list[Content]:
        return list(_merged(indices, [iter(source.identities(rows)) for source, rows in self._parts(indices)]))

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[Content]:
        return _merged(indices, [source.read_many(rows, threads) for source, rows in self._parts(indices)])

    @staticmethod
    def indices_of(rows: Integers) -> Integers:
        return np.stack([2 * rows, 2 * rows + 1], axis=1).ravel()


def _merged(indices: Integers, sides: Sequence[Iterator[Item]]) -> Iterator[Item]:
    return (next(sides[index % 2]) for index in indices.tolist())
