"""Steps that resample."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from ...._compat import step_settings
from ....kernels.parameters import ALIASED, Floats, Integers
from ....ops.form import Form
from ....ops.geometry import Crop, Resampling, Resize
from ....ops.op import OpList, spelled
from ....sampling.draws import Draws
from ...choices import Range, resized_crop_boxes
from ...rule import Fused, Headroom, Unfusable, is_v2, named_rule, rule
from .conversion import normalize, to_float
from .geometry import Pair, centre_cropping
from .options import resampling_of, size_of, whole_numbers


def resized_sizes(sizes: Integers, size: tuple[Any, ...], max_size: int | None = None) -> Integers:
    """torchvision's arithmetic, for a ``size`` of two sides, of the short side, or empty."""
    if len(size) == 2:
        return np.broadcast_to(size, sizes.shape)
    short, long = sizes.min(1), sizes.max(1)
    new_short, new_long = (size[0], size[0] * long // short) if size else (short, long)
    if max_size is not None:
        capped = new_long > max_size if size else True
        new_short = np.where(capped, max_size * new_short // new_long, new_short)
        new_long = np.where(capped, max_size, new_long)
    upright = sizes[:, 1] <= sizes[:, 0]
    return np.array([np.where(upright, new_long, new_short), np.where(upright, new_short, new_long)]).T


def _resize_headroom(sizes: Integers, size: tuple[int, ...], max_size: int | None = None) -> Floats:
    headroom: Floats = (sizes / np.maximum(resized_sizes(sizes, size, max_size), 1)).min(1)
    return headroom


def _smooth(resampling: Resampling) -> bool:
    """Sampling without antialiasing picks single pixels, so the decoder may not average them first."""
    return not isinstance(resampling.image, str) and resampling.image != ALIASED


@rule("Resize")
def resize(step: Any, form: Form) -> Fused:
    size = () if step.size is None else whole_numbers(step.size)
    max_size = None if step.max_size is None else whole_numbers(step.max_size)[0]
    if len(size) > 2 or 0 in size or (max_size is not None and size and (len(size) == 2 or max_size <= size[0])):
        raise Unfusable("torchvision refuses this size")
    return _resizing(size, max_size, resampling_of(step, form), form)


def _resizing(size: tuple[int, ...], max_size: int | None, resampling: Resampling, form: Form) -> Fused:
    target = spelled(*size) + ("" if max_size is None else f" up to {max_size}")
    headroom = Headroom(partial(_resize_headroom, size=size, max_size=max_size), f"resize({target})")
    action, key = (
        partial(_resize, size=size, max_size=max_size, resampling=resampling),
        f"resize({target}, {resampling.key})",
    )
    return Fused(form, action, headroom=headroom if _smooth(resampling) else None, key=key)


def _resize(ops: OpList, size: tuple[int, ...], max_size: int | None, resampling: Resampling) -> None:
    sizes, extent = ops.sizes_before_draft()
    ops.add(Resize(resized_sizes(sizes, size, max_size), resampling, extent=extent))


def log_ratio_of(step: Any) -> tuple[float, ...]:
    return step_settings.log_ratio(step) if is_v2(step) else tuple(map(math.log, step.ratio))


@rule("RandomResizedCrop")
def random_resized_crop(step: Any, form: Form) -> Fused:
    if len(whole_numbers(step.size)) != 2:
        raise Unfusable("its size was set to one number, which torchvision takes for the short side; assign two")
    resampling = resampling_of(step, form, "cropped-mask")
    size, scale, log_ratio, ratio = size_of(step.size), tuple(step.scale), log_ratio_of(step), tuple(step.ratio)
    action = partial(_resized_crop, size=size, scale=scale, log_ratio=log_ratio, ratio=ratio, resampling=resampling)
    return Fused(form, action, "random", crop_headroom(size, scale, log_ratio, resampling))


def crop_headroom(size: Pair, scale: Range, log_ratio: Range, resampling: Resampling) -> Headroom | None:
    key = f"resized_crop({spelled(*size, min(scale), *log_ratio)})"
    headroom = Headroom(partial(_crop_headroom, size=size, scale=scale, log_ratio=log_ratio), key)
    return headroom if _smooth(resampling) else None


def _resized_crop(
    ops: OpList, draws: Draws, size: Pair, scale: Range, log_ratio: Range, ratio: Range, resampling: Resampling
) -> None:
    ops.add(Crop(*resized_crop_boxes(draws, ops.sizes, scale, log_ratio, ratio)))
    ops.add(Resize(np.array(size), resampling))


def _crop_headroom(sizes: Integers, size: Pair, scale: Range, log_ratio: Range) -> Floats:
    """For the smallest box that can be drawn, so that one shrunken image serves every epoch."""
    slimmest = np.exp([-max(log_ratio), min(log_ratio)])
    drawn = np.sqrt(sizes.prod(1, keepdims=True) * min(scale) * slimmest)
    headroom: Floats = (np.minimum(drawn, np.minimum(sizes, sizes[:, ::-1] * slimmest)) / size).min(1)
    return headroom


@rule(v2.RandomResize)
def random_resize(step: Any, form: Form) -> Fused:
    low, high = whole_numbers((step.min_size, step.max_size))
    if low >= high:
        raise Unfusable("torchvision refuses these sizes")
    return Fused(form, partial(_random_resize, low=low, high=high, resampling=resampling_of(step, form)), "random")


def _random_resize(ops: OpList, draws: Draws, low: int, high: int, resampling: Resampling) -> None:
    shorts = low + draws.below(np.array([high - low]))[:, 0]
    ops.add(Resize(resized_sizes(ops.sizes, (shorts,)), resampling))


@rule(v2.ScaleJitter)
def scale_jitter(step: Any, form: Form) -> Fused:
    width, height = size_of(step.target_size)  # torchvision pairs the first number with the width.
    scale, resampling = tuple(step.scale_range), resampling_of(step, form)
    return Fused(form, partial(_scale_jitter, target=(height, width), scale=scale, resampling=resampling), "random")


def _scale_jitter(ops: OpList, draws: Draws, target: Pair, scale: Range, resampling: Resampling) -> None:
    factors = np.float32((target / ops.sizes).min(1)) * np.float32(draws.between(*scale))
    ops.add(Resize((ops.sizes.astype(np.float32) * np.c_[factors]).astype(np.int64), resampling))


@rule(v2.RandomShortestSize)
def random_shortest_size(step: Any, form: Form) -> Fused:
    shorts, longest = whole_numbers(step.min_size), math.inf if step.max_size is None else float(step.max_size)
    if not shorts:
        raise Unfusable("it has no min_size")
    action = partial(_shortest_size, shorts=np.array(shorts), longest=longest, resampling=resampling_of(step, form))
    return Fused(form, action, "random")


def _shortest_size(ops: OpList, draws: Draws, shorts: Integers, longest: float, resampling: Resampling) -> None:
    sizes, short = ops.sizes, shorts[draws.below(np.array([len(shorts)]))]
    factors = np.minimum(short / sizes.min(1, keepdims=True), longest / sizes.max(1, keepdims=True))
    ops.add(Resize((sizes * factors).astype(np.int64), resampling))


@named_rule(step_settings.CLASSIFICATION_PRESET)
def classification_preset(step: Any, form: Form) -> Fused:
    """What ``weights.transforms()`` returns for a classifier."""
    if not form.image.pil:
        raise Unfusable("it is fused only on a PIL image")
    resizing = _resizing(whole_numbers(step.resize_size), None, resampling_of(step, form), form)
    parts = resizing, centre_cropping(size_of(step.crop_size), form)
    form = normalize(step, to_float(form.with_image(container=torch.Tensor), scaled=True)).form
    key = ", ".join(part.key for part in parts)
    return Fused(form, partial(_in_turn, parts=parts), headroom=resizing.headroom, key=key)


def _in_turn(ops: OpList, parts: tuple[Fused, ...]) -> None:
    for part in parts:
        part.draw(ops, None)
