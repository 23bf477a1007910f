"""A batch's pictures after the fixed steps: from the cache, or decoded and put there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..cache import entry as cache_entry
from ..cache.folder import CacheFolder
from ..decoding.images import UnreadableError, explaining
from ..kernels.parameters import Bytes, Floats
from ..planning.segment import Segment
from .layers import FileLayer, Opener
from .rendering import Renderer, canvas_for


@dataclass(frozen=True)
class Prefix:
    """How a file becomes a cache entry: decoding, then the leading fixed actions of a segment."""

    opener: Opener
    segment: Segment
    headroom: partial[Floats] | None = None
    of_masks: bool = False

    def start(self, paths: Sequence[str]) -> tuple[FileLayer, Renderer]:
        files = FileLayer(paths, self.opener, self.headroom)
        canvas = self.segment.record(canvas_for(files, self.of_masks), None, end=self.segment.fixed)
        return files, Renderer(canvas.masks[0] if self.of_masks else canvas.image)


def _identify(path: str) -> cache_entry.Identity:
    try:
        return cache_entry.identify(path)
    except (OSError, ValueError):
        with explaining(path):  # Entered only on failure: it costs as much as the call.
            raise


class CachedLayer:
    def __init__(self, paths: Sequence[str], prefix: Prefix, folder: CacheFolder) -> None:
        self._paths, self._prefix, self._folder = paths, prefix, folder
        # Identified before they are read: a file that changes in between is then found stale, not served.
        self._keys = [(*folder.locate(path, prefix.of_masks), _identify(path)) for path in paths]
        self._entries = [cache_entry.read_header(*key) for key in self._keys]
        shapes = np.array([entry[2:] if entry else (0,) * 5 for entry in self._entries], np.int64)
        self.sizes, self.file_sizes = shapes[:, :2], shapes[:, 3:]
        self._scratch = np.empty(shapes[:, :3].prod(1).max(), np.uint8)
        self._makers: dict[int, Callable[[], Bytes]] = {}
        if missing := [sample for sample, entry in enumerate(self._entries) if not entry]:
            self.sizes[missing], self.file_sizes[missing] = self._plan(missing)

    def _plan(self, samples: list[int]) -> tuple[list[list[int]], list[list[int]]]:
        files, renderer = self._prefix.start([self._paths[sample] for sample in samples])
        for place, sample in enumerate(samples):
            self._makers[sample] = partial(self._make, files, renderer, place, sample)
        return renderer.sizes, files.file_sizes.tolist()

    def _make(self, files: FileLayer, renderer: Renderer, place: int, sample: int) -> Bytes:
        picture = renderer.interleaved(files.read(place, 0, 0), place)
        file, salt, identity = self._keys[sample]
        if self._folder.may_hold(file, picture.nbytes):
            self._folder.store(file, *cache_entry.encode(salt, identity, files.file_sizes[place].tolist(), picture))
        return picture

    def read(self, sample: int, top: int, bottom: int) -> Bytes:
        if entry := self._entries[sample]:
            if cache_entry.read_rows(entry, top, bottom, self._scratch.data):
                return np.ndarray(entry[2:5], np.uint8, self._scratch)
            if self._plan([sample])[0] != [self.sizes[sample].tolist()]:
                raise UnreadableError.of(self._paths[sample], "changed while it was being read. Try again.")
        return self._makers[sample]()
