"""Pictures that lie in the rows of shards, with their labels."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ...threads import in_threads
from ..paths import PackedPaths
from ..stores.blobs import Blob
from ..stores.indexes import Index
from ..stores.remote import concurrently
from ..stores.tars import Span
from ..table import state_to_pickle
from ..urls import shown, without_query
from .targets import Encoded


@dataclass
class Shard:
    """What a scan finds in one file. The meaning of ``places`` is its format's."""

    image: str
    label: list[str]
    classes: list[str] | None
    count: int
    places: Integers
    names: PackedPaths | None
    labels: list[Encoded]

    def to_index(self) -> Index:
        about = json.dumps([self.image, self.label, self.classes, self.count]).encode()
        names = self.names or PackedPaths([])
        columns = (array for column in self.labels for array in column)
        return [np.frombuffer(about, np.uint8), self.places, names.text, names.offsets, *columns]

    @classmethod
    def from_index(cls, index: Index) -> Self:
        about, places, text, offsets, *columns = index
        image, label, classes, count = json.loads(about.tobytes())
        names = PackedPaths.from_arrays(text, offsets) or None
        return cls(image, label, classes, count, places, names, list(map(Encoded, columns[::2], columns[1::2])))


class Records(ABC):
    """A `Source` whose samples have no paths of their own."""

    __getstate__ = state_to_pickle
    home: str
    is_remote = is_grouped = False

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


class Sharded(Records):
    def __init__(self, blobs: list[Blob], shards: list[Shard]) -> None:
        self._blobs, self._firsts = blobs, np.cumsum([0, *(shard.count for shard in shards)])
        places = [shown(without_query(blob.location)) for blob in blobs]
        self.home = os.path.dirname(os.path.commonprefix(places))  # noqa: RUF071 (commonpath would mangle URLs.)
        self.is_remote, self._column = any(blob.remote for blob in blobs), shards[0].image

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _locate(self, indices: Integers) -> list[tuple[Blob, int]]:
        shards = self._firsts.searchsorted(indices, "right") - 1
        return [(self._blobs[at], row) for at, row in zip(shards.tolist(), (indices - self._firsts[shards]).tolist())]

    def names(self, indices: Integers) -> list[str]:
        return [f"{blob.name}[{row}].{self._column}" for blob, row in self._locate(indices)]

    def identities(self, indices: Integers) -> list[bytes]:
        return [blob.identity + row.to_bytes(8) + self._column.encode() for blob, row in self._locate(indices)]


class Spans(Sharded):
    """Each picture is one range of a file, which ``reader`` fetches and checks."""

    def __init__(self, blobs: list[Blob], shards: list[Shard], reader: Callable[[Blob, str, Span], bytes]) -> None:
        super().__init__(blobs, shards)
        self._spans: NDArray[np.int64] = np.concatenate([shard.places for shard in shards])
        self._names = PackedPaths.joining([shard.names for shard in shards if shard.names])
        self._reader = reader

    def names(self, indices: Integers) -> list[str]:
        if not self._names:
            return super().names(indices)
        return [f"{blob.name}/{name}" for (blob, _), name in zip(self._locate(indices), self._names.names(indices))]

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        def read(task: tuple[tuple[Blob, int], str, list[int]]) -> bytes | UnreadableError:
            (blob, _), name, span = task
            try:
                return self._reader(blob, name, Span(*span))
            except UnreadableError as error:
                return error

        tasks = list(zip(self._locate(indices), self.names(indices), self._spans[indices].tolist()))
        return concurrently(read, tasks) if self.is_remote else in_threads(read, tasks, threads)
