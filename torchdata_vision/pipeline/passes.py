"""Takes pictures through a track's passes, with one kernel call a pass."""

import numpy as np

from ..kernels import arena
from ..kernels import parameters as p
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers, Singles
from ..kernels.passes import find_windows, run_pass
from ..planning.track import Pass, Track

_UNSCALED = np.array([[1, 1, 1], [0, 0, 0]], np.float32)
_ALL_PLANES = np.arange(4)


class _Stage:
    """A pass with its arguments ready for the kernel."""

    def __init__(self, recorded: Pass) -> None:
        self._function, self.sizes, self._order = recorded.function, recorded.sizes, recorded.order
        joined = b"".join([each.tobytes() for each in recorded.effects])  # NumPy would copy them field by field.
        effects = np.ndarray((len(recorded.effects), len(self.sizes)), p.EFFECT, joined)
        order = np.array(recorded.order, np.int64) if recorded.order else _ALL_PLANES
        self._arguments = recorded.windows, recorded.lookup, recorded.fill, effects, order

    def write(self, held: Arena, first: int, levels: Singles, layout: int, out: Bytes, offsets: Integers) -> None:
        run_pass(held.pixels, held.frames, first, *self._arguments, levels, layout, out, offsets)

    def interleaved(self, held: Arena, first: int) -> Arena:
        sizes = self.sizes[first : first + len(held.frames)]
        if self._function:
            return Arena.of([self._function(held.picture(place), first + place) for place in range(len(sizes))])
        channels = len(self._order) if self._order else held.frames[:, arena.CHANNELS]
        frames, nbytes = arena.lay_out(arena.whole(sizes), channels)
        pixels = np.empty(nbytes, np.uint8)
        self.write(held, first, _UNSCALED, p.INTERLEAVED, pixels, frames[:, arena.OFFSET].copy())
        return Arena(pixels, frames)


class Passes:
    """Methods take an arena that holds the `windows` of consecutive samples, from ``first`` on."""

    def __init__(self, track: Track) -> None:
        *self._earlier, self._last = map(_Stage, track.passes)
        self.sizes, self._first = self._last.sizes, track.passes[0]

    def windows(self) -> Integers:
        """For each sample, the part of its picture on which the result depends."""
        if self._first.function:
            return arena.whole(self._first.windows[p.LENGTH].astype(np.int64))
        windows = np.empty((len(self.sizes), 4), np.int64)
        find_windows(self._first.windows, self._first.lookup, windows)
        return windows

    def areas(self) -> Integers | int:
        """For each sample, the pixels that lie between passes."""
        return sum(stage.sizes[:, 0] * stage.sizes[:, 1] for stage in self._earlier)

    def _before_last(self, held: Arena, first: int) -> Arena:
        for stage in self._earlier:
            held = stage.interleaved(held, first)
        return held

    def interleaved(self, held: Arena, first: int) -> Arena:
        return self._last.interleaved(self._before_last(held, first), first)

    def write(self, held: Arena, first: int, levels: Singles, layout: int, out: Bytes, offsets: Integers) -> None:
        """Put each planar image at its offset in the bytes of ``out``."""
        self._last.write(self._before_last(held, first), first, levels, layout, out, offsets)
