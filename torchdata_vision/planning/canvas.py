"""What the rules draw on: a batch of images and their masks, known only by their sizes."""

from dataclasses import dataclass

import numpy as np
import PIL
from numpy.typing import ArrayLike

from ..kernels import parameters as p
from ..kernels.parameters import Floats, Integers
from .draws import Flags, Keys
from .form import ImageField
from .track import Track

_PILLOW = tuple(int(number) for number in PIL.__version__.split(".")[:2])
_FILTER_KEYS = {p.ALIASED: "aliased", p.BILINEAR: "bilinear", p.BICUBIC: "bicubic", p.LANCZOS: "lanczos"}
_BORDER_KEYS = {p.CONSTANT: "constant", p.EDGE: "edge", p.REFLECT: "reflect", p.SYMMETRIC: "symmetric"}


def spelled(*numbers: float) -> str:
    """For a cache's key. Nine digits tell all float32 values apart, whatever type holds them."""
    return " ".join(f"{number:.9g}" for number in numbers)


class UnfitError(ValueError):
    """A step can't be applied to an image of this size."""

    def __init__(self, message: str, sample: int = 0) -> None:
        super().__init__(message)
        self.sample = sample


@dataclass(frozen=True)
class Resampling:
    image: int | str  # A kernel filter, or a backend of `nearest.positions`.
    mask: str
    pillow: bool = False  # Take the axes in Pillow's order, which decides how levels are rounded.
    short: bool = False  # Round the weights to 16 bits, as torch does for uint8.

    @property
    def key(self) -> str:
        arithmetic = "Pillow's order" if self.pillow else "16-bit weights" if self.short else "width first"
        image = f"nearest {self.image}" if isinstance(self.image, str) else _FILTER_KEYS[self.image]
        return f"{image}, {arithmetic}, mask {self.mask}"


@dataclass(frozen=True)
class Value:
    """Numbers in the units that the image had as ``image``. None stands for standard normal noise."""

    numbers: tuple[float, ...] | None
    image: ImageField
    per_pixel: bool = True  # Or the noise is one number for each channel.


@dataclass(frozen=True)
class Padding:
    border: int
    fill: tuple[int, ...] | Value  # Levels, or a value that no level stands for.
    mask_fill: int

    @property
    def key(self) -> str:
        levels = "late" if isinstance(self.fill, Value) else spelled(*self.fill)
        return f"{_BORDER_KEYS[self.border]} {levels}, mask {self.mask_fill}"


@dataclass(frozen=True)
class Patch:
    """A rectangle for each sample, overwritten in the finished output."""

    begin: Integers
    end: Integers
    value: Value
    seeds: Keys | None = None


class Canvas:
    """Records operations for the ``active`` samples; the others pass through unchanged.

    ``shrink`` is the factor by which the decoder has reduced each image from ``full_sizes``.
    """

    def __init__(self, full_sizes: Integers, masked: bool, shrink: Integers | None = None) -> None:
        sizes = full_sizes if shrink is None else -(-full_sizes // shrink[:, None])
        self.image = Track(sizes)
        self.masks = [Track(sizes)] if masked else []
        self.active: Flags = np.ones(len(sizes), bool)
        self._drafted = None if shrink is None else (full_sizes, full_sizes / shrink[:, None])
        self._patches: list[Patch] = []
        self._late_fill: Value | None = None

    @property
    def sizes(self) -> Integers:
        return self.image.sizes

    @property
    def full_sizes(self) -> Integers:
        """The sizes from which a resize works out its result: those before the decoder's shrinking."""
        return self._drafted[0] if self._drafted else self.sizes

    def require(self, satisfied: Flags, problem: str) -> None:
        if np.count_nonzero(satisfied) < satisfied.size and (unfit := self.active & ~satisfied.all(1)).any():
            height, width = self.sizes[sample := int(unfit.argmax())]
            raise UnfitError(f"at this step the image is {height} high and {width} wide, {problem}", sample)

    def _if_active(self, new: Integers, old: Integers | int) -> Integers:
        return np.where(self.active[:, None], new, old)

    def crop(self, corners: Integers, sizes: Integers) -> None:
        self._drafted = None
        for track in self.image, *self.masks:
            track.crop(corners, sizes, self.active)

    def flip(self, axis: int, chosen: Flags) -> None:
        for track in self.image, *self.masks:
            track.flip(axis, chosen & self.active)

    def pad(self, before: Integers, after: Integers, padding: Padding) -> None:
        if not np.count_nonzero((before | after) * self.active[:, None]):
            return
        if isinstance(padding.fill, Value):
            self._late_fill = padding.fill
        self.image.pad(
            before, after, self.active, padding.border, () if isinstance(padding.fill, Value) else padding.fill
        )
        for track in self.masks:
            track.pad(before, after, self.active, padding.border, (padding.mask_fill,))

    def resize(self, sizes: Integers, resampling: Resampling) -> None:
        old = self.sizes
        sizes = self._if_active(sizes, old)
        self.require(sizes > 0, "and resizing would leave no pixel. Ask for a larger size")
        changed = (sizes != old).any(1)
        windows = self.image.resample(sizes, resampling.image, changed)
        if self._drafted:
            windows[p.EXTENT], self._drafted = self._drafted[1], None
        if resampling.short:
            windows[p.DETAIL] = 1
        lost = old - sizes
        if resampling.pillow and _PILLOW >= (13, 0):
            windows[p.EARLY, :, 0] = lost[:, 0] > np.maximum(0, 2 * lost[:, 1])
        elif resampling.pillow and _PILLOW >= (12, 2):
            windows[p.EARLY, :, 0] = (lost[:, 0] > 0) & (old[:, 0] > 100 * old[:, 1])
        for track in self.masks:
            track.resample(sizes, resampling.mask, changed)

    def blur(self, sigmas: Floats, radii: Integers) -> None:
        windows = self.image.resample(self.sizes, p.GAUSSIAN, self.active)
        windows[p.DETAIL], windows[p.RADIUS] = sigmas[:, None], self._if_active(radii, 0)

    def add_effect(self, code: int | Integers, **fields: ArrayLike) -> None:
        """``fields`` are those of `parameters.EFFECT`, for all samples or for each."""
        effects = np.zeros(len(self.active), p.EFFECT)
        effects["code"] = code * self.active
        for name, values in fields.items():
            effects[name] = values
        self.image.add_effect(effects)

    def overwrite(self, corners: Integers, sizes: Integers, value: Value, seeds: Keys) -> None:
        self._patches.append(Patch(corners, corners + self._if_active(sizes, 0), value, seeds))

    def patches(self) -> list[Patch]:
        if self._late_fill is None:
            return self._patches
        (begin, end), sizes = self.image.unpadded(), self.sizes
        borders = [
            Patch(start, stop, self._late_fill)
            for along in np.eye(2, dtype=bool)
            for start, stop in ((0 * sizes, np.where(along, begin, sizes)), (end * along, sizes))
        ]
        return borders + self._patches
