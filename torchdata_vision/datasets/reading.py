"""How a source's files become pictures: the decoder's options, and the cache."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import PIL.ImageFile

from ..cache.folder import CacheFolder, default_root, parse_limit
from ..decoding.images import ImageFile
from ..pipeline.cached import CachedLayer, Prefix
from ..pipeline.layers import FileLayer, Opener
from ..planning.segment import Segment, describe
from ..sources.paths import PathLike


class FileOptions(TypedDict, total=False):
    """The keywords of every source that reads image files; `ImageFiles` describes them."""

    cache: bool | PathLike
    cache_limit: float | str | None
    image_mode: Literal["RGB", "L"]
    exif: bool
    on_error: Literal["raise", "replace"]
    draft: bool
    fuse: bool


def check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Pass {' or '.join(map(repr, choices))}.")


class Reader:
    """``home`` is the folder that holds the files. Data sets with the same home and steps share a cache."""

    def __init__(
        self, home: str, cache: bool | PathLike, limit: float | str | None, mode: str, exif: bool, draft: bool
    ) -> None:
        check_choice("image_mode", mode, "RGB", "L")
        self.home, self.mode, self.exif, self.draft = home, mode, bool(exif), draft
        self._limit = parse_limit(limit)
        self.root = None if not cache else default_root() if cache is True else Path(cache).expanduser().absolute()
        if self.root and sys.platform == "win32":
            warnings.warn("The cache needs Linux or macOS. Images are decoded each time.", stacklevel=4)
            self.root = None
        self._folders: dict[tuple[str, ...], CacheFolder] = {}

    def open_image(self, path: str) -> ImageFile:
        return ImageFile(path, self.mode, self.exif)

    def folder(self, segment: Segment, masks: str = "") -> CacheFolder | None:
        """The cache for a plan. ``masks`` says how masks are read, where there are any."""
        if self.root is None:
            return None
        tolerant = ", truncated files allowed" if PIL.ImageFile.LOAD_TRUNCATED_IMAGES else ""
        recipe = (
            f"decode({self.mode}, exif={self.exif}, Pillow {PIL.__version__}{tolerant})",
            *([f"masks({masks})"] if masks else []),
            *([f"draft for {describe(segment.headroom)}"] if self.draft and segment.headroom else []),
            *(describe(fused.action) for _, fused in segment.actions[: segment.fixed] if fused.action),
        )
        if recipe not in self._folders:
            self._folders[recipe] = CacheFolder(self.root, self.home, list(recipe), self._limit)
        return self._folders[recipe]

    def prefix(self, segment: Segment, open_mask: Opener | None = None) -> Prefix:
        if open_mask:
            return Prefix(open_mask, segment, of_masks=True)
        return Prefix(self.open_image, segment, segment.headroom if self.draft else None)


def open_layer(paths: Sequence[str], prefix: Prefix, folder: CacheFolder | None) -> FileLayer | CachedLayer:
    return CachedLayer(paths, prefix, folder) if folder else FileLayer(paths, prefix.opener, prefix.headroom)
