"""Crops, flips and pads."""

from functools import partial
from typing import Any, Literal

import numpy as np
from torchvision import tv_tensors
from torchvision.transforms import v2

from ....kernels import parameters as p
from ....ops.form import Form, Stage
from ....ops.geometry import Crop, Flip, Pad, Padding
from ....ops.op import OpList, spelled
from ....sampling.draws import Draws
from ... import choices
from ...rule import Fused, Unfusable, is_v2, rule
from .options import fill_of, padding_of, size_of, step_padding, whole_numbers

Pair = tuple[int, int]


def unless_late(form: Form) -> Literal["fixed", "late"]:
    return "late" if form.output.stage else "fixed"


@rule("RandomHorizontalFlip", "RandomVerticalFlip", until=Stage.PADDED)
def flip(step: Any, form: Form) -> Fused:
    axis = int("Horizontal" in type(step).__name__)
    return Fused(form, partial(_flip, axis=axis, probability=float(step.p)), "random")


def _flip(ops: OpList, draws: Draws, axis: int, probability: float) -> None:
    ops.add(Flip(axis), draws.chance(probability))


def _margins(padding: Any) -> tuple[Pair, Pair]:
    sides = whole_numbers(padding)
    if len(sides) not in (1, 2, 4):
        raise Unfusable(f"{padding} is no padding")
    left, top, right, bottom = (sides * 4)[:4]
    return (top, left), (bottom, right)


@rule("Pad")
def pad(step: Any, form: Form) -> Fused:
    form, padding = step_padding(step, form)
    before, after = margins = _margins(step.padding)
    key = f"pad({spelled(*before, *after)}, {padding.key})"
    return Fused(form, partial(_pad, margins=margins, padding=padding), unless_late(form), key=key)


def _pad(ops: OpList, margins: tuple[Pair, Pair], padding: Padding) -> None:
    ops.add(Pad(np.array(margins[0]), np.array(margins[1]), padding))


@rule("CenterCrop")
def center_crop(step: Any, form: Form) -> Fused:
    return centre_cropping(size_of(step.size), form)


def centre_cropping(size: Pair, form: Form, floored: bool = False, fill: Any = 0, mode: str = "constant") -> Fused:
    form, padding = padding_of(form, fill, 0, mode)
    key = f"centre_crop({spelled(*size)}, {'floored' if floored else 'rounded'}, {padding.key})"
    return Fused(form, partial(_crop_centre, size=size, padding=padding, floored=floored), unless_late(form), key=key)


def _crop_centre(ops: OpList, size: Pair, padding: Padding, floored: bool) -> None:
    lacking = np.maximum(size - ops.sizes, 0)
    ops.add(Pad(lacking // 2, lacking - lacking // 2, padding))
    margins = ops.sizes - size
    ops.add(Crop(margins // 2 if floored else np.rint(margins / 2).astype(np.int64), np.array(size)))


@rule("RandomCrop", until=Stage.PADDED)
def random_crop(step: Any, form: Form) -> Fused:
    size = size_of(step.size)
    if not (step.padding or step.pad_if_needed):
        return Fused(form, partial(_random_crop, size=size), "random")
    sides: Any = step.padding or 0
    if is_v2(step) and sides:  # v2 keeps them as left, right, top, bottom.
        sides = sides[0], sides[2], sides[1], sides[3]
    form, padding = step_padding(step, form)
    # v1 pads twice, which matters only where the second padding mirrors the first.
    twice = not is_v2(step) and padding.border != p.CONSTANT
    margins, grow = _margins(sides), bool(step.pad_if_needed)
    action = partial(_padded_crop, size=size, margins=margins, padding=padding, grow=grow, twice=twice)
    return Fused(form, action, "random")


def _padded_crop(
    ops: OpList, draws: Draws, size: Pair, margins: tuple[Pair, Pair], padding: Padding, grow: bool, twice: bool
) -> None:
    before, after = np.array(margins[0]), np.array(margins[1])
    if grow:
        lacking = np.maximum(size - ops.sizes - before - after, 0)
        if twice:
            ops.add(Pad(before, after, padding))
        before, after = (lacking, lacking) if twice else (before + lacking, after + lacking)
    ops.add(Pad(before, after, padding))
    _random_crop(ops, draws, size)


def _random_crop(ops: OpList, draws: Draws, size: Pair) -> None:
    sides = np.array(size)
    room = ops.sizes - sides
    ops.require(room >= 0, f"smaller than RandomCrop's {size}. Resize it first, or pass pad_if_needed=True")
    ops.add(Crop(draws.below(room + 1), sides))


@rule(v2.RandomZoomOut)
def random_zoom_out(step: Any, form: Form) -> Fused:
    if min(step.side_range) < 1:
        raise Unfusable("its side_range begins below 1")
    form, padding = padding_of(form, fill_of(step, form.image.container), fill_of(step, tv_tensors.Mask))
    action = partial(_zoom_out, side_range=tuple(step.side_range), probability=float(step.p), padding=padding)
    return Fused(form, action, "random")


def _zoom_out(ops: OpList, draws: Draws, side_range: choices.Range, probability: float, padding: Padding) -> None:
    chosen = draws.chance(probability)[:, None]
    before, after = choices.zoomed_margins(draws, ops.sizes, side_range)
    ops.add(Pad(before * chosen, after * chosen, padding))
