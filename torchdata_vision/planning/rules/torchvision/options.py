"""Reads the options that several steps share."""

import numbers
from typing import Any

from torchvision import tv_tensors

from ...._compat import step_settings
from ....kernels import parameters as p
from ....ops.form import Fill, Form, Stage
from ....ops.geometry import BORDERS, Padding, Resampling
from ...rule import Unfusable, is_v2

PILLOW_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_FILTERS = {"bilinear": p.BILINEAR, "bicubic": p.BICUBIC, "lanczos": p.LANCZOS}


def whole_numbers(value: Any) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(each, numbers.Integral) and int(each) >= 0 for each in values):
        raise Unfusable(f"{value} is negative or not whole")
    return tuple(map(int, values))


def size_of(value: Any) -> tuple[int, int]:
    sides = whole_numbers(value)
    if len(sides) not in (1, 2) or 0 in sides:
        raise Unfusable(f"{value} is not a size")
    return sides[0], sides[-1]


def per_channel(value: Any, form: Form) -> tuple[float, ...]:
    values = [value] if isinstance(value, numbers.Real) else list(value)
    if len(values) not in (1, form.image.channels):
        raise Unfusable(f"it has {len(values)} values for {form.image.channels} channels")
    return tuple(map(float, values * 3))[:3]


def interpolation_of(step: Any) -> str:
    mode = step.interpolation
    return str(PILLOW_MODES.get(mode) if isinstance(mode, int) else getattr(mode, "value", mode))


def resampling_of(step: Any, form: Form, mask_backend: str = "mask") -> Resampling:
    mode = interpolation_of(step)
    mask = f"{mask_backend}:{'nearest-exact' if mode == 'nearest-exact' else 'nearest'}"
    if mode in ("nearest", "nearest-exact"):
        return Resampling("pillow" if form.image.pil else f"tensor:{mode}", mask)
    if mode not in _FILTERS:
        raise Unfusable(f"{mode} interpolation has no kernel")
    if form.image.pil:
        return Resampling(_FILTERS[mode], mask, pillow=True)
    short = is_v2(step) and not form.image.floating  # v1 goes through floats.
    if mode == "bilinear":
        return Resampling(p.BILINEAR if step.antialias else p.ALIASED, mask, short=short)
    if mode == "bicubic" and step.antialias and short:
        return Resampling(p.BICUBIC, mask, short=True)
    raise Unfusable(f"{mode} interpolation is fused on a PIL image; move it before the conversion to a tensor")


def given_fill(step: Any, container: type) -> Any:
    return step_settings.fill(step, container) if is_v2(step) else step.fill


def fill_of(step: Any, container: type) -> Any:
    return 0 if (fill := given_fill(step, container)) is None else fill


def levels_of(fill: Any, form: Form) -> tuple[int, ...]:
    levels = tuple(map(int, per_channel(fill, form)))
    if not all(0 <= level <= 255 for level in levels):
        raise Unfusable(f"the fill {fill} lies outside 0 to 255")
    return levels


def mask_fill_of(form: Form, fill: Any) -> int:
    if form.mask and fill not in range(256):
        raise Unfusable(f"the mask's fill {fill} is not a whole number from 0 to 255")
    return int(fill) if form.mask else 0


def padding_of(form: Form, fill: Any, mask_fill: Any, mode: str = "constant") -> tuple[Form, Padding]:
    """How to pad, and the form afterwards."""
    if mode not in BORDERS or form.output.stage > Stage.OPEN:
        raise Unfusable(
            "it pads an image that was padded as floats" if form.output.stage else f"{mode} is no padding mode"
        )
    border, mask_fill = BORDERS[mode], mask_fill_of(form, mask_fill)
    if not form.image.floating or border != p.CONSTANT:
        return form, Padding(border, levels_of(fill, form), mask_fill)
    values = per_channel(fill, form)
    levels = [(value - shift) / scale for value, scale, shift in zip(values, form.image.scale, form.image.shift)]
    if all(level.is_integer() and 0 <= level <= 255 for level in levels):
        return form, Padding(border, tuple(map(int, levels)), mask_fill)
    return form.at(Stage.PADDED), Padding(border, Fill(values, form.image), mask_fill)


def step_padding(step: Any, form: Form) -> tuple[Form, Padding]:
    return padding_of(form, fill_of(step, form.image.container), fill_of(step, tv_tensors.Mask), step.padding_mode)
