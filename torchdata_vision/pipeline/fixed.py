"""A file after the user's fixed steps. Only running them tells the size, so they count as part of decoding."""

from typing import Any

from ..decoding.images import PictureFile, Pixels
from ..planning.plan import Opening
from ..reading.layers import FileLayer, Opener
from .pending.images import pending, pixels_of
from .pending.pictures import Chunk, Origin, Picture


class _FixedFile(PictureFile):
    def __init__(self, file: PictureFile, opening: Opening) -> None:
        size, mode = file.size[::-1], "RGB" if file.depth == 3 else "L"
        origin = Origin(Chunk(FileLayer([file])), 0, file.depth, size)
        image: Any = pending(Picture(origin, mode, size), file.info)
        for step in opening.steps:
            image = step(image)
        self._pixels, self._info = pixels_of(image), image.info
        self.path, self.data, self.depth = file.path, self._pixels.data.cast("B"), file.depth  # type: ignore[assignment]
        self.format, self.orientation, self.size = None, 1, (image.height, image.width)

    def decode(self, shrink: int = 1) -> Pixels:
        return self._pixels

    def _write_png(self, top: int, left: int, out: Pixels) -> bool:
        return False

    def info(self) -> dict[Any, Any]:
        return dict(self._info)


def through(opener: Opener, opening: Opening | None) -> Opener:
    return (lambda name, data: _FixedFile(opener(name, data), opening)) if opening else opener
