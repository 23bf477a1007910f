"""Operations that move pixels. A mask moves with its image."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageOps
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ..kernels import parameters as p
from ..kernels import whole_pictures
from ..kernels.parameters import Bytes, Flags, Integers
from . import nearest
from .form import Fill
from .op import Op, Pairs, shown, spelled
from .passes import PassBuilder

BORDERS = {"constant": p.CONSTANT, "edge": p.EDGE, "reflect": p.REFLECT, "symmetric": p.SYMMETRIC}

_BORDER_NAMES = {code: name for name, code in BORDERS.items()}
_FILTER_NAMES = {p.ALIASED: "aliased", p.BILINEAR: "bilinear", p.BICUBIC: "bicubic", p.LANCZOS: "lanczos"}
_PILLOW = tuple(int(number) for number in PIL.__version__.split(".")[:2])


@dataclass(slots=True, repr=False, eq=False)
class Crop(Op):
    """Keep the window of ``size`` whose top left pixel is ``corner``. It must lie within the picture."""

    corner: Pairs
    size: Pairs

    PER_SAMPLE: ClassVar = {"corner": 1, "size": 1}
    RANK: ClassVar = 0
    EXACT: ClassVar = True

    def size_after(self, sizes: Integers) -> Pairs:
        return self.size

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        builder.crop(np.asarray(self.corner), np.asarray(self.size), active)

    def reference(self, image: PIL.Image.Image) -> Any:
        (top, left), (height, width) = self.corner, self.size
        return image.crop((left, top, left + width, top + height))

    def for_masks(self) -> Op:
        return self

    def __repr__(self) -> str:
        return f"Crop(corner={shown(self.corner)}, size={shown(self.size)})"


@dataclass(slots=True, repr=False, eq=False)
class Flip(Op):
    """Reverse the rows (``axis`` 0) or the columns (1)."""

    axis: int

    RANK: ClassVar = 1
    EXACT: ClassVar = True

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        builder.flip(self.axis, active)

    def reference(self, image: PIL.Image.Image) -> Any:
        return PIL.ImageOps.mirror(image) if self.axis else PIL.ImageOps.flip(image)

    def for_masks(self) -> Op:
        return self

    @property
    def settings(self) -> Hashable:
        return self.axis

    def __repr__(self) -> str:
        return f"Flip({'horizontal' if self.axis else 'vertical'})"


@dataclass(slots=True, repr=False, eq=False)
class Transpose(Op):
    """Swap rows and columns. With a `Flip`, that is a quarter turn."""

    READS_ALL: ClassVar = True
    EXACT: ClassVar = True

    def size_after(self, sizes: Integers) -> Pairs:
        return sizes[:, ::-1]

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        def transposed(pixels: Bytes, sample: int) -> Bytes:
            if not active[sample]:
                return pixels
            height, width, channels = pixels.shape
            out = np.empty((width, height, channels), np.uint8)
            whole_pictures.transpose(pixels, out)
            return out

        builder.call(transposed, np.where(active[:, None], builder.sizes[:, ::-1], builder.sizes))

    def reference(self, image: PIL.Image.Image) -> Any:
        return image.transpose(PIL.Image.Transpose.TRANSPOSE)

    def for_masks(self) -> Op:
        return self


@dataclass(slots=True, repr=False, eq=False)
class Reduce(Op):
    """Average blocks of ``factor`` pixels, as ``Image.reduce`` does. Those at the far edges may be smaller."""

    factor: Pairs

    PER_SAMPLE: ClassVar = {"factor": 1}
    READS_ALL: ClassVar = True

    def size_after(self, sizes: Integers) -> Pairs:
        return -(-sizes // np.maximum(self.factor, 1))  # Samples that it doesn't apply to have a factor of 0.

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        factors = np.where(active[:, None], self.factor, 1)
        sizes = -(-builder.sizes // factors)

        def reduced(pixels: Bytes, sample: int) -> Bytes:
            out = np.empty((*sizes[sample], pixels.shape[2]), np.uint8)
            whole_pictures.reduce(pixels, factors[sample, 0], factors[sample, 1], out)
            return out

        builder.call(reduced, sizes)

    def reference(self, image: PIL.Image.Image) -> Any:
        return image.reduce((int(self.factor[1]), int(self.factor[0])))

    def for_masks(self) -> Op:
        """Without it, the ops that follow would reach outside the mask."""
        raise NotImplementedError("Ids can't be averaged.")


class Resampling(NamedTuple):
    """How a resize works out its pixels, down to the rounding of the library that it stands for."""

    image: int | str  # A filter of `kernels.parameters`, or a backend of `nearest.positions`.
    mask: str  # Such a backend.
    pillow: bool = False  # Take the axes in Pillow's order, which decides how levels are rounded.
    short: bool = False  # Round the weights to 16 bits, as torch does for uint8.

    @property
    def key(self) -> str:
        """Its part of a cache's name."""
        arithmetic = "Pillow's order" if self.pillow else "16-bit weights" if self.short else "width first"
        image = f"nearest {self.image}" if isinstance(self.image, str) else _FILTER_NAMES[self.image]
        return f"{image}, {arithmetic}, mask {self.mask}"


@dataclass(slots=True, repr=False, eq=False)
class Resize(Op):
    """Resample the picture to ``size``: all of it or, as Pillow can, the box of ``extent`` from ``start``."""

    size: Pairs
    resampling: Resampling
    filter: Any = 0  # Unless it is 0, it replaces the filter of ``resampling``.
    extent: Any = (0.0, 0.0)  # 0 for all. A picture that the decoder shrank and rounded up has its exact size here.
    start: Any = (0.0, 0.0)

    PER_SAMPLE: ClassVar = {"size": 1, "filter": 0, "extent": 1, "start": 1}
    RANK: ClassVar = 2

    @property
    def is_exact(self) -> bool:
        return (self.resampling.pillow or isinstance(self.resampling.image, str)) and not np.any(self.extent)

    def size_after(self, sizes: Integers) -> Pairs:
        return self.size

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        old = builder.sizes
        new = np.where(active[:, None], self.size, old)
        changed = (new != old).any(1)
        if has_boxes := np.count_nonzero(self.extent):
            boxed = active[:, None] & (np.asarray(self.extent) > 0)
            start, extent = boxed * self.start, np.where(boxed, self.extent, old)
            changed |= ((start != 0) | (extent != old)).any(1)
        geometry = builder.resample(new, self.resampling.image, changed)
        if np.count_nonzero(self.filter):
            geometry[p.FILTER] = np.where(changed, self.filter, p.COPY)[:, None]
        if has_boxes:
            geometry[p.START], geometry[p.EXTENT] = start, extent
        if self.resampling.short:
            geometry[p.DETAIL] = 1
        lost = old - new
        if self.resampling.pillow and _PILLOW >= (13, 0):
            geometry[p.EARLY, :, 0] = lost[:, 0] > np.maximum(0, 2 * lost[:, 1])
        elif self.resampling.pillow and _PILLOW >= (12, 2):
            geometry[p.EARLY, :, 0] = (lost[:, 0] > 0) & (old[:, 0] > 100 * old[:, 1])

    def reference(self, image: PIL.Image.Image) -> Any:
        (height, width), kind = map(int, self.size), self.filter or self.resampling.image
        if isinstance(kind, str):
            return nearest.resized(kind, image, height, width)
        mode = "bilinear" if kind == p.ALIASED else _FILTER_NAMES[kind]
        if self.resampling.pillow:
            (top, left), (bottom, right) = self.start, np.add(self.start, self.extent)
            box = (left, top, right, bottom) if any(self.extent) else None
            return image.resize((width, height), PIL.Image.Resampling[mode.upper()], box)
        levels = functional.pil_to_tensor(image)
        levels = levels if self.resampling.short else levels.float()
        resized = functional.resize(levels, [height, width], InterpolationMode(mode), antialias=kind != p.ALIASED)
        return functional.to_pil_image(resized.float().round().clamp(0, 255).byte())

    def for_masks(self) -> Op:
        return Resize(self.size, Resampling(self.resampling.mask, self.resampling.mask))

    @property
    def settings(self) -> Hashable:
        return self.resampling

    def __repr__(self) -> str:
        kind = self.filter if np.ndim(self.filter) == 0 and self.filter else self.resampling.image
        return f"Resize(size={shown(self.size)}, {_FILTER_NAMES.get(kind, 'nearest')})"  # type: ignore[arg-type]


class Padding(NamedTuple):
    """What a `Pad` fills its margins with."""

    border: int  # One of BORDERS.
    fill: tuple[int, ...] | Fill  # A level for each of three channels, or floats that no level stands for.
    mask_fill: int

    @property
    def key(self) -> str:
        """Its part of a cache's name."""
        levels = "late" if isinstance(self.fill, Fill) else spelled(*self.fill)
        return f"{_BORDER_NAMES[self.border]} {levels}, mask {self.mask_fill}"


@dataclass(slots=True, repr=False, eq=False)
class Pad(Op):
    """Add margins: ``before`` above and to the left, and ``after`` below and to the right. No margin is negative."""

    before: Pairs
    after: Pairs
    padding: Padding

    PER_SAMPLE: ClassVar = {"before": 1, "after": 1}
    RANK: ClassVar = 3
    EXACT: ClassVar = True

    def size_after(self, sizes: Integers) -> Pairs:
        return sizes + self.before + self.after

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        before, after, (border, fill, _) = np.asarray(self.before), np.asarray(self.after), self.padding
        if np.count_nonzero((before | after) * active[:, None]):
            builder.pad(before, after, active, border, fill)

    def reference(self, image: PIL.Image.Image) -> Any:
        """A fill that no level stands for is black here. `Erase.reference` tells how such values are written."""
        (top, left), (bottom, right), (border, fill, _) = self.before, self.after, self.padding
        levels = [0] if isinstance(fill, Fill) else list(fill[: len(image.getbands())])
        return functional.pad(image, list(map(int, (left, top, right, bottom))), levels, _BORDER_NAMES[border])

    def for_masks(self) -> Op:
        return replace(self, padding=self.padding._replace(fill=(self.padding.mask_fill,)))

    def does_nothing(self) -> bool:
        return not (any(self.before) or any(self.after))

    @property
    def settings(self) -> Hashable:
        return self.padding

    def __repr__(self) -> str:
        return f"Pad(before={shown(self.before)}, after={shown(self.after)}, {_BORDER_NAMES[self.padding.border]})"
