"""What `realize` reads its pictures from."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..decoding.windows import Failures
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Integers
from ..ops.op import OpList


class PixelSource(Protocol):
    """Several images, or several masks, whose sizes are known. It reads windows of many of them in one call.

    A window is a row of (top, left, height, width). A sample is a picture's place in the source.
    """

    sizes: Integers  # Samples × (height, width).
    budget: int | None  # How many bytes of windows to read at once. None if all is in memory, and windows don't matter.

    def new_ops(self) -> OpList:
        """An empty list for these pictures."""

    def expect(self, windows: Integers) -> None:
        """Hear of every sample's window before any is read, so that a disk can fetch them together."""

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        """At least these windows of these samples, in an arena that is valid only until this thread reads again."""

    def info(self, sample: int) -> dict[Any, Any]:
        """The ``info`` of the picture as a PIL image. It may take reading the file."""

    def take(self, samples: Sequence[int]) -> "PixelSource":
        """A source of these samples, in this order."""

    def depth(self) -> int:
        """The most bytes that a pixel of any sample may take."""


class MemoryPixels:
    """A `PixelSource` of pictures that lie in an arena already. They have no ``info``."""

    budget: int | None = None

    def __init__(self, pictures: Arena) -> None:
        self.pictures, self.sizes = pictures, pictures.frames[:, arena.SIZE]

    def new_ops(self) -> OpList:
        return OpList(self.sizes)

    def expect(self, windows: Integers) -> None:
        pass

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        return Arena(self.pictures.pixels, self.pictures.frames[samples]), {}

    def info(self, sample: int) -> dict[Any, Any]:
        return {}

    def take(self, samples: Sequence[int]) -> PixelSource:
        return MemoryPixels(Arena(self.pictures.pixels, self.pictures.frames[list(samples)]))

    def depth(self) -> int:
        return int(self.pictures.frames[:, arena.CHANNELS].max())
