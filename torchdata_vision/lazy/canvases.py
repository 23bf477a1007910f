"""Pictures that are pasted on a background, as in letterboxing and mosaics. Only what shows of each is decoded."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageColor

from ..decoding.windows import Failures
from ..engine.source import PixelSource
from ..engine.values import Pictures, as_pil
from ..kernels import arena
from ..kernels import parameters as p
from ..kernels.arena import Arena
from ..kernels.parameters import Integers
from ..ops.op import OpList
from . import methods
from .trace import Fail, Group, Origin, Trace, levels_of

Box = tuple[int, int, int, int]  # Left, top, right and bottom, as in Pillow.

_MOST_PIECES = 64


def levels_of_colour(mode: str, colour: Any) -> tuple[int, ...] | None:
    """`methods.fill_levels`, which also knows a colour's name."""
    return methods.fill_levels(mode, ImageColor.getcolor(colour, mode) if isinstance(colour, str) else colour)


class Piece(NamedTuple):
    trace: Trace
    left: int
    top: int

    @property
    def box(self) -> Box:
        return self.left, self.top, self.left + self.trace.size[0], self.top + self.trace.size[1]

    def within(self, box: Box) -> "Piece | None":
        """The part of it that lies in a box, if any."""
        (left, top), (right, bottom) = map(max, self.box[:2], box[:2]), map(min, self.box[2:], box[2:])
        if left >= right or top >= bottom:
            return None
        part = methods.crop(self.trace, (left - self.left, top - self.top, right - self.left, bottom - self.top))
        return part and Piece(part, left, top)


class Canvas(NamedTuple):
    """A plain colour, and the pieces that cover it, from the lowest up. They lie wholly within it."""

    mode: str
    size: tuple[int, int]
    colour: tuple[int, ...] = (0, 0, 0)
    pieces: tuple[Piece, ...] = ()

    @classmethod
    def of(cls, trace: Trace) -> "Canvas":
        return cls(trace.mode, trace.size, pieces=(Piece(trace, 0, 0),))

    def with_piece(self, piece: Piece) -> "Canvas | None":
        """None once it has so many that keeping them apart would cost more than their pixels."""
        shown = piece.within((0, 0, *self.size))
        return self._replace(pieces=(*self.pieces, shown)) if shown and len(self.pieces) < _MOST_PIECES else None

    def trace(self) -> Trace:
        """One piece is only padded, which the kernels do as they write it."""
        if len(self.pieces) == 1:
            (left, top, right, bottom), (width, height) = self.pieces[0].box, self.size
            margins = top, left, height - bottom, width - right
            return methods.padded(self.pieces[0].trace, *margins, p.CONSTANT, self.colour)
        origins = {piece.trace.origin for piece in self.pieces}
        origin = Origin((_CANVASES, self), len(self.mode), self.size, sum(each.nbytes for each in origins))
        origin.sample = next((each.sample for each in origins), None)
        origin.name, origin.by_stock_code = ", ".join(each.name for each in origins), self._pasted_by_pillow
        return Trace(origin, self.mode, self.size)

    def blank(self) -> PIL.Image.Image:
        """Its background, as a real image. Call it outside any recording."""
        return PIL.Image.new(self.mode, self.size, self.colour[: len(self.mode)])

    def _pasted_by_pillow(self) -> PIL.Image.Image:
        image = self.blank()
        for piece in self.pieces:
            image.paste(as_pil(piece.trace.pixels()), piece.box)
        return image


class _CanvasPixels:
    """A `PixelSource` that realizes, for each window, the parts of the pieces that lie in it."""

    budget: int | None = 16 << 20

    def __init__(self, canvases: Sequence[Canvas]) -> None:
        self._canvases = canvases
        self.sizes: Integers = np.array([canvas.size[::-1] for canvas in canvases], np.int64)

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        frames, nbytes = arena.lay_out(windows, self.depth())
        out, failures, pieces = Arena(np.empty(nbytes, np.uint8), frames), Failures(), list[tuple[int, Piece]]()
        for place, (canvas, (top, left, height, width)) in enumerate(zip(self._canvases[samples], windows.tolist())):
            out.picture(place).reshape(height, -1)[:] = _row_of(canvas.colour[: self.depth()], width)
            shown = (piece.within((left, top, left + width, top + height)) for piece in canvas.pieces)
            pieces += [(place, Piece(each.trace, each.left - left, each.top - top)) for each in shown if each]
        made = levels_of(
            [piece.trace for _, piece in pieces], lambda at, error: failures.update({pieces[at][0]: error})
        )
        pixels = {at: pictures.picture(number) for pictures, numbers in made for at, number in numbers.items()}
        for at in sorted(pixels):
            place, piece = pieces[at]
            left, top, right, bottom = piece.box
            out.picture(place)[top:bottom, left:right] = pixels[at]
        return out, failures

    def new_ops(self) -> OpList:
        return OpList(self.sizes)

    def expect(self, windows: Integers) -> None:
        pass

    def info(self, sample: int) -> dict[Any, Any]:
        return {}

    def take(self, samples: Sequence[int]) -> PixelSource:
        return _CanvasPixels([self._canvases[sample] for sample in samples])

    def depth(self) -> int:
        return len(self._canvases[0].mode)


@functools.lru_cache(8)
def _row_of(colour: tuple[int, ...], width: int) -> Any:
    return np.tile(np.array(colour, np.uint8), width)


class _CanvasProvider:
    """A key is the `Canvas`."""

    def open(self, keys: Sequence[Canvas], fail: Fail) -> Iterator[Group]:
        source = _CanvasPixels(keys)
        yield Pictures(source, source.new_ops()), list(range(len(keys)))


_CANVASES = _CanvasProvider()
