"""A file after the user's fixed steps. Only running them tells the size, so they count as part of decoding."""

from typing import Any

import numpy as np

from ..decoding.images import PictureFile, Pixels
from ..engine.values import Pictures
from ..lazy.images import image_of
from ..lazy.trace import BatchProvider, Origin, Trace
from ..planning.plan import FixedSteps
from .files import FilePixels, OpenHeader


class _FixedFile(PictureFile):
    def __init__(self, file: PictureFile, opening: FixedSteps) -> None:
        size, mode, source = file.size[::-1], "RGB" if file.depth == 3 else "L", FilePixels([file])
        origin = Origin((BatchProvider(Pictures(source, source.new_ops())), 0), file.depth, size)
        image: Any = image_of(Trace(origin, mode, size), file.info)
        for step in opening.steps:
            image = step(image)
        self._pixels, self._info = np.atleast_3d(image), image.info
        self.path, self.data, self.depth = file.path, self._pixels.data.cast("B"), file.depth  # type: ignore[assignment]
        self.format, self.orientation, self.size = None, 1, (image.height, image.width)

    def decode(self, shrink: int = 1) -> Pixels:
        return self._pixels

    def _write_png(self, top: int, left: int, out: Pixels) -> bool:
        return False

    def info(self) -> dict[Any, Any]:
        return dict(self._info)


def after_opening(file: PictureFile, opening: FixedSteps | None) -> PictureFile:
    """The file as it is after these fixed steps, which run now."""
    return _FixedFile(file, opening) if opening else file


def through(opener: OpenHeader, opening: FixedSteps | None) -> OpenHeader:
    """An opener whose files have been through these fixed steps."""
    return (lambda name, data: after_opening(opener(name, data), opening)) if opening else opener
