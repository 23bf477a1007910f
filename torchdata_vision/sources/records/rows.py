"""Pictures that lie in the rows of shards, with their labels."""

import contextlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ...sampling.blocks import Blocks
from ...threads import Item, in_threads
from ..paths import PackedPaths
from ..stores.blobs import Blob
from ..stores.indexes import Index
from ..stores.remote import concurrently
from ..stores.tars import Span
from ..table import state_to_pickle
from .targets import Encoded

_GAP, _LONGEST_RANGE = 32 << 10, 8 << 20  # Bytes between neighbours that one request fetches, and in all.
_RUN, _LANES = 16, 16  # Rows of remote shards that the sampler keeps together, and such runs at a time.


def _narrowed(numbers: Integers) -> NDArray[Any]:
    """Opening many shards costs what their indexes' memory costs."""
    return numbers.astype(np.int32) if numbers.max(initial=0) < 1 << 31 else numbers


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
        return [np.frombuffer(about, np.uint8), _narrowed(self.places), names.text, _narrowed(names.offsets), *columns]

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


def in_order(parts: Iterator[dict[int, Item]], count: int) -> Iterator[Item]:
    """The values for 0, 1, 2 and so on. A part is taken only when it is needed."""
    found: dict[int, Item] = {}
    for place in range(count):
        while place not in found:
            found |= next(parts)
        yield found.pop(place)


class Sharded(Records):
    def __init__(self, blobs: list[Blob], shards: list[Shard]) -> None:
        self._blobs, self._firsts = blobs, np.cumsum([0, *(shard.count for shard in shards)])
        self.home = os.path.dirname(os.path.commonprefix([blob.name for blob in blobs]))  # noqa: RUF071 (For URLs.)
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
        self._spans = np.concatenate([shard.places for shard in shards])
        self._names = PackedPaths.joining([shard.names for shard in shards if shard.names])
        self._reader = reader

    def names(self, indices: Integers) -> list[str]:
        if not self._names:
            return super().names(indices)
        return [f"{blob.name}/{name}" for (blob, _), name in zip(self._locate(indices), self._names.names(indices))]

    def blocks(self) -> Blocks | None:
        """A request costs more than decoding a picture. Short runs spare most of them, and waste no byte."""
        worthwhile = self.is_remote and len(self) >= 4 * _RUN * _LANES
        return Blocks(np.arange(len(self)) // _RUN, _LANES, mixed=False) if worthwhile else None

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        blobs, names = [blob for blob, _ in self._locate(indices)], self.names(indices)
        spans = list(map(Span._make, self._spans[indices].tolist()))

        def read(place: int, blob: Blob | None = None) -> bytes | UnreadableError:
            try:
                return self._reader(blob or blobs[place], names[place], spans[place])
            except UnreadableError as error:
                return error

        def read_run(run: list[int]) -> dict[int, bytes | UnreadableError]:
            blob = blobs[run[0]]
            with contextlib.suppress(UnreadableError):  # Each of them then meets it again.
                blob = blob.holding(spans[run[0]].start, spans[run[-1]].end) if len(run) > 1 else blob
            return {place: read(place, blob) for place in run}

        if not self.is_remote:
            return in_threads(read, range(len(indices)), threads)
        runs: list[list[int]] = []
        for place in indices.argsort().tolist():
            if (
                runs
                and blobs[place] is blobs[runs[-1][0]]
                and _joins(spans[runs[-1][0]], spans[runs[-1][-1]], spans[place])
            ):
                runs[-1].append(place)
            else:
                runs.append([place])
        return in_order(concurrently(read_run, sorted(runs, key=min)), len(indices))


def _joins(first: Span, last: Span, span: Span) -> bool:
    return 0 <= span.start - last.end <= _GAP and span.end - first.start <= _LONGEST_RANGE
