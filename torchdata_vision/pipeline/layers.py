"""Where a batch's pixels are before the kernels run: one picture for each sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..decoding.images import ImageFile
from ..decoding.masks import MaskFile
from ..kernels.parameters import Bytes, Floats, Integers

Opener = Callable[[str], ImageFile | MaskFile]


class Layer(Protocol):
    sizes: Integers  # Samples × (height, width).

    def read(self, sample: int, top: int, bottom: int) -> Bytes:
        """The picture, H×W×C. Only rows ``top`` to ``bottom`` need be right, and only until the next read."""


class ArrayLayer:
    """Rows of one N×H×W×C array, which a kernel can take all at once."""

    def __init__(self, data: Bytes, picks: Integers) -> None:
        self.data, self.picks = data, picks
        self.sizes: Integers = np.full((len(picks), 2), data.shape[1:3])

    def read(self, sample: int, top: int, bottom: int) -> Bytes:
        picture: Bytes = self.data[self.picks[sample]]
        return picture


class ListLayer:
    def __init__(self, pictures: Sequence[Bytes]) -> None:
        self._pictures = pictures
        self.sizes: Integers = np.array([picture.shape[:2] for picture in pictures])

    def read(self, sample: int, top: int, bottom: int) -> Bytes:
        return self._pictures[sample]


class FileLayer:
    """Files whose headers are read at once, and whose pixels are decoded one picture at a time.

    With ``headroom``, a JPEG is shrunk while decoding, as far as leaves twice the needed resolution.
    """

    def __init__(self, paths: Sequence[str], opener: Opener, headroom: partial[Floats] | None = None) -> None:
        self._files = [opener(path) for path in paths]
        self.sizes = self.file_sizes = np.array([file.size for file in self._files], np.int64)
        self.shrink: Integers | None = None
        if headroom:
            self.shrink = shrink_factors(headroom(self.sizes) * [file.shrinkable for file in self._files])
            self.sizes = -(-self.file_sizes // self.shrink[:, None])

    def read(self, sample: int, top: int, bottom: int) -> Bytes:
        return self._files[sample].decode(1 if self.shrink is None else int(self.shrink[sample]))


def shrink_factors(headroom: Floats) -> Integers:
    factors: Integers = 1 << np.searchsorted([4, 8, 16], headroom, side="right")
    return factors


@dataclass(frozen=True)
class Pictures:
    """A batch's images and masks, after the first ``done`` actions of its plan."""

    images: Layer
    masks: Layer | None = None
    done: int = 0
    # A PIL image's metadata, which a step that runs as written may read.
    info: Callable[[int], dict[Any, Any]] = lambda sample: {}
