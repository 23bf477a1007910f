"""A chunk's pictures after the fixed steps: from the cache, or decoded and put there."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..cache import entry as entries
from ..cache.folder import CacheFolder
from ..decoding.images import PictureFile
from ..decoding.windows import Failures
from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from ..planning.canvas import Canvas
from ..planning.plan import Segment
from .layers import DecodedColumn, FileLayer
from .passes import Passes


class Wanted(NamedTuple):
    """A sample's entry or, where there is none, its file."""

    row: int
    key: tuple[str, int, Any]
    size: tuple[int, int]
    data: bytes
    entry: entries.Entry | None
    file: PictureFile | None


@dataclass(frozen=True)
class Prefix:
    """How files become entries: decoding, then the leading fixed actions of a segment."""

    decoded: DecodedColumn
    segment: Segment
    of_masks: bool

    def plan(self, files: Sequence[PictureFile]) -> tuple[FileLayer, Passes]:
        layer = self.decoded.layer(files)
        canvas = self.segment.record(layer.canvas(self.of_masks), None, end=len(self.segment.keys))
        return layer, Passes(canvas.masks[0] if self.of_masks else canvas.image)


@dataclass(frozen=True)
class CachedColumn:
    prefix: Prefix
    folder: CacheFolder

    def open(self, indices: Integers, threads: int) -> Iterator[Wanted | UnreadableError]:
        source, found = self.prefix.decoded.source, list[Any]()
        # Identified before they are read: a file that changes in between is then found stale, not served.
        for row, name, identity in zip(indices.tolist(), source.names(indices), source.identities(indices)):
            if isinstance(identity, bytes):
                key = *self.folder.locate(name, self.prefix.of_masks), struct.unpack_from("<qqq", identity)
                entry = entries.read_header(*key)
                found.append(Wanted(row, key, entry[5:] if entry else (0, 0), b"", entry, None))
            else:
                found.append(identity)
        missing = [isinstance(each, Wanted) and not each.entry for each in found]
        files = self.prefix.decoded.open(indices[missing], threads)
        for wanted, missed in zip(found, missing):
            if missed and isinstance(file := next(files), PictureFile):
                yield wanted._replace(size=file.size, data=file.data, file=file)
            else:
                yield file if missed else wanted

    def layer(self, opened: Sequence[Wanted]) -> "CachedLayer":
        return CachedLayer(opened, self.prefix, self.folder)


class CachedLayer:
    budget: int | None = 1 << 20  # What is read is then still in the core's own cache when the kernel runs.

    def __init__(self, wanted: Sequence[Wanted], prefix: Prefix, folder: CacheFolder) -> None:
        self._wanted, self._prefix, self._folder = wanted, prefix, folder
        self.sizes: Integers = np.array([each.entry[2:4] if each.entry else (0, 0) for each in wanted], np.int64)
        if files := {sample: each.file for sample, each in enumerate(wanted) if each.file}:
            self.sizes[list(files)] = prefix.plan(list(files.values()))[1].sizes

    def canvas(self, masked: bool) -> Canvas:
        return Canvas(self.sizes, masked)

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        wanted = self._wanted[samples]
        channels = np.array([each.file.depth if each.file else each.entry and each.entry.channels for each in wanted])
        frames, nbytes = arena.lay_out(arena.whole(self.sizes[samples]), channels)
        held, failures = Arena(arena.scratch("cached", nbytes), frames), Failures()
        for place, (each, (top, _, height, _)) in enumerate(zip(wanted, windows.tolist())):
            if not (
                each.entry and entries.read_rows(each.entry, top, top + height, held.pixels[frames[place, 0] :].data)
            ):
                try:
                    picture = self._make(each, frames[place, arena.SIZE].tolist())
                    frames[place, arena.CHANNELS] = picture.shape[2]
                    held.picture(place)[...] = picture
                except UnreadableError as error:
                    failures[place] = error
        return held, failures

    def _file(self, wanted: Wanted) -> PictureFile:
        file = wanted.file or next(self._prefix.decoded.open(np.array([wanted.row])))
        if isinstance(file, UnreadableError):
            raise file
        return file

    def _make(self, wanted: Wanted, size: list[int]) -> Bytes:
        layer, passes = self._prefix.plan([file := self._file(wanted)])
        if passes.sizes.tolist() != [size]:
            raise UnreadableError.of(file.path, "changed while it was being read. Try again.")
        decoded, failures = layer.read(slice(0, 1), passes.windows())
        if failures:
            raise failures[0]
        picture = passes.interleaved(decoded, 0).picture(0)
        name, salt, identity = wanted.key
        if self._folder.may_hold(name, picture.nbytes):
            self._folder.store(name, *entries.encode(salt, identity, list(file.size), picture))
        return picture

    def info(self, sample: int) -> dict[Any, Any]:
        return self._file(self._wanted[sample]).info()
