"""A chunk's pictures after the fixed steps: from the cache, or decoded and put there."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..cache.bands import stored_size
from ..cache.records import HEIGHT, WIDTH, Record, Sighting, as_rows, orientation_in
from ..cache.store import Cache
from ..cache.writer import RECORD_CHARGE
from ..decoding.images import PictureFile
from ..decoding.masks import MaskFile
from ..decoding.windows import Failures
from ..engine.outputs import Levels
from ..engine.realize import realize
from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from ..ops.geometry import Crop
from ..ops.op import OpList, UnfitError
from ..planning.plan import Segment
from . import surveys
from .encoded import KeptEncoded
from .files import DecodedColumn, FilePixels, OpenHeader
from .fixed import after_opening


class Lookup(NamedTuple):
    """A sample's entry or, where there is none, its file. So ``file`` is None on a hit."""

    row: int
    record: Record
    size: tuple[int, int]  # The height and width of the file, upright.
    total_orientation: int
    followed: int = 0  # For a mask that is turned with its image, that image's orientation.
    data: bytes = b""
    file: PictureFile | None = None
    seen: Sighting | None = None


@dataclass(frozen=True)
class EntryRecipe:
    """How files become entries: decoding, then the leading fixed actions of a segment."""

    decoded: DecodedColumn
    open_header: OpenHeader  # Unlike ``decoded.opener``, it runs none of the user's fixed steps.
    segment: Segment
    # For masks, given a file's name: a number for the way it is read. The same bytes have an entry for each way.
    mask_variant: Callable[[str], int] | None = None

    @property
    def of_masks(self) -> bool:
        return self.mask_variant is not None

    @property
    def only_decodes(self) -> bool:
        return not self.segment.cache_keys and not self.decoded.headroom

    def variants(self, names: Sequence[str], followed: int = 0) -> list[int]:
        return [self.mask_variant(name) + 4 * followed for name in names] if self.mask_variant else [0] * len(names)

    def ops(self, files: FilePixels) -> OpList:
        """The ops that make entries of these files."""
        self.segment.add_ops(ops := files.new_ops(), None, end=len(self.segment.cache_keys))
        return ops.for_masks() if self.of_masks else ops

    def entry_bytes(self, file: PictureFile) -> tuple[int, int]:
        """What a cache needs for it: decoded, and encoded."""
        channels = 1 if self.of_masks else self.segment.form.image.channels
        decoded = int(self.ops(self.decoded.pixels([file])).sizes.prod()) * channels
        return stored_size(decoded) + 2 * RECORD_CHARGE, stored_size(len(file.data)) + 2 * RECORD_CHARGE

    def needs(self, examples: Integers) -> tuple[float, float]:
        """An estimate of the same for the whole source."""
        sizes = []
        for file in self.decoded.open(examples):
            with contextlib.suppress(UnfitError):
                sizes += [self.entry_bytes(file)] if isinstance(file, PictureFile) else []
        decoded, encoded = np.mean(sizes or [(0, 0)], axis=0) * len(self.decoded.source)
        return decoded, encoded

    def examples(self) -> Iterator[tuple[bytes, int]]:
        source = self.decoded.source
        indices = surveys.spread(len(source))
        found = zip(source.read_many(indices), self.variants(source.names(indices)))
        return ((data, variant) for data, variant in found if isinstance(data, bytes))


@dataclass(frozen=True)
class CachedColumn:
    """A `Column` that looks samples up in the cache, and opens the files of those that it lacks."""

    recipe: EntryRecipe
    cache: Cache
    for_info: Cache | None = None  # Keeps the files whose `info` is asked for, where they are slow to read again.

    def open(self, indices: Integers, threads: int, followed: int = 0) -> Iterator[Lookup | UnreadableError]:
        source = self.recipe.decoded.source
        names, identities = source.names(indices), source.identities(indices)
        variants, rows = self.recipe.variants(names, followed), indices.tolist()
        known = [each if isinstance(each, bytes) else b"" for each in identities]
        records = self.cache.find(names, known, variants)
        hits = list(map(self._hit, records, rows, names, known, itertools.repeat(followed)))
        if all(hits):
            yield from filter(None, hits)
            return
        missed = [not hit and isinstance(identity, bytes) for hit, identity in zip(hits, identities)]
        files = source.read_many(indices[missed], threads)
        for row, hit, name, identity, variant in zip(rows, hits, names, identities, variants):
            if hit:
                yield hit
            elif isinstance(identity, bytes):
                yield self._recognise(row, Sighting(name, identity, variant), next(files), followed)
            else:
                yield identity
        self.cache.publish()

    def _hit(self, record: Record | None, row: int, name: str, identity: bytes, followed: int) -> Lookup | None:
        """None if there is no record, or if it was made without the file's header and that may matter."""
        if record is None:
            return None
        orientation = orientation_in(record, identity)
        # A pair needs its orientations, and any file but a JPEG may have a revision.
        if orientation or (name.lower().endswith((".jpg", ".jpeg")) and not self.recipe.segment.form.mask):
            return Lookup(row, record, record.source_size, orientation, followed)
        return None

    def _recognise(
        self, row: int, seen: Sighting, data: bytes | UnreadableError, followed: int, damaged: Record | None = None
    ) -> Lookup | UnreadableError:
        """Look up a file's bytes, after forgetting its ``damaged`` entry."""
        if not isinstance(data, bytes):
            return data
        unchanged = self.recipe.decoded.source.identities(np.array([row]))[0] == seen.identity
        identity = seen.identity if unchanged else b""  # These bytes may not be that file's, which may come back.
        try:
            file = self.recipe.open_header(seen.name, data)
            seen = Sighting(seen.name, identity, seen.variant, file.revision, file.total_orientation)
            if damaged:
                self.cache.discard(seen, data, damaged)
            if (record := self.cache.recognise(seen, data)).pack:
                return Lookup(row, record, record.source_size, seen.orientation, followed)
            if followed and isinstance(file, MaskFile):
                file.follow(followed)
            file = after_opening(file, self.recipe.segment.opening)
        except UnreadableError as error:
            return error
        return Lookup(row, record, file.size, seen.orientation, followed, data, file, seen)

    def follow(self, mask: Lookup, orientation: int) -> Lookup | UnreadableError:
        (followed,) = self.open(np.array([mask.row]), 1, orientation)
        return followed

    def reopen(self, wanted: Lookup) -> Lookup | UnreadableError:
        """After its entry has failed a check."""
        source, index = self.recipe.decoded.source, np.array([wanted.row])
        names, (identity,), (data,) = source.names(index), source.identities(index), source.read_many(index)
        if not isinstance(identity, bytes):
            return identity
        seen = Sighting(names[0], identity, self.recipe.variants(names, wanted.followed)[0])
        return self._recognise(wanted.row, seen, data, wanted.followed, damaged=wanted.record)

    def info(self, wanted: Lookup) -> dict[Any, Any]:
        """An entry holds only pixels, so this takes the file."""
        decoded, row = self.recipe.decoded, np.array([wanted.row])
        if self.for_info:
            decoded = replace(decoded, source=(kept := KeptEncoded(decoded.source, self.for_info)))
            if wanted.seen:
                kept.offer(row, wanted.seen.identity, wanted.data)
        file = wanted.file or next(decoded.open(row))
        if isinstance(file, UnreadableError):
            raise file
        return file.info()

    def pixels(self, opened: Sequence[Lookup]) -> "CachedPixels":
        return CachedPixels(opened, self)


class CachedPixels:
    """A `PixelSource` of pictures after their fixed steps. One that has no entry is decoded, and gets one."""

    budget: int | None = 1 << 19  # What is read is then still in the core's own cache when the kernel runs.

    def __init__(self, wanted: Sequence[Lookup], column: CachedColumn) -> None:
        self._wanted, self._column, self._recipe, self._cache = wanted, column, column.recipe, column.cache
        self._entries = as_rows([each.record for each in wanted])
        self.sizes: Integers = self._entries[:, HEIGHT : WIDTH + 1].copy()
        files = {sample: each.file for sample, each in enumerate(wanted) if each.file}
        self._missing = {sample: number for number, sample in enumerate(files)}
        if files:
            self._files = self._recipe.decoded.pixels(list(files.values()))
            self._ops = self._recipe.ops(self._files)
            self.sizes[list(files)] = self._ops.sizes
            self.budget = self._files.budget and self._files.budget // 4  # Decoders want several files at once.

    def new_ops(self) -> OpList:
        return OpList(self.sizes)

    def expect(self, windows: Integers) -> None:
        self._cache.packs.prefetch(self._entries, windows)

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        wanted = self._wanted[samples]
        if not (missing := [place for place, each in enumerate(wanted) if each.file]):
            return self._read_entries(samples, windows, 0)
        made, failures = self._make(samples.start, missing, windows)
        if len(missing) == len(wanted):
            return made, failures
        decoded = made.pixels.copy()  # Mending an entry decodes into the same memory.
        held, damaged = self._read_entries(samples, windows, len(decoded))
        held.pixels[: len(decoded)], held.frames[missing] = decoded, made.frames
        return held, failures | damaged

    def _read_entries(self, samples: slice, windows: Integers, before: int) -> tuple[Arena, Failures]:
        held, damaged = self._cache.packs.read(self._entries[samples], windows, before)
        failures = Failures()
        for place in damaged:
            try:
                top, rows = windows[place, ::2]
                held.picture(place)[...] = self._mend(self._wanted[samples][place])[top : top + rows]
            except UnreadableError as error:
                failures[place] = error
        return held, failures

    def _make(self, first: int, missing: list[int], windows: Integers) -> tuple[Arena, Failures]:
        """Decode the samples at these places after ``first``, which are all of a slice's that have no entry."""
        files = slice(begin := self._missing[first + missing[0]], begin + len(missing))
        kept = not self._cache.full  # Otherwise their windows will do.
        wanted = arena.whole(self._ops.sizes[files]) if kept else windows[missing]
        if self._recipe.only_decodes and 3 * wanted[:, 2:].prod(1).sum() <= (self._files.budget or 0):
            made, failures = self._files.read(files, wanted)
        else:
            source, ops = self._files.take(range(files.start, files.stop)), self._ops.take(files)
            if not kept:
                ops.add(Crop(wanted[:, :2].copy(), wanted[:, 2:].copy()))
            failures = realize(source, ops, levels := Levels(ops.sizes, max(source.depth(), 3)))
            made = levels.pictures
        if not kept:
            made.frames[:, arena.WINDOW] = wanted
        else:
            self._cache.catch_up()  # Another rank may have been at the same samples.
            for number, place in enumerate(missing):
                if number not in failures and (seen := (each := self._wanted[first + place]).seen):
                    self._cache.keep(seen, each.record, made.picture(number), each.size, self._recipe.examples)
            self._cache.publish()
        return made, {missing[number]: error for number, error in failures.items()}

    def _mend(self, damaged: Lookup) -> Bytes:
        """The whole picture. Its entry may only have moved; otherwise it is made again."""
        record, wanted = damaged.record, damaged
        while not wanted.file:
            if isinstance(found := self._column.reopen(wanted), UnreadableError):
                raise found
            wanted = found
            if wanted.record.content_id != record.content_id:
                name = self._recipe.decoded.source.names(np.array([wanted.row]))[0]
                raise UnreadableError.of(name, "changed while it was being read. Try again.")
            if not wanted.file and (picture := self._cache.packs.read_whole(wanted.record)) is not None:
                return picture
        alone = CachedPixels([wanted], self._column)
        made, failures = alone._make(0, [0], arena.whole(alone.sizes))
        if failures:
            raise failures[0]
        return made.picture(0)

    def info(self, sample: int) -> dict[Any, Any]:
        return self._column.info(self._wanted[sample])

    def take(self, samples: Sequence[int]) -> "CachedPixels":
        return CachedPixels([self._wanted[sample] for sample in samples], self._column)

    def depth(self) -> int:
        return max(each.file.depth if each.file else each.record.channels for each in self._wanted)
