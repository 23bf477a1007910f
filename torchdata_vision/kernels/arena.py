"""Pictures of any sizes in one flat array, which a kernel takes in one call."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .parameters import Bytes, Integers

# The columns of a frame. TOP to WIDTH are a *window*: the part of the picture that the arena holds.
OFFSET, TOP, LEFT, HEIGHT, WIDTH, CHANNELS = range(6)
WINDOW, SIZE = slice(TOP, CHANNELS), slice(HEIGHT, CHANNELS)

_KEPT_BYTES = 64 << 20
_threads = threading.local()


def _aligned(nbytes: int) -> Bytes:
    """Starts on a cache line."""
    memory = np.empty(nbytes + 63, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:nbytes]


def scratch(name: str, nbytes: int) -> Bytes:
    """Memory that is valid until this thread next asks for that name. Fresh pages would cost more than filling them."""
    kept: dict[str, Bytes] = vars(_threads)
    if nbytes > _KEPT_BYTES:
        return _aligned(nbytes)
    if name not in kept or len(kept[name]) < nbytes:
        kept[name] = _aligned(2 * nbytes)
    return kept[name][:nbytes]


def lay_out(windows: Integers, channels: int | Integers) -> tuple[Integers, int]:
    """Frames for windows that lie one behind the other, and the bytes that they take."""
    frames = np.empty((len(windows), 6), np.int64)
    frames[:, WINDOW], frames[:, CHANNELS] = windows, channels
    nbytes = frames[:, HEIGHT] * frames[:, WIDTH] * channels
    ends = nbytes.cumsum()
    frames[:, OFFSET] = ends - nbytes
    return frames, int(ends[-1])


def whole(sizes: Integers) -> Integers:
    """The windows that cover pictures of these sizes."""
    windows = np.zeros((len(sizes), 4), np.int64)
    windows[:, 2:] = sizes
    return windows


class Arena(NamedTuple):
    pixels: Bytes
    frames: Integers  # A row for each picture, whose window lies at OFFSET as contiguous H×W×C.

    @classmethod
    def of(cls, pictures: Sequence[Bytes]) -> "Arena":
        """Whole H×W×C pictures. A single one is not copied."""
        if len(pictures) == 1:
            return cls(pictures[0].ravel(), np.array([(0, 0, 0, *pictures[0].shape)], np.int64))
        shapes = np.array([picture.shape for picture in pictures], np.int64)
        return cls(np.concatenate(pictures, axis=None), lay_out(whole(shapes[:, :2]), shapes[:, 2])[0])

    def picture(self, place: int) -> Bytes:
        offset, _, _, height, width, channels = self.frames[place].tolist()
        return self.pixels[offset : offset + height * width * channels].reshape(height, width, channels)
