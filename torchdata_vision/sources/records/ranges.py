"""Records whose pictures can each be read alone: those of tars, and of uncompressed Arrow files."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ...sampling.blocks import Blocks
from ...threads import in_threads
from ..paths import PackedPaths
from ..stores.blobs import Blob
from ..stores.members import Span
from ..stores.remote import concurrently
from .pairs import serve_images, serve_masks
from .rows import ShardedRecords, in_order
from .shards import Shard

_GAP, _LONGEST_RANGE = 32 << 10, 8 << 20  # Bytes between neighbours that one request fetches, and in all.
_GAP_IN_RECORD = 1 << 20  # The same between a record's image and its mask.
_RUN, _LANES = 16, 16  # Rows of remote shards that the sampler keeps together, and such runs at a time.

Reader = Callable[[Blob, str, Span], bytes]


class _Picture(NamedTuple):
    record: int
    blob: Blob
    name: str
    span: Span


class ByteRanges(ShardedRecords):
    """Each picture is one range of a file, which ``reader`` fetches and checks.

    The request for a remote image fetches its mask too, which ``masks`` then serves.
    """

    def __init__(self, blobs: list[Blob], shards: list[Shard], reader: Reader, of_masks: bool = False) -> None:
        super().__init__(blobs, shards, of_masks)
        own = [shard.masks if of_masks and shard.masks else shard for shard in shards]
        self._spans = np.concatenate([shard.places for shard in own])
        self._names = PackedPaths.joining([shard.names for shard in own if shard.names])
        self._reader = reader
        self.masks = ByteRanges(blobs, shards, reader, of_masks=True) if shards[0].masks and not of_masks else None

    def names(self, indices: Integers) -> list[str]:
        if not self._names:
            return super().names(indices)
        return [f"{blob.name}/{name}" for (blob, _), name in zip(self._locate(indices), self._names.names(indices))]

    def blocks(self) -> Blocks | None:
        """A request costs more than decoding a picture. Short runs spare most of them, and waste no byte."""
        worthwhile = self.is_remote and len(self) >= 4 * _RUN * _LANES
        return Blocks(np.arange(len(self)) // _RUN, _LANES, mixed=False) if worthwhile else None

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        if not self.is_remote:
            return in_threads(self._read, self._pictures(indices), threads)
        if self.masks is not None:
            pairs = zip(self._pictures(indices), self.masks._pictures(indices))
            return serve_images(self.masks, indices, self._fetch([each for pair in pairs for each in pair]))
        if self._of_masks:
            return serve_masks(self, indices, lambda rest: self._fetch(self._pictures(rest)))
        return self._fetch(self._pictures(indices))

    def _pictures(self, indices: Integers) -> list[_Picture]:
        blobs, spans = (blob for blob, _ in self._locate(indices)), map(Span._make, self._spans[indices].tolist())
        return list(map(_Picture, indices.tolist(), blobs, self.names(indices), spans))

    def _read(self, picture: _Picture, blob: Blob | None = None) -> bytes | UnreadableError:
        try:
            return self._reader(blob or picture.blob, picture.name, picture.span)
        except UnreadableError as error:
            return error

    def _fetch(self, pictures: list[_Picture]) -> Iterator[bytes | UnreadableError]:
        """Yield each picture's bytes, with one request for each run of neighbours."""

        def read_run(run: list[int]) -> dict[int, bytes | UnreadableError]:
            first, last = pictures[run[0]], pictures[run[-1]]
            blob = first.blob
            with contextlib.suppress(UnreadableError):  # Each of them then meets it again.
                blob = blob.holding(first.span.start, last.span.end) if len(run) > 1 else blob
            return {place: self._read(pictures[place], blob) for place in run}

        runs: list[list[int]] = []
        for place in sorted(range(len(pictures)), key=lambda at: (id(pictures[at].blob), pictures[at].span.start)):
            if runs and _joins(pictures[runs[-1][0]], pictures[runs[-1][-1]], pictures[place]):
                runs[-1].append(place)
            else:
                runs.append([place])
        return in_order(concurrently(read_run, sorted(runs, key=min)), len(pictures))


def _joins(first: _Picture, last: _Picture, picture: _Picture) -> bool:
    """Whether the request for the pictures from ``first`` to ``last`` should go on to this one."""
    gap = _GAP_IN_RECORD if picture.record == last.record else _GAP
    return (
        picture.blob is last.blob
        and last.span.size >= 0
        and 0 <= picture.span.start - last.span.end <= gap
        and picture.span.end - first.span.start <= _LONGEST_RANGE
    )
