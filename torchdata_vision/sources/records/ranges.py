"""Records whose pictures can each be read alone: those of tars, and of uncompressed Arrow files."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ...sampling.blocks import Blocks
from ...threads import in_threads
from ..paths import PackedPaths
from ..stores.blobs import Blob
from ..stores.members import Span
from ..stores.remote import concurrently
from .rows import ShardedRecords, in_order
from .shards import Shard

_GAP, _LONGEST_RANGE = 32 << 10, 8 << 20  # Bytes between neighbours that one request fetches, and in all.
_RUN, _LANES = 16, 16  # Rows of remote shards that the sampler keeps together, and such runs at a time.


class ByteRanges(ShardedRecords):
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
