"""From a table's encoded pictures to chunks: the decoder's options, the cache, and the budget."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.ImageFile

from ..cache.budget import Budget, default_root
from ..cache.limits import parse_limit
from ..cache.store import Cache
from ..decoding.images import ImageFile
from ..decoding.masks import MaskFile, MaskRule
from ..engine.values import Pictures
from ..errors import UnreadableError
from ..kernels.parameters import Integers
from ..lazy.trace import Fail
from ..planning.plan import Segment
from ..sources.files import Files
from ..sources.paths import PackedPaths, PathLike
from ..sources.records.rows import Records
from ..sources.source import Source
from ..sources.table import Table
from . import pairing, surveys
from .cached import CachedColumn, EntryRecipe
from .encoded import KeptEncoded
from .files import Column, DecodedColumn
from .fixed import through

_LOOKED_AT = 32
_PROBED = 16  # The samples of a batch whose entries are counted.
# The least share of hits for which a full cache saves more than it costs: in a divided batch, and in a whole one.
WORTHWHILE_SHARE, _WORTHWHILE_IN_ORDER = 0.15, 0.5
_CHUNK_BYTES = 48 << 20  # Files wait for the rest of their chunk up to this total.


class Chunk(NamedTuple):
    """As many of a batch's samples as may be held in memory at once, which is usually all of them."""

    pictures: Pictures
    places: Integers  # Each picture's place among the indices that were asked for.
    cached_actions: int  # How many of the segment's actions the pictures have behind them.


def is_slow_to_read(source: Source) -> bool:
    """Whether reading it costs much more than reading the same bytes from the cache."""
    if isinstance(source, Records):
        return source.is_remote or source.is_grouped
    return isinstance(source, Files) and isinstance(source.paths, PackedPaths) and source.paths.has_urls


def _routes(cache: Cache, images: Source, indices: Integers, in_order: bool) -> list[tuple[Integers, Cache | None]]:
    """Divide a batch for a cache that takes no more entries: the places of each part, and the cache for it or None.

    A miss costs more than a read with no cache, so the samples that have no entry go past it. ``in_order`` forbids
    parting them from the rest.
    """
    everything = np.arange(len(indices))
    named = cache.are_named(images.names(indices[:_PROBED]))
    share = sum(named) / max(len(named), 1)
    if share < (_WORTHWHILE_IN_ORDER if in_order else WORTHWHILE_SHARE):
        return [(everything, None)]
    if in_order:
        return [(everything, cache)]
    held = np.array(named + cache.are_named(images.names(indices[_PROBED:])))
    return [(places, route) for places, route in ((everything[held], cache), (everything[~held], None)) if len(places)]


@dataclass(frozen=True)
class Caching:
    """A data set's caches: one for each recipe that it has been read by."""

    budget: Budget
    home: str
    form: str = "decoded"
    _fits: dict[Path, bool] = field(default_factory=dict, init=False)  # Whether each cache has room for all.
    _caches: dict[tuple[str, ...], Cache] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, cache: bool | PathLike, limit: float | str | None, table: Table, form: str = "decoded"
    ) -> "Caching | None":
        nbytes = parse_limit(limit)
        if cache and sys.platform == "win32":
            warnings.warn("The cache needs Linux or macOS. Images are decoded each time.", stacklevel=4)
        elif cache:
            root = default_root() if cache is True else Path(cache).expanduser().absolute()
            local = form == "auto" and not is_slow_to_read(table.images)
            return cls(Budget(root, nbytes), table.images.home, "decoded" if local else form)
        return None

    def cache_for(self, recipe: tuple[str, ...]) -> Cache:
        """The cache of pictures that have been made in this way."""
        return self._caches.get(recipe) or self._caches.setdefault(recipe, Cache(self.budget, self.home, list(recipe)))

    @property
    def encoded(self) -> Cache:
        return self.cache_for(("encoded",))


@dataclass(frozen=True)
class Reader:
    """Opens a table's files with these options of the decoder, through the cache if there is one."""

    mode: str = "RGB"
    exif: bool = False
    draft: bool = False
    cache: Caching | None = None
    mask_rule: MaskRule = field(default_factory=MaskRule)
    exif_given: bool = True  # If not, the sizes of a turned photograph and its mask decide how the mask lies.
    verifying: bool = False  # Then only libraries judge a JPEG.

    def _open_image(self, name: str, data: bytes) -> ImageFile:
        return ImageFile(name, data, self.mode, self.exif, own_decoder=not self.verifying)

    def _open_mask(self, name: str, data: bytes) -> MaskFile:
        return MaskFile(name, data, self.exif, self.mask_rule.map_for(name))

    def _mask_variant(self, name: str) -> int:
        return 1 if self.mask_rule.map_for(name) is self.mask_rule.label_map else 2

    def decoded_cache(self, segment: Segment) -> Cache | None:
        """The one for pictures after the segment's leading fixed actions."""
        if self.cache is None:
            return None
        turned, tolerant = "upright" if self.exif else "as stored", PIL.ImageFile.LOAD_TRUNCATED_IMAGES
        recipe = (
            f"decode({self.mode}, {turned}, Pillow {PIL.__version__}{', truncated files allowed' if tolerant else ''})",
            *([f"masks({self.mask_rule.key})"] if segment.form.mask else []),
            *([f"draft for {segment.headroom.key}"] if self.draft and segment.headroom else []),
            *(segment.opening.cache_keys if segment.opening else ()),
            *segment.cache_keys,
        )
        return self.cache.cache_for(recipe)

    def caches(self, table: Table, segment: Segment) -> tuple[Cache | None, Cache | None]:
        """The one for decoded pictures, and the one for encoded pictures."""
        decoded = self.decoded_cache(segment)
        if self.cache is None or decoded is None or self.cache.form == "decoded":
            return decoded, None
        encoded = self.cache.encoded
        if self.cache.form == "encoded":
            return None, encoded
        # The rest of a row group can't all be decoded at once, so it waits encoded.
        grouped = isinstance(table.images, Records) and table.images.is_grouped
        if decoded.path not in self.cache._fits:
            # Read through the cache, so that later workers come to the same answer with no request.
            looked_at = surveys.spread(len(table))[: 4 if grouped else _LOOKED_AT]
            pixels, files = map(sum, zip(*(each.needs(looked_at) for each in self.recipes(table, segment, encoded))))
            try:
                self.cache._fits[decoded.path] = pixels + grouped * files <= decoded.limit() or pixels <= files
            except OSError:  # Writing to it will warn.
                self.cache._fits[decoded.path] = True
        fits = self.cache._fits[decoded.path]
        return decoded if fits else None, encoded if grouped or not fits else None

    def recipes(self, table: Table, segment: Segment, encoded: Cache | None = None) -> list[EntryRecipe]:
        """How the images, and then any masks, are decoded."""

        def kept(source: Source) -> Source:
            return KeptEncoded(source, encoded) if encoded else source

        opener = through(self._open_image, segment.opening)
        images = DecodedColumn(kept(table.images), opener, segment.headroom if self.draft else None)
        masks = [] if table.masks is None else [DecodedColumn(kept(table.masks), self._open_mask)]
        return [
            EntryRecipe(images, self._open_image, segment),
            *(EntryRecipe(column, self._open_mask, segment, self._mask_variant) for column in masks),
        ]

    def chunks(
        self, table: Table, segment: Segment, indices: Integers, fail: Fail, threads: int = 1
    ) -> Iterator[Chunk]:
        """Open these samples, without reading their pixels. ``fail`` hears the place of each that can't be opened."""
        decoded, encoded = self.caches(table, segment)
        routes: list[tuple[Integers, Cache | None]] = [(np.arange(len(indices)), decoded)]
        if decoded and decoded.exhausted and not is_slow_to_read(table.images):
            # Steps that run as written must meet the samples in the batch's order.
            routes = _routes(decoded, table.images, indices, in_order=bool(segment.then or segment.opening))
        for places, route in routes:
            yield from self._chunks(table, segment, indices, places, fail, threads, route, encoded)

    def _chunks(
        self,
        table: Table,
        segment: Segment,
        indices: Integers,
        places: Integers,
        fail: Fail,
        threads: int,
        decoded: Cache | None,
        encoded: Cache | None,
    ) -> Iterator[Chunk]:
        """`chunks` for the samples at these places, through these caches of pixels and of files."""
        for_info = self.cache.encoded if self.cache and self.cache.form == "auto" and not encoded else None
        columns: list[Column] = [
            CachedColumn(recipe, decoded, for_info) if decoded else recipe.decoded
            for recipe in self.recipes(table, segment, encoded)
        ]

        done = len(segment.cache_keys) if decoded else 0

        def chunk(rows: dict[int, Sequence[Any]]) -> Chunk:
            images, *masks = (column.pixels(opened) for column, opened in zip(columns, zip(*rows.values())))
            return Chunk(Pictures(images, images.new_ops(), masks[0] if masks else None), np.array([*rows]), done)

        rows: dict[int, Sequence[Any]] = {}
        held = 0
        opened: Iterator[Sequence[Any]] = zip(*(column.open(indices[places], threads) for column in columns))
        for place, row in zip(places.tolist(), opened, strict=True):
            image, mask = row[0], row[-1]
            if mask is not image:
                mask = self._fit_mask(table, indices, place, columns[1], image, mask)
            if isinstance(image, UnreadableError) or isinstance(mask, UnreadableError):
                fail(place, image if isinstance(image, UnreadableError) else mask)
            else:
                rows[place] = image, mask
                held += len(image.data) + (mask is not image and len(mask.data))
                if held > _CHUNK_BYTES:
                    yield chunk(rows)
                    rows, held = {}, 0
        if rows:
            yield chunk(rows)

    def _fit_mask(self, table: Table, indices: Integers, place: int, masks: Column, image: Any, mask: Any) -> Any:
        """The opened mask, turned so that it lies on the opened image, or else an `UnreadableError`."""
        if isinstance(image, UnreadableError) or isinstance(mask, UnreadableError):
            return mask
        if follows := pairing.mask_follows(image, mask, self.exif if self.exif_given else None):
            mask = masks.follow(mask, image.total_orientation)
        if isinstance(mask, UnreadableError) or (follows is not None and image.size == mask.size):
            return mask
        assert table.masks
        (image_name,), (mask_name,) = (source.names(indices[[place]]) for source in (table.images, table.masks))
        if follows is None:
            return pairing.unknown_orientation(image_name, mask_name, image)
        return pairing.different_sizes(image_name, mask_name, image, mask)
