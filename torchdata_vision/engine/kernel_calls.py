"""Takes pictures through folded passes, with one kernel call a pass."""

import numpy as np

from ..kernels import arena
from ..kernels import parameters as p
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers, Singles
from ..kernels.passes import find_windows, run_pass
from ..ops.passes import Pass, PassBuilder

UNSCALED = np.array([[1, 1, 1], [0, 0, 0]], np.float32)

_ALL_PLANES = np.arange(4)
_NO_EFFECTS = np.zeros((0, 1), p.EFFECT)


class _KernelCall:
    """A pass with its arguments ready for the kernel."""

    def __init__(self, folded: Pass) -> None:
        self._function, self.sizes, self._order = folded.function, folded.sizes, folded.order
        effects = _NO_EFFECTS
        if folded.effects:
            joined = b"".join([each.tobytes() for each in folded.effects])  # NumPy would copy them field by field.
            effects = np.ndarray((len(folded.effects), len(self.sizes)), p.EFFECT, joined)
        order = np.array(folded.order, np.int64) if folded.order else _ALL_PLANES
        self._arguments = folded.geometry, folded.lookup, folded.fill, effects, order

    def write(self, pictures: Arena, first: int, scaling: Singles, layout: int, out: Bytes, offsets: Integers) -> None:
        run_pass(pictures.pixels, pictures.frames, first, *self._arguments, scaling, layout, out, offsets)

    def channels(self, pictures: Arena) -> int | Integers:
        return len(self._order) if self._order else pictures.frames[:, arena.CHANNELS]

    def levels(self, pictures: Arena, first: int) -> Arena:
        sizes = self.sizes[first : first + len(pictures.frames)]
        if self._function:
            return Arena.of([self._function(pictures.picture(place), first + place) for place in range(len(sizes))])
        frames, nbytes = arena.lay_out(arena.whole(sizes), self.channels(pictures))
        pixels = np.empty(nbytes, np.uint8)
        self.write(pictures, first, UNSCALED, p.INTERLEAVED, pixels, frames[:, arena.OFFSET].copy())
        return Arena(pixels, frames)


class Passes:
    """Passes, ready to run. Methods take an arena with the `windows` of consecutive samples, from ``first`` on."""

    def __init__(self, builder: PassBuilder) -> None:
        *self._earlier, self._last = map(_KernelCall, builder.passes)
        self.builder, self.sizes = builder, self._last.sizes

    def windows(self) -> Integers:
        """For each sample, the (top, left, height, width) of its picture on which the result depends."""
        first = self.builder.passes[0]
        if first.function:
            return arena.whole(first.geometry[p.LENGTH].astype(np.int64))
        windows = np.empty((len(self.sizes), 4), np.int64)
        find_windows(first.geometry, first.lookup, windows)
        return windows

    def areas(self) -> Integers:
        """For each sample, the pixels that lie between passes."""
        return sum((call.sizes.prod(1) for call in self._earlier), np.zeros(len(self.sizes), np.int64))

    def _before_last(self, pictures: Arena, first: int) -> Arena:
        for call in self._earlier:
            pictures = call.levels(pictures, first)
        return pictures

    def levels(self, pictures: Arena, first: int) -> Arena:
        """The results as H×W×C levels, in new memory."""
        return self._last.levels(self._before_last(pictures, first), first)

    def write(
        self, pictures: Arena, first: int, scaling: Singles, layout: int, out: Bytes, offsets: Integers
    ) -> int | Integers:
        """Put each result at its offset in the bytes of ``out``, and return how many channels they have.

        ``scaling`` has each channel's factor in its first row, and what is added in its second. Only floats use it.
        """
        pictures = self._before_last(pictures, first)
        self._last.write(pictures, first, scaling, layout, out, offsets)
        return self._last.channels(pictures)
