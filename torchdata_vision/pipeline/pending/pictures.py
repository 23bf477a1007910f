"""A picture is where its pixels are to be had, and the calls that have been made on it since."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...errors import UnreadableError
from ...kernels.arena import Arena, whole
from ...kernels.parameters import Bytes
from ...planning.canvas import Canvas
from ...planning.plan import Segment
from ...planning.rule import Fused
from ...reading.layers import HeldLayer, Layer
from ..passes import Passes
from .calls import Call, replay
from .deferral import Deferral, current, is_small

Fail = Callable[[int, UnreadableError], None]
Draw = Callable[[Canvas, Sequence[int]], Any]  # Records on a canvas that holds only these samples of a chunk.

_READ_AHEAD = 8  # The JPEG decoder is fastest on several files at once.
_AHEAD_PIXELS = 4 << 20


def raise_it(place: int, error: Exception) -> None:
    raise error


class Shelf(Protocol):
    """Pictures that can be read together. What an *item* is, is the shelf's own business."""

    def chunks(self, items: Sequence[Any], fail: Fail) -> Iterator[tuple["Chunk", list[int]]]:
        """Each with the places of its samples among the items."""


def _nothing(canvas: Canvas, samples: Sequence[int]) -> None:
    pass


@dataclass(eq=False)
class Chunk:
    """A layer, and what is still to be done to it. As a shelf, its items are its samples' numbers."""

    layer: Layer
    draw: Draw = _nothing

    def chunks(self, items: Sequence[int], fail: Fail) -> Iterator[tuple["Chunk", list[int]]]:
        taken = Chunk(self.layer.take(items), lambda canvas, some: self.draw(canvas, [items[each] for each in some]))
        yield taken, list(range(len(items)))

    def then(self, draw: Draw) -> "Chunk":
        return Chunk(self.layer, lambda canvas, samples: (self.draw(canvas, samples), draw(canvas, samples)))

    def before(self, segment: Segment) -> Segment:
        """The segment, with this chunk's own actions in front."""
        own = Fused(segment.form, lambda canvas: self.draw(canvas, range(len(self.layer.sizes))))
        return replace(segment, actions=[(segment.position, own), *segment.actions])

    def render(self, fail: Fail) -> Arena:
        """Every sample's pixels, in memory of their own."""
        count, passes = len(self.layer.sizes), None
        if count > 1 or self.draw is not _nothing:
            self.draw(canvas := self.layer.canvas(False), range(count))
            passes = Passes(canvas.image)
        held, failures = self.layer.read(slice(0, count), passes.windows() if passes else whole(self.layer.sizes))
        for place, error in failures.items():
            fail(place, error)
        return passes.interleaved(held, 0) if passes else Arena.of([held.picture(0).copy()])


class _InMemory:
    def chunks(self, items: Sequence[Bytes], fail: Fail) -> Iterator[tuple[Chunk, list[int]]]:
        yield Chunk(HeldLayer(Arena.of(items))), list(range(len(items)))


IN_MEMORY = _InMemory()


@dataclass(eq=False, slots=True)
class Origin:
    """``describe`` gives the ``info`` of its PIL image. It may be slow, and so may ``palette``."""

    shelf: Shelf
    item: Any
    planes: int
    size: tuple[int, int]
    describe: Callable[[], dict[Any, Any]] = dict
    palette: Callable[[], Any] | None = None
    sample: Any = None  # For messages.
    following: "Origin | None" = None  # The next one on its shelf, where that is known.
    was_read: bool = False

    def hold(self) -> None:
        """Read the whole picture and keep it. Those that follow will be wanted likewise, and come along."""
        origins, pixels = [self], self.size[0] * self.size[1]
        while (following := origins[-1].following) and following.shelf is self.shelf and len(origins) < _READ_AHEAD:
            if (pixels := pixels + following.size[0] * following.size[1]) > _AHEAD_PIXELS:
                break
            origins.append(following)
        errors: dict[int, UnreadableError] = {}
        for origin, (shelf, item) in read_whole(origins, errors.__setitem__).items():
            origin.shelf, origin.item = shelf, item
        if 0 in errors:
            raise errors[0]

    @property
    def held(self) -> bool:
        return self.shelf is IN_MEMORY or type(self.shelf) is _Held


class _Held(Chunk):
    """Whole pictures, to which nothing remains to be done."""

    def __init__(self, pictures: Arena) -> None:
        super().__init__(HeldLayer(pictures))
        self.pictures = pictures


def read_whole(origins: Sequence[Origin], fail: Fail) -> dict[Origin, tuple[Shelf, int]]:
    """For each that can be read, a place in memory."""
    found: dict[Origin, tuple[Shelf, int]] = {}
    for chunk, places in chunks([Picture(origin, "", origin.size) for origin in origins], fail):
        errors: dict[int, UnreadableError] = {}
        shelf = _Held(chunk.render(errors.__setitem__))
        for item, place in enumerate(places):
            if item in errors:
                fail(place, errors[item])
            else:
                found[origins[place]] = shelf, item
    return found


class Picture(NamedTuple):
    """A grey one that comes from a colour origin goes through the kernels as three equal planes."""

    origin: Origin
    mode: str
    size: tuple[int, int]  # Width and height, as in Pillow.
    calls: tuple[Call, ...] = ()

    def then(self, call: Call, size: tuple[int, int] | None = None) -> "Picture":
        return Picture(self.origin, self.mode, size or self.size, (*self.calls, call))

    @property
    def may_round(self) -> bool:
        """Whether a call may be recorded whose kernel can be a level off. Only a batch's speed is worth that."""
        return current.get() is not None and not is_small(self.origin.size)

    def alone(self) -> Chunk:
        """For a picture that can't wait for its batch. An origin that is wanted again is kept."""
        origin, deferral = self.origin, current.get() or Deferral()
        deferral.rereads |= origin.was_read and not origin.held
        if not origin.held and (deferral.rereads or is_small(origin.size) or (origin.following and not self.calls)):
            origin.hold()
        deferral.forced += 1
        origin.was_read = True
        return next(chunks([self], raise_it))[0]

    def pixels(self) -> Bytes:
        """Height × width × channels. They may be shared, and must never be written to."""
        origin = self.origin
        if not self.calls and not origin.held and (origin.following or is_small(origin.size)):
            origin.hold()
        if not self.calls and origin.held and (deferral := current.get()):
            deferral.forced += 1
        if not self.calls and origin.shelf is IN_MEMORY:
            return np.asarray(origin.item)
        if not self.calls and isinstance(origin.shelf, _Held):
            return origin.shelf.pictures.picture(origin.item)
        return self.alone().render(raise_it).picture(0)

    def kept(self) -> "Picture":
        """The same picture, worked out."""
        origin = Origin(
            IN_MEMORY, self.pixels(), len(self.mode), self.size, dict, self.origin.palette, self.origin.sample
        )
        return Picture(origin, self.mode, self.size)


def chunks(pictures: Sequence[Picture], fail: Fail) -> Iterator[tuple[Chunk, list[int]]]:
    """The pictures in as few chunks as their shelves allow, each with the places of its samples."""
    groups: dict[tuple[Shelf, int, bool], list[int]] = {}
    for place, picture in enumerate(pictures):
        origin = picture.origin
        groups.setdefault((origin.shelf, origin.planes, origin.planes > len(picture.mode) > 0), []).append(place)
    for (shelf, _, greyed), group in groups.items():
        items = [pictures[place].origin.item for place in group]
        for chunk, found in shelf.chunks(items, renumbered(fail, group)):
            places = [group[each] for each in found]
            chains = [pictures[place].calls for place in places]
            yield chunk.then(partial(_draw, chains, greyed)) if greyed or any(chains) else chunk, places


def renumbered(fail: Fail, places: Sequence[int]) -> Fail:
    return lambda place, error: fail(places[place], error)


def _draw(chains: list[tuple[Call, ...]], greyed: bool, canvas: Canvas, samples: Sequence[int]) -> None:
    replay(canvas, [chains[sample] for sample in samples])
    if greyed:
        canvas.image.reorder((0,))


def in_memory(pixels: Any, mode: str) -> Picture:
    """``pixels`` must be the picture's own."""
    size = pixels.shape[1], pixels.shape[0]
    return Picture(Origin(IN_MEMORY, np.atleast_3d(pixels), len(mode), size), mode, size)
