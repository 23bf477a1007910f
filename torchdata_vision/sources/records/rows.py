"""The sources whose pictures lie in the rows of shards and tables."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ...sampling.blocks import Blocks
from ...threads import Item
from ..stores.blobs import Blob
from ..table import state_to_pickle
from .shards import Shard


class Records(ABC):
    """A `Source` whose samples have no paths of their own."""

    __getstate__ = state_to_pickle
    home: str
    is_remote = False
    is_grouped = False  # Whether reading one row reads its neighbours too.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def names(self, indices: Integers) -> list[str]: ...

    @abstractmethod
    def identities(self, indices: Integers) -> Sequence[bytes | UnreadableError]: ...

    @abstractmethod
    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]: ...

    def read_with(self, indices: Integers) -> tuple["Records", Integers]:
        """If it ``is_grouped``, all the rows that are read along with these, as indices of the source returned."""
        return self, indices[:0]

    def blocks(self) -> Blocks | None:
        """Which rows are cheaper to read together."""
        return None

    def take(self, indices: Integers) -> Any:
        return _Taken(self, indices.copy())


class _Taken(Records):
    def __init__(self, whole: Records, rows: Integers) -> None:
        self._whole, self._rows, self.home = whole, rows, whole.home
        self.is_remote, self.is_grouped = whole.is_remote, whole.is_grouped

    def __len__(self) -> int:
        return len(self._rows)

    def names(self, indices: Integers) -> list[str]:
        return self._whole.names(self._rows[indices])

    def identities(self, indices: Integers) -> Sequence[bytes | UnreadableError]:
        return self._whole.identities(self._rows[indices])

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        return self._whole.read_many(self._rows[indices], threads)

    def read_with(self, indices: Integers) -> tuple[Records, Integers]:
        return self._whole.read_with(self._rows[indices])

    def blocks(self) -> Blocks | None:
        blocks = self._whole.blocks()
        return blocks and replace(blocks, ids=blocks.ids[self._rows])


class PartlyLabelled(Records):
    """``whole``, in which each of the ``unlabelled`` rows is a bad sample, however sound its picture is."""

    def __init__(self, whole: Records, unlabelled: Integers, labels: Sequence[str]) -> None:
        self._whole, self.home, self._labels = whole, whole.home, " or ".join(map(repr, labels))
        self.is_remote, self.is_grouped = whole.is_remote, whole.is_grouped
        self._labelled = np.ones(len(whole), bool)
        self._labelled[unlabelled] = False

    def __len__(self) -> int:
        return len(self._whole)

    def names(self, indices: Integers) -> list[str]:
        return self._whole.names(indices)

    def _with_errors(
        self, indices: Integers, found: Iterator[bytes | UnreadableError]
    ) -> Iterator[bytes | UnreadableError]:
        problem = f"has a missing or damaged {self._labels}. Mend it, leave the sample out, or pass another label=."
        for place, labelled in enumerate(self._labelled[indices].tolist()):
            yield next(found) if labelled else UnreadableError.of(self.names(indices[[place]])[0], problem)

    def identities(self, indices: Integers) -> Sequence[bytes | UnreadableError]:
        return list(self._with_errors(indices, iter(self._whole.identities(indices[self._labelled[indices]]))))

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        return self._with_errors(indices, self._whole.read_many(indices[self._labelled[indices]], threads))

    def read_with(self, indices: Integers) -> tuple[Records, Integers]:
        return self._whole.read_with(indices[self._labelled[indices]])

    def blocks(self) -> Blocks | None:
        return self._whole.blocks()


def in_order(parts: Iterator[dict[int, Item]], count: int) -> Iterator[Item]:
    """Yield the values at the keys 0 to ``count`` - 1, taking each of the ``parts`` only when it is needed."""
    found: dict[int, Item] = {}
    for place in range(count):
        while place not in found:
            found |= next(parts)
        yield found.pop(place)


class ShardedRecords(Records):
    """The rows of several files, one after another. Its pictures are their images or, if ``of_masks``, their masks."""

    def __init__(self, blobs: list[Blob], shards: list[Shard], of_masks: bool) -> None:
        self._blobs, self._firsts = blobs, np.cumsum([0, *(shard.count for shard in shards)])
        self.home = os.path.dirname(os.path.commonprefix([blob.name for blob in blobs]))  # noqa: RUF071 (For URLs.)
        self.is_remote = any(blob.remote for blob in blobs)
        self._columns = tuple(each.image for each in (shards[0], shards[0].masks) if each)
        self._of_masks, self._column = of_masks, self._columns[of_masks]
        # In a tar, each of the two choices bears on which member the other is.
        self._tag = "\0".join([self._column, *self._columns] if shards[0].masks else self._columns).encode()

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _locate(self, indices: Integers) -> list[tuple[Blob, int]]:
        """Each record's file, and its row there."""
        shards = self._firsts.searchsorted(indices, "right") - 1
        return [(self._blobs[at], row) for at, row in zip(shards.tolist(), (indices - self._firsts[shards]).tolist())]

    def names(self, indices: Integers) -> list[str]:
        return [f"{blob.name}[{row}].{self._column}" for blob, row in self._locate(indices)]

    def identities(self, indices: Integers) -> list[bytes]:
        return [blob.identity + row.to_bytes(8) + self._tag for blob, row in self._locate(indices)]
