"""What conversions and arithmetic have made of each level. The library's own function works that out, on a table."""

import functools
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..ops.form import Form, ImageField, Stage
from ..ops.tensors import Convert, converting
from ..transforms.delivery import HALVES

_ROUNDING = 2.0**-21  # Four units in the last place of a float32.


class Constant(NamedTuple):
    """A tensor with one number, or one for each channel, in a form that can be a key."""

    numbers: tuple[float, ...]
    dtype: torch.dtype
    has_axes: bool  # A tensor without any has less say in the type of a result.

    def tensor(self) -> torch.Tensor:
        return torch.tensor(self.numbers, dtype=self.dtype, device="cpu").view((-1, 1, 1) if self.has_axes else ())


@dataclass(frozen=True, eq=False)
class ValueTable:
    """The value of each of the 256 levels in each channel: floats, or else the levels themselves as uint8."""

    values: torch.Tensor  # C×1×256, which is an image to torchvision. Nobody may write to it.

    @functools.cached_property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    def then(self, function: Callable[..., torch.Tensor], *arguments: Hashable) -> "ValueTable | None":
        """The table after ``function(tensor, *arguments)``, which must be linear and treat all pixels alike.

        None if the function raises, or gives a type that the kernels don't write.
        """
        return _then(self, torch.get_default_dtype(), function, *arguments)

    @functools.cached_property
    def units(self) -> ImageField | None:
        """The table as a scale and a shift for each channel, if those give it to within float32's rounding."""
        channels = len(self.values)
        if self.dtype != torch.float32:
            return ImageField(channels, torch.Tensor) if self.dtype == torch.uint8 else None
        values = self.values[:, 0].numpy().astype(np.float64)
        scale, shift = (values[:, 255] - values[:, 0]) / 255, values[:, 0]
        error = np.abs(np.arange(256) * scale[:, None] + shift[:, None] - values).max(1)
        if not (np.isfinite(values).all() and scale.all() and (error <= _ROUNDING * np.abs(values).max(1)).all()):
            return None
        return ImageField(
            channels, torch.Tensor, self.dtype, *(tuple(each.tolist() * 3)[:3] for each in (scale, shift))
        )

    @functools.cached_property
    def linear(self) -> Convert:
        """The quickest conversion, to which the rules can add others. It may round the last bits otherwise."""
        return converting(Form(self.units)) if self.units else self._by_looking_up()

    @functools.cached_property
    def exact(self) -> Convert:
        """The conversion that gives the table's very bits."""
        is_exact = self.dtype == torch.uint8 or torch.equal(self.linear.table, self.values[:, 0])
        return self.linear if is_exact else self._by_looking_up()

    def _by_looking_up(self) -> Convert:
        levels = Form(ImageField(len(self.values), torch.Tensor, torch.float32))
        return converting(levels.at(Stage.ROUNDED, pointwise=(self.look_up,), dtype=self.dtype))

    def look_up(self, levels: torch.Tensor) -> torch.Tensor:
        """The values of C×H×W levels of any type."""
        return self.values[:, 0].gather(1, levels.flatten(1).long()).view(levels.shape)


@functools.cache
def levels(channels: int) -> ValueTable:
    """The table of a uint8 tensor that holds a picture's levels."""
    return ValueTable(torch.from_numpy(np.tile(np.arange(256, dtype=np.uint8), (channels, 1, 1))))


@functools.lru_cache(256, typed=True)
def _then(
    before: ValueTable, default_dtype: torch.dtype, function: Callable[..., torch.Tensor], *arguments: Any
) -> ValueTable | None:
    try:
        plain = (each.tensor() if type(each) is Constant else each for each in arguments)
        values = Context().run(function, before.values, *plain)  # The function may be hooked.
    except (TypeError, ValueError, RuntimeError, OverflowError):  # The library says so itself, on the real tensor.
        return None
    if values.shape != before.values.shape or not values.is_cpu:
        return None
    if values.dtype == torch.uint8:
        return own if torch.equal(values, (own := levels(len(values))).values) else None
    return ValueTable(values) if values.dtype in (torch.float32, *HALVES) else None
