"""One field of a chunk of samples, at the moment when their sizes are known and their pixels are not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..decoding.images import PictureFile
from ..decoding.windows import Failures, decode_windows
from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Floats, Integers
from ..planning.canvas import Canvas
from ..planning.rule import Headroom
from ..sources.source import Source

Opener = Callable[[str, bytes], PictureFile]


class Layer(Protocol):
    sizes: Integers  # Samples × (height, width).
    budget: int | None  # The bytes of windows to read at once. None if all is in memory, and windows don't matter.

    def canvas(self, masked: bool) -> Canvas: ...

    def expect(self, windows: Integers) -> None:
        """Hear of every sample's window before any is read, so that a disk can fetch them together."""

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        """At least these windows of these samples. The arena is valid until this thread reads again."""

    def info(self, sample: int) -> dict[Any, Any]:
        """A PIL image's metadata, which a step that runs as written may read."""

    def take(self, samples: Sequence[int]) -> "Layer": ...

    def depth(self) -> int:
        """The most bytes that a pixel of any sample may take."""


class Opened(Protocol):
    """A picture that waits for the rest of its chunk."""

    @property
    def size(self) -> tuple[int, int]:
        """Of the file, upright."""

    @property
    def data(self) -> bytes:
        """What it holds in memory meanwhile."""


class Column(Protocol):
    """A source, and the way in which it is read."""

    def open(self, indices: Integers, threads: int) -> Iterator[Opened | UnreadableError]: ...

    def layer(self, opened: Sequence[Any]) -> Layer: ...


@dataclass(frozen=True)
class Pictures:
    """A chunk's images and masks, after the first ``done`` actions of its segment."""

    images: Layer
    masks: Layer | None = None
    done: int = 0


class HeldLayer:
    budget: int | None = None

    def __init__(self, held: Arena, infos: Sequence[dict[Any, Any]] = ()) -> None:
        self._held, self._infos, self.sizes = held, infos, held.frames[:, arena.SIZE]

    def canvas(self, masked: bool) -> Canvas:
        return Canvas(self.sizes, masked)

    def expect(self, windows: Integers) -> None:
        pass

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        return Arena(self._held.pixels, self._held.frames[samples]), {}

    def info(self, sample: int) -> dict[Any, Any]:
        return dict(self._infos[sample]) if self._infos else {}

    def take(self, samples: Sequence[int]) -> Layer:
        held = Arena(self._held.pixels, self._held.frames[list(samples)])
        return HeldLayer(held, self._infos and [self._infos[sample] for sample in samples])

    def depth(self) -> int:
        return int(self._held.frames[:, arena.CHANNELS].max())


class FileLayer:
    """With ``headroom``, a JPEG is shrunk while decoding, as far as leaves twice the needed resolution."""

    def __init__(self, files: Sequence[PictureFile], headroom: Headroom | None = None) -> None:
        self._files, self._headroom = files, headroom
        self._full_sizes = np.array([file.size for file in files], np.int64)
        self.shrinks = np.ones(len(files), np.int64)
        if headroom:
            self.shrinks = shrink_factors(headroom.of(self._full_sizes) * [file.shrinkable for file in files])
        self.sizes: Integers = -(-self._full_sizes // self.shrinks[:, None])
        # Our JPEG decoder is fastest with several files at once, even large ones. The arena that is kept sets a limit.
        largest = int(self.sizes.prod(1).max()) * 3 if files[0].ordinary_jpeg else 0
        self.budget: int | None = min(max(16 << 20, 2 * largest), 60 << 20)

    def canvas(self, masked: bool) -> Canvas:
        return Canvas(self._full_sizes, masked, self.shrinks if self._headroom else None)

    def expect(self, windows: Integers) -> None:
        pass

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        return decode_windows(self._files[samples], windows, self.shrinks[samples].tolist())

    def info(self, sample: int) -> dict[Any, Any]:
        return self._files[sample].info()

    def take(self, samples: Sequence[int]) -> Layer:
        return FileLayer([self._files[sample] for sample in samples], self._headroom)

    def depth(self) -> int:
        return max(file.depth for file in self._files)


def shrink_factors(headroom: Floats) -> Integers:
    factors: Integers = 1 << np.searchsorted([4, 8, 16], headroom, side="right")
    return factors


@dataclass(frozen=True)
class DecodedColumn:
    source: Source
    opener: Opener
    headroom: Headroom | None = None

    def open(self, indices: Integers, threads: int = 1) -> Iterator[PictureFile | UnreadableError]:
        for name, data in zip(self.source.names(indices), self.source.read_many(indices, threads)):
            try:
                yield self.opener(name, data) if isinstance(data, bytes) else data
            except UnreadableError as error:
                yield error

    def layer(self, opened: Sequence[PictureFile]) -> FileLayer:
        return FileLayer(opened, self.headroom)
