"""The steps that the presets and the Paddle recipes need and torchvision lacks."""

from functools import partial

import numpy as np
import torch

from ...kernels import parameters as p
from ...transforms import MultiView, geometry, layout, opencv
from ..canvas import Canvas, Padding, Resampling, spelled
from ..choices import Range
from ..draws import Draws
from ..effects import rotation
from ..form import Form, Stage
from ..rule import BRANCHING, Fused, Unfusable, rule
from .torchvision.geometry import Pair, centre_cropping, unless_late
from .torchvision.options import padding_of, size_of
from .torchvision.resizing import resized_sizes

BRANCHING[MultiView] = lambda step: list(step.transforms)


@rule(geometry.RandomScale, opencv.RandomLinearScale)
def random_scale(step: geometry.RandomScale, form: Form) -> Fused:
    if type(step) is opencv.RandomLinearScale:
        resampling = Resampling(p.ALIASED, "opencv")
    else:
        resampling = Resampling(
            p.BILINEAR, "tensor:nearest-exact", form.image.pil, short=not (form.image.pil or form.image.floating)
        )
    return Fused(form, partial(_scale, scale=step.scale, resampling=resampling), "random")


def _scale(canvas: Canvas, draws: Draws, scale: Range, resampling: Resampling) -> None:
    canvas.resize((canvas.sizes * draws.between(*scale)[:, None]).astype(np.int64), resampling)


@rule(opencv.CubicResize)
def cubic_resize(step: opencv.CubicResize, form: Form) -> Fused:
    if form.image.floating or form.mask:
        raise Unfusable("it is fused on levels, without a mask")
    key = f"opencv_cubic({step.size}, OpenCV {opencv.installed()})"
    return Fused(form, partial(_cubic_resize, short=step.size), key=key, optional=False)


def _cubic_resize(canvas: Canvas, short: int) -> None:
    # OpenCV doesn't clip between the axes, as the kernel does, so it is called.
    canvas.image.resize_with(opencv.resize_cubic, resized_sizes(canvas.sizes, (short,)))


@rule(geometry.PadTo)
def pad_to(step: geometry.PadTo, form: Form) -> Fused:
    form, padding = padding_of(form, 0, step.mask_fill)
    action = partial(_pad_to, size=size_of(step.size), centred=step.centred, padding=padding)
    key = f"pad_to({spelled(*size_of(step.size))}, {'centred' if step.centred else 'top left'}, {padding.key})"
    return Fused(form, action, unless_late(form), key=key)


def _pad_to(canvas: Canvas, size: Pair, centred: bool, padding: Padding) -> None:
    lacking = np.maximum(size - canvas.sizes, 0)
    before = lacking // 2 * centred
    canvas.pad(before, lacking - before, padding)


@rule(geometry.FlooredCenterCrop)
def floored_center_crop(step: geometry.FlooredCenterCrop, form: Form) -> Fused:
    return centre_cropping(size_of(step.size), form, floored=True)


@rule(geometry.RandomWholeRotation)
def whole_rotation(step: geometry.RandomWholeRotation, form: Form) -> Fused:
    if not form.image.pil or form.mask:
        raise Unfusable("it is fused on a PIL image without a mask")
    return Fused(form, partial(_rotate, low=step.low, high=step.high), "random")


def _rotate(canvas: Canvas, draws: Draws, low: int, high: int) -> None:
    canvas.add_effect(p.WARP_NEAREST, matrix=rotation(np.floor(draws.between(low, high)), canvas.sizes / 2))


@rule(layout.ReduceMask, until=Stage.PATCHED)
def reduce_mask(step: layout.ReduceMask, form: Form) -> Fused:
    if not form.mask:
        return Fused(form)
    if form.mask.reduced:
        raise Unfusable("the mask is reduced already")
    action = partial(_reduce_mask, strides=step.strides, centres=step.centres)
    return Fused(form.with_mask(reduced=True).at(Stage.PATCHED), action, "late")


def _reduce_mask(canvas: Canvas, strides: tuple[int, ...], centres: bool) -> None:
    canvas.require(canvas.sizes >= max(strides), f"less than the stride {max(strides)}. Use a larger crop")
    canvas.masks = [canvas.masks[0].every(stride, stride // 2 * centres) for stride in strides]


@rule(layout.ReorderChannels)
def reorder_channels(step: layout.ReorderChannels, form: Form) -> Fused:
    if form.image.pil or form.image.floating or sorted(step.order) != list(range(form.image.channels)):
        raise Unfusable("it is fused on a uint8 tensor whose channels it permutes")
    return Fused(form, partial(_reorder, order=step.order), key=f"reorder({spelled(*step.order)})", optional=False)


def _reorder(canvas: Canvas, order: tuple[int, ...]) -> None:
    canvas.image.reorder(order)


@rule(layout.SubtractMeanImage, until=Stage.PATCHED)
def subtract_mean_image(step: layout.SubtractMeanImage, form: Form) -> Fused:
    if not form.image.floating:
        raise Unfusable("it needs a float tensor")
    return Fused(form.at(Stage.FINISHED, mean_image=step.mean.numpy()), optional=False)


@rule(layout.Flatten, until=Stage.FINISHED)
def flatten(step: layout.Flatten, form: Form) -> Fused:
    if form.image.container is not torch.Tensor or form.mask:
        raise Unfusable("it is fused on a plain tensor without a mask")
    return Fused(form.at(Stage.FINISHED, flat=True))
