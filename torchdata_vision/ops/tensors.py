"""Operations on the finished output: its conversion to a tensor, and rectangles that are written over it."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torchvision.transforms.v2 import functional

from ..kernels.parameters import Flags, Singles
from ..memory.buffers import as_array
from ..memory.narrowed import Narrowed
from .form import Fill, Finishing, Form, ImageField
from .op import Op, Pairs, shown
from .passes import PassBuilder


@dataclass(repr=False, eq=False)
class Convert(Op):
    """``ToTensor``, ``Normalize`` and their kin as one op, which ends a list: levels become a tensor of this form."""

    form: Form

    ON_OUTPUT: ClassVar = True

    @functools.cached_property
    def scaling(self) -> Singles:
        """Each channel's factor in the first row, and what is added in the second."""
        return np.array([self.form.image.scale, self.form.image.shift], np.float32)

    @functools.cached_property
    def table(self) -> torch.Tensor:
        """Channels × 256: the finished value of each level of a float image."""
        scale, shift = torch.from_numpy(self.scaling)[:, : self.form.image.channels, None, None]
        return self.form.output.apply_pointwise(torch.arange(256, device="cpu") * scale + shift)[:, 0].contiguous()

    @property
    def can_wait(self) -> bool:
        """Whether the pictures may be handed on as levels, and converted on a device."""
        image, _, output = self.form
        return image.floating and image.container is not np.ndarray and output.mean_image is None and not output.flat

    @property
    def arithmetic(self) -> Hashable:
        """Conversions that `can_wait` give the same values if this is equal."""
        return self.form.image, self.form.output.pointwise, self.form.dtype

    @functools.cached_property
    def to_levels(self) -> "Convert":
        """The conversion to uint8 with the same layout."""
        image, _, output = self.form
        return Convert(
            Form(ImageField(image.channels, torch.Tensor), None, Finishing(channels_last=output.channels_last))
        )

    def deferred(self, levels: torch.Tensor) -> Narrowed:
        """What stands for its result, given that of `to_levels`."""
        if self.form.output.pointwise:
            return Narrowed(levels, self.form.dtype, table=self.table.clone())
        return Narrowed(
            levels, self.form.dtype, torch.tensor(self.scaling[:, : self.form.image.channels, None, None], device="cpu")
        )

    def of_patch(self, values: NDArray[Any], units: ImageField) -> NDArray[Any]:
        """What it makes of C×H×W values, which are in the units that the image had at an earlier step."""
        image, _, output = self.form
        if units != image:
            gain = np.divide(image.scale, units.scale)[: image.channels, None, None]
            before, after = (np.array(each.shift)[: image.channels, None, None] for each in (units, image))
            values = values * gain + (after - before * gain)
        values = values.astype(np.float32 if image.floating else np.uint8, copy=False)
        return as_array(output.apply_pointwise(torch.from_numpy(values))) if output.pointwise else values

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        """The last pass converts as it writes."""

    def reference(self, image: PIL.Image.Image) -> Any:
        """A C×H×W tensor."""
        tensor, (channels, _, _, scale, shift) = functional.pil_to_tensor(image), self.form.image
        if self.form.image.floating:
            mean, deviation = -np.divide(shift, scale)[:channels], np.reciprocal(scale)[:channels]
            tensor = functional.normalize(tensor.float(), mean.tolist(), deviation.tolist())
        tensor, mean_image = self.form.output.apply_pointwise(tensor), self.form.output.mean_image
        return tensor if mean_image is None else tensor - torch.from_numpy(mean_image)

    def __repr__(self) -> str:
        channels, _, _, scale, shift = image = self.form.image
        is_linear = image.floating and not self.form.output.pointwise
        units = f", level × {shown(scale[:channels])} + {shown(shift[:channels])}" if is_linear else ""
        return f"Convert({self.form.dtype}{units})"


# The same `Convert` for equal forms, so that traces can be grouped by it.
converting: Callable[[Form], Convert] = functools.lru_cache(256)(Convert)  # type: ignore[assignment]


@dataclass(slots=True, repr=False, eq=False)
class Erase(Op):
    """Overwrite a rectangle of the finished output with ``value``, or with noise that follows from ``seed``.

    Only conversions may follow it, since it is applied last.
    """

    corner: Pairs
    size: Pairs
    value: Fill
    seed: Any

    PER_SAMPLE: ClassVar = {"corner": 1, "size": 1, "seed": 0}
    ON_OUTPUT: ClassVar = True

    def _values(self, seed: int, shape: tuple[int, ...]) -> Any:
        if self.value.numbers is None:
            return _noise(seed, shape if self.value.per_pixel else (shape[0], 1, 1))
        return np.array(self.value.numbers)[: shape[0], None, None]

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        seeds = np.broadcast_to(self.seed, active.shape)
        builder.patch(
            self.corner, self.size, active, self.value.image, lambda at, shape: self._values(seeds[at], shape)
        )

    def reference(self, image: Any) -> Any:
        """``image`` is a tensor in the units of ``value``, as `Convert.reference` gives it."""
        values = torch.from_numpy(self._values(self.seed, (len(image), *self.size))).to(image.dtype)
        return functional.erase(image, *map(int, (*self.corner, *self.size)), values)

    def does_nothing(self) -> bool:
        return not all(self.size)

    @property
    def settings(self) -> Hashable:
        return self.value

    def __repr__(self) -> str:
        value = "noise" if self.value.numbers is None else shown(self.value.numbers)
        return f"Erase(corner={shown(self.corner)}, size={shown(self.size)}, {value})"


@dataclass(frozen=True)
class Block:
    """Holds an array, so that blocks of different sizes can be one field of a batch."""

    values: NDArray[Any]


@dataclass(slots=True, repr=False, eq=False)
class Paste(Op):
    """Overwrite a rectangle of the finished output with a C×H×W block, whose values are in these ``units``.

    Only conversions may follow it, since it is applied last.
    """

    corner: Pairs
    size: Pairs
    units: ImageField
    block: Any

    PER_SAMPLE: ClassVar = {"corner": 1, "size": 1, "block": 0}
    ON_OUTPUT: ClassVar = True

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        blocks = np.broadcast_to(self.block, active.shape)
        builder.patch(self.corner, self.size, active, self.units, lambda sample, _: blocks[sample].values)

    def reference(self, image: Any) -> Any:
        """``image`` is a tensor in these units, as `Convert.reference` gives it."""
        return functional.erase(image, *map(int, (*self.corner, *self.size)), torch.tensor(self.block.values))

    @property
    def settings(self) -> Hashable:
        return self.units

    def __repr__(self) -> str:
        return f"Paste(corner={shown(self.corner)}, size={shown(self.size)})"


@functools.cache
def _normal_quantiles() -> Singles:
    middles = (torch.arange(1 << 16, dtype=torch.float64, device="cpu") + 0.5) / (1 << 16)
    quantiles: Singles = torch.special.ndtri(middles).float().numpy()
    return quantiles


def _noise(seed: int, shape: tuple[int, ...]) -> Singles:
    """Standard normal, in 65,536 equally likely values. NumPy's own would cost more than the picture's resize."""
    count = math.prod(shape)
    ranks = np.random.PCG64(seed).random_raw(count // 4 + 1).view(np.uint16)
    return _normal_quantiles().take(ranks[:count].reshape(shape), mode="wrap")
