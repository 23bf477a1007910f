"""Pictures that are decoded from their files each time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..decoding.images import PictureFile
from ..decoding.masks import MaskFile
from ..decoding.windows import Failures, decode_windows
from ..engine.source import PixelSource
from ..errors import UnreadableError
from ..kernels.arena import Arena
from ..kernels.parameters import Floats, Integers
from ..ops.op import OpList
from ..planning.rule import Headroom
from ..sources.source import Source

OpenHeader = Callable[[str, bytes], PictureFile]  # From a file's name and bytes. It decodes nothing.


class Opened(Protocol):
    """A picture that waits for the rest of its chunk."""

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the file, upright."""

    @property
    def total_orientation(self) -> int:
        """The EXIF orientation by which it is turned."""

    @property
    def data(self) -> bytes:
        """What it holds in memory meanwhile."""


class Column(Protocol):
    """A data set's images, or its masks, and the way in which they are read."""

    def open(self, indices: Integers, threads: int) -> Iterator[Opened | UnreadableError]:
        """Learn the size of each of these samples, without reading its pixels."""

    def follow(self, mask: Any, orientation: int) -> Opened | UnreadableError:
        """A mask that `open` gave, turned by its image's ``orientation`` in place of its own."""

    def pixels(self, opened: Sequence[Any]) -> PixelSource:
        """A source of the pixels of some of what `open` gave."""


class FilePixels:
    """A `PixelSource` that decodes only the windows that are asked for.

    With ``headroom``, a JPEG is shrunk while decoding, as far as leaves twice the needed resolution.
    """

    def __init__(self, files: Sequence[PictureFile], headroom: Headroom | None = None) -> None:
        self._files, self._headroom = files, headroom
        self._full_sizes = np.array([file.size for file in files], np.int64)
        self.shrinks = np.ones(len(files), np.int64)
        if headroom:
            self.shrinks = shrink_factors(headroom.of(self._full_sizes) * [file.shrinkable for file in files])
        self.sizes: Integers = -(-self._full_sizes // self.shrinks[:, None])
        # Our JPEG decoder is fastest with several files at once, even large ones. The arena that is kept sets a limit.
        # A small one is still in the processor's cache when it is resampled.
        largest = int(self.sizes.prod(1).max()) * 3 if files[0].ordinary_jpeg else 0
        self.budget: int | None = min(max(8 << 20, 2 * largest), 60 << 20)

    def new_ops(self) -> OpList:
        return OpList(self._full_sizes, self.shrinks if self._headroom else None)

    def expect(self, windows: Integers) -> None:
        pass

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        return decode_windows(self._files[samples], windows, self.shrinks[samples].tolist())

    def info(self, sample: int) -> dict[Any, Any]:
        return self._files[sample].info()

    def take(self, samples: Sequence[int]) -> PixelSource:
        return FilePixels([self._files[sample] for sample in samples], self._headroom)

    def depth(self) -> int:
        return max(file.depth for file in self._files)


def shrink_factors(headroom: Floats) -> Integers:
    factors: Integers = 1 << np.searchsorted([4, 8, 16], headroom, side="right")
    return factors


@dataclass(frozen=True)
class DecodedColumn:
    source: Source
    opener: OpenHeader
    headroom: Headroom | None = None

    def open(self, indices: Integers, threads: int = 1) -> Iterator[PictureFile | UnreadableError]:
        for name, data in zip(self.source.names(indices), self.source.read_many(indices, threads)):
            try:
                yield self.opener(name, data) if isinstance(data, bytes) else data
            except UnreadableError as error:
                yield error

    def follow(self, mask: MaskFile, orientation: int) -> MaskFile:
        mask.follow(orientation)
        return mask

    def pixels(self, opened: Sequence[PictureFile]) -> FilePixels:
        return FilePixels(opened, self.headroom)
