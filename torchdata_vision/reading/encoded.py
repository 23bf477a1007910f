"""A source whose bytes the cache keeps as they are: they are dear to fetch, and far smaller than their pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..cache.records import Record, Sighting
from ..cache.store import Cache
from ..decoding.images import open_bytes
from ..errors import UnreadableError
from ..kernels.parameters import Integers
from ..sources.records.rows import Records
from ..sources.source import Source
from . import surveys


def _decodes(data: bytes) -> bool:
    """Whether the bytes are a whole picture, and not an error page or a download that was cut."""
    try:
        with open_bytes(data) as image:
            image.draft("L", (1, 1))  # A JPEG is then read to its end at a fraction of the cost.
            image.load()
    except Exception:  # Pillow's plugins answer damaged data with errors of many types.
        return False
    return True


@dataclass(frozen=True)
class KeptEncoded:
    """A `Source` that serves the bytes of ``source`` from ``cache``, and adds those that it lacks."""

    source: Source
    cache: Cache

    @property
    def home(self) -> str:
        return self.source.home

    def __len__(self) -> int:
        return len(self.source)

    def names(self, indices: Integers) -> list[str]:
        return self.source.names(indices)

    def identities(self, indices: Integers) -> Sequence[bytes | UnreadableError]:
        return self.source.identities(indices)

    def take(self, indices: Integers) -> "KeptEncoded":
        return KeptEncoded(self.source.take(indices), self.cache)

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        seen, records = self._find(indices)
        if isinstance(self.source, Records) and not (all(records) or self.cache.full):
            whole, rows = self.source.read_with(indices[[not record for record in records]])
            if len(rows):
                KeptEncoded(whole, self.cache)._fill(rows, threads)
                seen, records = self._find(indices)
        fetched = self.source.read_many(indices[[not record for record in records]], threads)
        for place, (each, record) in enumerate(zip(seen, records)):
            row = indices[place : place + 1]
            if not record:
                data = self._keep(row, each, next(fetched))
            elif (held := self.cache.packs.read_whole(record)) is not None:
                data = held.tobytes()
            else:
                data = self._keep(row, each, next(self.source.read_many(row)), damaged=record)
            if place == len(indices) - 1 and not all(records):  # Nobody asks a generator for more than it has.
                self.cache.publish()
            yield data

    def offer(self, row: Integers, identity: bytes, data: bytes) -> None:
        """Keep one file that was read straight from the source, where it had this identity."""
        (seen,), (record,) = self._find(row)
        if not record:
            self._keep(row, seen._replace(identity=identity), data)
            self.cache.publish()

    def _find(self, indices: Integers) -> tuple[list[Sighting], list[Record | None]]:
        names = self.source.names(indices)
        identities = [each if isinstance(each, bytes) else b"" for each in self.source.identities(indices)]
        seen = [Sighting(name, identity, 0) for name, identity in zip(names, identities)]
        return seen, self.cache.find(names, identities, [0] * len(names))

    def _fill(self, indices: Integers, threads: int) -> None:
        seen, records = self._find(indices)
        missed = [place for place, record in enumerate(records) if not record]
        for place, data in zip(missed, self.source.read_many(indices[missed], threads)):
            self._keep(indices[place : place + 1], seen[place], data)
            if self.cache.full:
                break
        self.cache.publish()

    def _keep(
        self, row: Integers, seen: Sighting, data: bytes | UnreadableError, damaged: Record | None = None
    ) -> bytes | UnreadableError:
        if isinstance(data, bytes) and data and self.source.identities(row)[0] == seen.identity:
            if damaged:
                self.cache.discard(seen, data, damaged)
            # A record's bytes are checked against its file as they are read, so reading again would give the same.
            content = self.cache.recognise(seen, data)
            if not content.pack and (isinstance(self.source, Records) or (not self.cache.full and _decodes(data))):
                self.cache.keep(seen, content, np.frombuffer(data, np.uint8)[None, :, None], (1, 1), self._examples)
            if damaged:
                self.cache.publish()
        return data

    def _examples(self) -> Iterator[tuple[bytes, int]]:
        return ((data, 0) for data in self.source.read_many(surveys.spread(len(self))) if isinstance(data, bytes))
