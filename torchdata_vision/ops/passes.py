"""Folds a sequence of operations on a batch of images, or of masks, into as few kernel passes as it can."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ..kernels import folding
from ..kernels import parameters as p
from ..kernels.parameters import Bytes, Effects, Flags, Floats, Integers
from . import nearest
from .form import Fill, ImageField

PatchValues = Callable[[int, tuple[int, ...]], Any]  # From a sample and its rectangle's C×H×W to an array for it.


class Patch(NamedTuple):
    """A rectangle for each sample, from ``begin`` up to ``end``, that is overwritten in the finished output."""

    begin: Integers
    end: Integers
    units: ImageField
    values: PatchValues


@dataclass
class Pass:
    """One call of the kernel, described in `kernels.parameters`; or, with ``function``, of that."""

    geometry: Floats
    lookup: Integers = field(default_factory=lambda: np.zeros(1, np.int64))
    fill: Bytes = field(default_factory=lambda: np.zeros(4, np.uint8))  # A level for each of up to four planes.
    effects: list[Effects] = field(default_factory=list)
    order: tuple[int, ...] | None = None  # The plane of each output channel; None keeps them as they are.
    function: Callable[[Bytes, int], Bytes] | None = None  # Takes a whole picture and its sample's number.
    resampled: bool = False
    padded: bool = False

    @classmethod
    def whole(cls, sizes: Integers) -> Self:
        geometry = np.zeros((p.GEOMETRY_FIELDS, *sizes.shape))
        folding.start(geometry, sizes)
        return cls(geometry)

    @property
    def sizes(self) -> Integers:
        sizes: Integers = self.geometry[p.SIZE].astype(np.int64)
        return sizes

    @property
    def idle(self) -> bool:
        plain = not (self.effects or self.order)
        return plain and np.array_equal(self.geometry, self.whole(self.geometry[p.LENGTH].astype(np.int64)).geometry)


class PassBuilder:
    """The passes of a batch, which ops extend through these methods.

    Arrays have a row for each sample and, where they have columns, one for each axis.

    A pass boundary changes no byte, so a sample's pixels don't depend on the others in its batch.
    """

    def __init__(self, sizes: Integers) -> None:
        self.passes = [Pass.whole(sizes)]
        self.patches: list[Patch] = []
        self._late_fill: Fill | None = None

    @property
    def sizes(self) -> Integers:
        return self.passes[-1].sizes

    @property
    def only_crops(self) -> bool:
        """Whether the passes do no more than cut a rectangle out of each picture."""
        first = self.passes[0]
        changes = first.resampled or first.padded or first.effects or first.order
        return len(self.passes) == 1 and not changes and bool((first.geometry[p.DIRECTION] == 1).all())

    def _current(self, *, spent: bool = False) -> Pass:
        """The pass on which to record: a new one if the last is ``spent`` or has reached its effects."""
        if spent or self.passes[-1].effects:
            self.passes.append(Pass.whole(self.sizes))
        return self.passes[-1]

    def crop(self, corners: Integers, sizes: Integers, chosen: Flags) -> None:
        folding.crop(self._current().geometry, chosen, corners.reshape(-1, 2), sizes.reshape(-1, 2))

    def flip(self, axis: int, chosen: Flags) -> None:
        folding.flip(self._current().geometry, chosen, axis)

    def pad(self, before: Integers, after: Integers, chosen: Flags, border: int, fill: tuple[int, ...] | Fill) -> None:
        if isinstance(fill, Fill):
            self._late_fill, fill = fill, ()
        last = self.passes[-1]
        shared_plane = len(set(last.order or ())) < len(last.order or ())
        current = self._current(spent=last.padded or (shared_plane and len(set(fill)) > 1))
        folding.pad(current.geometry, chosen, before.reshape(-1, 2), after.reshape(-1, 2), border)
        current.padded = True
        for plane, level in zip(current.order or range(3), fill):
            current.fill[plane] = level

    def patch(self, corners: Any, sizes: Any, chosen: Flags, units: ImageField, values: PatchValues) -> None:
        """Overwrite a rectangle of each ``chosen`` sample, once the passes have written it."""
        begin = np.broadcast_to(corners, (len(chosen), 2))
        self.patches.append(Patch(begin, begin + chosen[:, None] * sizes, units, values))

    def all_patches(self) -> list[Patch]:
        """The four margins of a padding that no level stands for, and then `patches`."""
        if self._late_fill is None:
            return self.patches
        geometry, sizes, fill = self.passes[-1].geometry, self.sizes, np.array(self._late_fill.numbers)
        ends = (np.array([geometry[p.LOW], geometry[p.HIGH] - 1]) - geometry[p.ORIGIN]) * geometry[p.DIRECTION]
        begin, end = np.clip([ends.min(0), ends.max(0) + 1], 0, geometry[p.SIZE]).astype(np.int64)
        margins = [
            Patch(start, stop, self._late_fill.image, lambda _, shape: fill[: shape[0], None, None])
            for along in np.eye(2, dtype=bool)
            for start, stop in ((0 * sizes, np.where(along, begin, sizes)), (end * along, sizes))
        ]
        return margins + self.patches

    def resample(self, sizes: Integers, kind: int | str, chosen: Flags) -> Floats:
        """Apply a filter, or a backend's nearest sampling, to the ``chosen``. Returns the new geometry."""
        last = self.passes[-1]
        current = self._current(spent=last.resampled or last.padded)
        geometry, current.resampled = current.geometry, True
        geometry[p.FIRST], geometry[p.STEP] = geometry[p.ORIGIN], geometry[p.DIRECTION]
        geometry[p.LENGTH] = geometry[p.EXTENT] = geometry[p.SIZE]
        geometry[p.RESIZED] = geometry[p.SIZE] = geometry[p.HIGH] = sizes
        geometry[p.ORIGIN], geometry[p.DIRECTION] = 0, 1
        geometry[p.FILTER, chosen] = p.LOOKUP if isinstance(kind, str) else kind
        if isinstance(kind, str) and chosen.any():
            new = sizes[chosen]
            axes = np.stack([geometry[p.LENGTH, chosen].astype(np.int64), new, new[:, ::-1]], 2).reshape(-1, 3)
            current.lookup = np.concatenate([nearest.positions(kind, *axis) for axis in axes.tolist()])
            geometry[p.DETAIL, chosen] = new.cumsum().reshape(-1, 2) - new
        return geometry

    def call(self, function: Callable[[Bytes, int], Bytes], sizes: Integers) -> None:
        """Have a function make a picture of the given size from each whole image and its sample's number."""
        last = self._current(spent=not self.passes[-1].idle)
        last.function, last.geometry[p.SIZE] = function, sizes
        self.passes.append(Pass.whole(sizes))

    def add_effect(self, effects: Effects) -> None:
        if self.passes[-1].order is not None:
            self.passes.append(Pass.whole(self.sizes))
        self.passes[-1].effects.append(effects)

    def reorder(self, order: tuple[int, ...]) -> None:
        last = self.passes[-1]
        last.order = order if last.order is None else tuple(last.order[channel] for channel in order)

    def every(self, stride: int, offset: int) -> Self:
        """A copy that keeps one pixel in ``stride`` on each axis, from ``offset`` on."""
        thinned, last = copy.copy(self), copy.copy(self.passes[-1])
        thinned.passes = [*self.passes[:-1], last]
        geometry = last.geometry = last.geometry.copy()
        geometry[p.ORIGIN] += geometry[p.DIRECTION] * offset
        geometry[p.DIRECTION] *= stride
        geometry[p.SIZE] //= stride
        return thinned
