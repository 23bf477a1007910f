"""timm's crops, resizes, conversions and erasing."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ....kernels.parameters import Floats, Integers
from ....ops.form import Fill, Form, Stage
from ....ops.geometry import Crop, Pad, Padding, Resampling, Resize
from ....ops.op import OpList, spelled
from ....ops.tensors import Erase
from ....sampling.draws import Draws
from ... import choices
from ...choices import Range
from ...rule import Fused, Unfusable, named_rule
from ..torchvision.conversion import to_dtype
from ..torchvision.geometry import Pair, centre_cropping, unless_late
from ..torchvision.options import padding_of, resampling_of, size_of, whole_numbers
from ..torchvision.resizing import crop_headroom
from .probe import vouch

_MODULE = "timm.data.transforms"


def _resamplings(step: Any, form: Form) -> list[Resampling]:
    """Those among which each sample draws one."""
    modes = step.interpolation if isinstance(step.interpolation, tuple | list) else [step.interpolation]
    found = [resampling_of(SimpleNamespace(interpolation=mode, antialias=True), form) for mode in modes]
    if not found or (len(found) > 1 and any(isinstance(each.image, str) for each in found)):
        raise Unfusable("it is fused with one interpolation, or with several that are not nearest")
    return found


def _resize(ops: OpList, draws: Draws | None, sizes: Integers, resamplings: list[Resampling]) -> None:
    filters: Any = 0
    if draws and len(resamplings) > 1:
        filters = np.array([each.image for each in resamplings])[draws.below(np.array([len(resamplings)]))[:, 0]]
    ops.add(Resize(sizes, resamplings[0], filters))


@named_rule(f"{_MODULE}.RandomResizedCropAndInterpolation")
def random_resized_crop(step: Any, form: Form) -> Fused:
    vouch(step)
    if len(whole_numbers(step.size)) != 2:
        raise Unfusable("its size is one number, which torchvision takes for the short side; assign two")
    size, scale, ratio, resamplings = size_of(step.size), tuple(step.scale), tuple(step.ratio), _resamplings(step, form)
    action = partial(_resized_crop, size=size, scale=scale, ratio=ratio, resamplings=resamplings)
    return Fused(form, action, "random", crop_headroom(size, scale, np.log(ratio).tolist(), resamplings[0]))


def _resized_crop(
    ops: OpList, draws: Draws, size: Pair, scale: Range, ratio: Range, resamplings: list[Resampling]
) -> None:
    ops.add(Crop(*choices.resized_crop_boxes(draws, ops.sizes, scale, np.log(ratio).tolist(), ratio)))
    _resize(ops, draws, np.array(size), resamplings)


@named_rule(f"{_MODULE}.ResizeKeepRatio")
def resize_keep_ratio(step: Any, form: Form) -> Fused:
    vouch(step)
    size, longest, resamplings = size_of(step.size), float(step.longest), _resamplings(step, form)
    scaling = float(step.random_scale_prob), tuple(step.random_scale_range), bool(step.random_scale_area)
    stretching = float(step.random_aspect_prob), np.log(step.random_aspect_range).tolist()

    def resize(ops: OpList, draws: Draws | None = None) -> None:
        ratios = ops.sizes / size
        ratio = ratios.max(1, keepdims=True) * longest + ratios.min(1, keepdims=True) * (1.0 - longest)
        factors = _factors(draws, *scaling, *stretching) if draws else 1.0
        _resize(ops, draws, np.rint(ops.sizes * factors / ratio).astype(np.int64), resamplings)

    if scaling[0] > 0 or stretching[0] > 0 or len(resamplings) > 1:
        return Fused(form, resize, "random")
    return Fused(form, resize, key=f"keep_ratio({spelled(*size)}, longest {longest!r}, {resamplings[0].key})")


def _factors(draws: Draws, scaled: float, scale: Range, by_area: bool, stretched: float, log_aspect: Range) -> Floats:
    chosen, factor = draws.chance(scaled), draws.between(*scale)
    factor = np.where(chosen, 1.0 / np.sqrt(factor) if by_area else factor, 1.0)
    aspect = np.where(draws.chance(stretched), np.sqrt(np.exp(draws.between(*log_aspect))), 1.0)
    return np.array([factor / aspect, factor * aspect]).T


@named_rule(f"{_MODULE}.CenterCropOrPad")
def center_crop_or_pad(step: Any, form: Form) -> Fused:
    vouch(step)
    return centre_cropping(size_of(step.size), form, fill=step.fill, mode=step.padding_mode)


@named_rule(f"{_MODULE}.RandomCropOrPad")
def random_crop_or_pad(step: Any, form: Form) -> Fused:
    vouch(step)
    form, padding = padding_of(form, step.fill, 0, step.padding_mode)
    return Fused(form, partial(_crop_or_pad, size=size_of(step.size), padding=padding), "random")


def _crop_or_pad(ops: OpList, draws: Draws, size: Pair, padding: Padding) -> None:
    room = ops.sizes - size
    offsets, lacking = draws.below(np.abs(room) + 1), room < 0
    ops.add(Pad(offsets * lacking, (-room - offsets) * lacking, padding))
    ops.add(Crop(offsets * ~lacking, np.array(size)))


@named_rule(f"{_MODULE}.TrimBorder")
def trim_border(step: Any, form: Form) -> Fused:
    vouch(step)
    (border,) = whole_numbers(step.border_size)
    return Fused(form, partial(_trim, border=border), unless_late(form), key=f"trim({border})")


def _trim(ops: OpList, border: int) -> None:
    ops.require(ops.sizes > 2 * border, "and TrimBorder would leave no pixel. Use a smaller border_size")
    ops.add(Crop(np.array([border, border]), ops.sizes - 2 * border))


def _as_tensor(form: Form, dtype: torch.dtype, scaled: bool) -> Fused:
    return to_dtype(SimpleNamespace(dtype=dtype, scale=scaled), form.with_image(container=torch.Tensor))


@named_rule(f"{_MODULE}.MaybeToTensor", f"{_MODULE}.MaybePILToTensor", until=Stage.FINISHED)
def maybe_to_tensor(step: Any, form: Form) -> Fused:
    vouch(step)
    if not form.image.pil:
        return Fused(form)
    dtype = torch.get_default_dtype() if type(step).__name__ == "MaybeToTensor" else torch.uint8
    return _as_tensor(form, dtype, scaled=True)


@named_rule(f"{_MODULE}.ToTensor", f"{_MODULE}.ToNumpy")
def to_unscaled(step: Any, form: Form) -> Fused:
    vouch(step)
    if not form.image.pil:
        raise Unfusable("it is given a tensor")
    if type(step).__name__ == "ToNumpy":
        return Fused(form.with_image(container=np.ndarray).at(Stage.FINISHED))
    return _as_tensor(form, step.dtype, scaled=False)


@named_rule("timm.data.random_erasing.RandomErasing", until=Stage.PATCHED)
def random_erasing(step: Any, form: Form) -> Fused:
    vouch(step)
    noise = step.per_pixel or step.rand_color
    if form.image.pil or (noise and not form.image.floating):
        raise Unfusable("it is fused only on a tensor, and with random values on a float tensor")
    low, high = whole_numbers((step.min_count, step.max_count))
    if torch.device(step.device).type != "cpu" or low > high:
        raise Unfusable('it is fused with device="cpu", and counts in rising order')
    value = Fill(None if noise else (0.0,) * 3, form.image, per_pixel=bool(step.per_pixel))
    shapes = (float(step.min_area), float(step.max_area)), tuple(step.log_aspect_ratio)
    action = partial(_erase, value=value, probability=float(step.probability), low=low, high=high, shapes=shapes)
    return Fused(form.at(Stage.PATCHED), action, "random")


def _erase(
    ops: OpList, draws: Draws, value: Fill, probability: float, low: int, high: int, shapes: tuple[Range, Range]
) -> None:
    counts = draws.chance(probability)[:, None] * (low + draws.below(np.array([high + 1 - low])))
    for number in range(high):
        corners, sizes = choices.erased_boxes(draws, ops.sizes, *shapes, parts=np.maximum(counts, 1))
        ops.add(Erase(corners, sizes * (number < counts), value, draws.seeds()))
