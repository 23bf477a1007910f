"""Tables of which no less than a group of rows can be read: Parquet, and compressed Feather."""

import functools
import itertools
import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import MissingError, UnreadableError, blame
from ...kernels.parameters import Integers
from ...sampling.blocks import Blocks
from ...threads import in_threads
from ..stores.blobs import Blob
from .pairs import Alternating, serve_images, serve_masks
from .rows import Records, ShardedRecords, in_order
from .shards import Shard
from .tables import contents

LARGEST_GROUP, _MOST_ROWS = 2 << 30, 100_000_000
_HELD_BYTES = 256 << 20  # Of the groups that a process keeps.
MOST_LANES = 32  # Groups that the sampler draws from at a time.
_WASTE_TO_WARN, _GROUPS_TO_JUDGE = 20, 200


def check_groups(name: str, places: Integers, option: str) -> None:
    """Refuse groups too large to hold. ``option`` is the keyword by which the format's writer makes them smaller."""
    if sum(places[:, 0].tolist()) > _MOST_ROWS or (places[:, 1] > LARGEST_GROUP).any():
        problem = f"claims over {_MOST_ROWS:,} rows, or a row group of over {LARGEST_GROUP:,} bytes."
        raise UnreadableError.of(name, f"{problem} Write smaller files, with {option}.")


class _RecentGroups:
    """The groups that this process read last."""

    def __init__(self) -> None:
        self._groups, self._lock = OrderedDict[Any, Any](), threading.Lock()

    def get(self, key: Any) -> Any:
        with self._lock:
            if key in self._groups:
                self._groups.move_to_end(key)
            return self._groups.get(key)

    def put(self, key: Any, columns: list[Any]) -> None:
        with self._lock:
            self._groups[key] = columns
            total = sum(each.nbytes for group in self._groups.values() for each in group)
            while total > _HELD_BYTES and len(self._groups) > 1:
                total -= sum(each.nbytes for each in self._groups.popitem(last=False)[1])


@functools.cache
def _recent_groups(pid: int) -> _RecentGroups:
    return _RecentGroups()


class RowGroups(ShardedRecords):
    """``reader(blob, group's number, columns)`` gives a group's pictures, as an Arrow array for each column.

    A group's images and masks are read and held together. ``masks`` serves the latter.
    """

    is_grouped = True

    def __init__(
        self,
        blobs: list[Blob],
        shards: list[Shard],
        reader: Callable[[Blob, int, Sequence[str]], list[Any]],
        of_masks: bool = False,
    ) -> None:
        super().__init__(blobs, shards, of_masks)
        self._reader = reader
        self.masks = RowGroups(blobs, shards, reader, of_masks=True) if shards[0].masks and not of_masks else None
        counts, self._sizes = np.concatenate([shard.places for shard in shards], dtype=np.int64).T
        self._starts = np.concatenate([[0], counts]).cumsum()
        self._numbers = np.concatenate([np.arange(len(shard.places)) for shard in shards])  # Within its file.
        self._groups_read = self._rows_read = self._rows_asked = 0

    def blocks(self) -> Blocks | None:
        if self._sizes.sum() <= _HELD_BYTES:
            return None
        room = int(_HELD_BYTES / (1.25 * np.quantile(self._sizes, 0.9, method="higher") + 1))
        lanes = min(1 << max(room.bit_length() - 1, 0), MOST_LANES)
        return Blocks(np.arange(len(self._sizes)).repeat(np.diff(self._starts)), lanes, mixed=True)

    def _pictures(self, group: int) -> Any:
        """An array of the group's images, and then any of its masks."""
        ((blob, _),), count = self._locate(self._starts[group : group + 1]), np.diff(self._starts[group : group + 2])[0]
        key, held = (blob.identity, self._columns, int(self._numbers[group])), _recent_groups(os.getpid())
        if (columns := held.get(key)) is None:
            try:
                columns = list(map(contents, self._reader(blob, key[2], self._columns)))
                if any(len(pictures) != count for pictures in columns):
                    raise ValueError("it claims more or fewer rows than it has")
            except Exception as error:
                blob.check_unchanged()
                raise blame(blob.name, error) from error
            if not blob.checks_reads:
                blob.check_unchanged()
            held.put(key, columns)
            self._warn_of_waste(int(count))
        return columns

    def _warn_of_waste(self, rows: int) -> None:
        self._groups_read, self._rows_read = self._groups_read + 1, self._rows_read + rows
        if self._groups_read % _GROUPS_TO_JUDGE == 0 and self._rows_read > _WASTE_TO_WARN * self._rows_asked:
            warnings.warn(
                f"For each picture from {self.home}, a whole row group is being read. Pass cache=True with room for "
                "the files, or no cache and use make_loader, or load them with datasets.load_dataset and pass that.",
                stacklevel=1,
            )

    def read_with(self, indices: Integers) -> tuple[Records, Integers]:
        groups = np.unique(self._starts.searchsorted(indices, "right") - 1)
        rows = np.concatenate([indices[:0], *(np.arange(*self._starts[at : at + 2]) for at in groups)])
        return (self, rows) if self.masks is None else (Alternating(self, self.masks), Alternating.indices_of(rows))

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        if self.masks is not None:
            return serve_images(self.masks, indices, self._read([self, self.masks], indices, threads))
        read = functools.partial(self._read, [self], threads=threads)
        return serve_masks(self, indices, read) if self._of_masks else read(indices)

    def _read(self, sources: list["RowGroups"], indices: Integers, threads: int) -> Iterator[bytes | UnreadableError]:
        """For each row, its picture in each of ``sources``, which are columns of the same files."""
        groups = self._starts.searchsorted(indices, "right") - 1
        self._rows_asked += len(indices)
        problem = "holds no picture. Leave it out or, if it holds a path, pass a loaded datasets.Dataset."

        def read(group: int) -> dict[int, Sequence[bytes | UnreadableError]]:
            places = np.flatnonzero(groups == group)
            try:
                columns = self._pictures(group)
            except UnreadableError as error:
                return dict.fromkeys(places.tolist(), [error] * len(sources))
            rows = (indices[places] - self._starts[group]).tolist()
            cells = (
                [
                    columns[source._of_masks][row].as_py() or MissingError.of(name, problem)
                    for row, name in zip(rows, source.names(indices[places]))
                ]
                for source in sources
            )
            return dict(zip(places.tolist(), zip(*cells)))

        parts = in_threads(read, list(dict.fromkeys(groups.tolist())), max(threads, 8 * self.is_remote))
        return itertools.chain.from_iterable(in_order(parts, len(indices)))
