"""What a lazy value holds: where its picture can be read, and the ops that have been recorded on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import PIL.Image

from ..engine.outputs import Levels
from ..engine.realize import realize
from ..engine.source import MemoryPixels
from ..engine.values import Pictures
from ..errors import UnreadableError
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes
from ..ops.effects import Channels
from ..ops.op import Op
from .recording import Recording, checker, current, is_small

Fail = Callable[[int, UnreadableError], None]  # Hears the place of a picture that can't be read.
Group = tuple[Pictures, list[int]]  # Pictures that one call of `realize` can take, and their places.

_READ_AHEAD = 8  # The JPEG decoder is fastest on several files at once.
_READ_AHEAD_PIXELS = 4 << 20


def raise_it(place: int, error: Exception) -> None:
    raise error


class Provider(Protocol):
    """Has pictures, each under a key, and can read many of them together."""

    def open(self, keys: Sequence[Any], fail: Fail) -> Iterator[Group]:
        """The pictures of these keys, in as few groups as memory allows. The caller may extend each group's ops."""


@dataclass(eq=False)
class BatchProvider:
    """Provides pictures that were opened together. A key is a picture's place among them."""

    pictures: Pictures

    def open(self, keys: Sequence[int], fail: Fail) -> Iterator[Group]:
        yield self.pictures.take(keys), list(range(len(keys)))


class _ArrayProvider:
    """A key is the picture itself, as an H×W×C array."""

    def open(self, keys: Sequence[Bytes], fail: Fail) -> Iterator[Group]:
        source = MemoryPixels(Arena.of(keys))
        yield Pictures(source, source.new_ops()), list(range(len(keys)))


_ARRAYS = _ArrayProvider()


@dataclass(eq=False, slots=True)
class Origin:
    """The picture from which one or more traces start. What happens to its file meanwhile doesn't change it."""

    address: tuple[Provider, Any]  # With its key. One attribute, so that another thread sees both or neither change.
    channels: int
    size: tuple[int, int]  # Width and height, as in Pillow.
    nbytes: int = 0  # The memory that it keeps from being freed.
    sample: Any = None  # What errors call its sample.
    palette: Callable[[], Any] | None = None
    pixels: Bytes | None = None  # The whole picture, once it is kept in memory. Nobody may write to it.
    following: "Origin | None" = None  # The next sample's, where that is known.
    was_read: bool = False  # For a value that couldn't wait for its batch.
    was_served: bool = False  # With a batch.
    name: str = ""
    by_stock_code: Callable[[], PIL.Image.Image] | None = None  # Makes the picture without the kernels.
    decoded_as: "Callable[[str], Trace] | None" = None  # Set for a file. It gives the file in another mode.

    def note_early(self) -> None:
        """Its pixels are needed before its batch is complete."""
        recording = current.get()
        if recording and recording.report and self.decoded_as and not (self.was_read or self.was_served):
            recording.report.early += 1
        self.was_read = True


class Trace(NamedTuple):
    """An origin and the ops on it. A grey picture of a colour origin goes through them as three equal planes."""

    origin: Origin
    mode: str  # "RGB", "L" or "P".
    size: tuple[int, int]  # Width and height, after the ops.
    ops: tuple[Op, ...] = ()

    @classmethod
    def of_array(cls, pixels: Bytes, mode: str) -> "Trace":
        """``pixels`` is H×W×C, and nobody may write to it afterwards."""
        height, width, channels = pixels.shape
        return cls(
            Origin((_ARRAYS, pixels), channels, (width, height), pixels.nbytes, pixels=pixels), mode, (width, height)
        )

    def then(self, op: Op, size: tuple[int, int] | None = None) -> "Trace":
        return Trace(self.origin, self.mode, size or self.size, (*self.ops, op))

    @property
    def allows_inexact_ops(self) -> bool:
        """Whether an op may be recorded whose kernel can be a level off. Only a batch's speed is worth that."""
        return current.get() is not None and not is_small(self.origin.size)

    def prepare_to_force(self) -> None:
        """For a picture that can't wait for its batch.

        The whole origin is read and kept where that is cheaper: if it is small, or likely to be wanted again.
        """
        origin, recording = self.origin, current.get() or Recording()
        if origin.pixels is None:
            recording.rereads |= origin.was_read
            if recording.rereads or is_small(origin.size) or (origin.following and not self.ops):
                _keep(origin)
        recording.forced += 1
        origin.note_early()

    def pixels(self) -> Bytes:
        """Realize it now, as H×W×C levels. They may be the origin's ``pixels``, to which nobody may write."""
        self.prepare_to_force()
        if self.origin.pixels is not None and not self.ops:
            return self.origin.pixels
        return next(levels_of([self], raise_it))[0].picture(0)


def groups(traces: Sequence[Trace], fail: Fail) -> Iterator[Group]:
    """The traces in as few groups as their providers allow, each with its traces' ops in one list."""
    alike: dict[tuple[Provider, int, str, bool], dict[int, Any]] = {}
    for place, trace in enumerate(traces):
        provider, key = trace.origin.address
        reads_all = any(op.READS_ALL for op in trace.ops)
        alike.setdefault((provider, trace.origin.channels, trace.mode, reads_all), {})[place] = key
    for (provider, channels, mode, _), keys in alike.items():
        asked = list(keys)
        for pictures, found in provider.open(list(keys.values()), renumbered(fail, asked)):
            places = [asked[each] for each in found]
            pictures.ops.add_chains([traces[place].ops for place in places])
            if channels > len(mode):
                pictures.ops.add(Channels((0,)))
            yield pictures, places


def levels_of(traces: Sequence[Trace], fail: Fail, threads: int = 1) -> Iterator[tuple[Arena, dict[int, int]]]:
    """Realize the traces in new arenas. With each comes, for every trace that could be read, its number there."""
    for pictures, places in groups(traces, fail):
        out = Levels(pictures.ops.sizes, len(traces[places[0]].mode))
        failures = realize(pictures.images, pictures.ops, out, threads)
        for number, error in failures.items():
            fail(places[number], error)
        numbers = {place: number for number, place in enumerate(places) if number not in failures}
        if check := checker.get():
            for place, number in numbers.items():
                check.levels(traces[place], out.pictures.picture(number))
        yield out.pictures, numbers


def read_whole(origins: Sequence[Origin], fail: Fail) -> None:
    """Read these origins and keep their pixels, so that no trace decodes them again."""
    traces = [Trace(origin, "RGB" if origin.channels == 3 else "L", origin.size) for origin in origins]
    for arena, numbers in levels_of(traces, fail):
        source = MemoryPixels(arena)
        provider = BatchProvider(Pictures(source, source.new_ops()))
        for place, number in numbers.items():
            origin = origins[place]
            origin.address, origin.pixels, origin.nbytes = (
                (provider, number),
                arena.picture(number),
                arena.pixels.nbytes,
            )


def _keep(origin: Origin) -> None:
    """The origins that follow will be wanted likewise, so they come along. Their errors wait for their own turn."""
    origins, pixels = [origin], np.prod(origin.size)
    while (following := origins[-1].following) and following.pixels is None and len(origins) < _READ_AHEAD:
        if (pixels := pixels + following.size[0] * following.size[1]) > _READ_AHEAD_PIXELS:
            break
        origins.append(following)
    errors: dict[int, UnreadableError] = {}
    read_whole(origins, errors.__setitem__)
    if 0 in errors:
        raise errors[0]


def renumbered(fail: Fail, places: Sequence[Any]) -> Fail:
    """A `Fail` for a selection, which tells ``fail`` the entry of ``places``."""
    return lambda place, error: fail(places[place], error)
