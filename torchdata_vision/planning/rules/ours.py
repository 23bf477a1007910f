"""The steps that the presets and the Paddle recipes need and torchvision lacks."""

from functools import partial

import numpy as np
import torch

from ...kernels import parameters as p
from ...ops.effects import Channels, Effect
from ...ops.form import Form, Stage
from ...ops.geometry import Pad, Padding, Resampling, Resize
from ...ops.library import LibraryCall
from ...ops.op import OpList, spelled
from ...sampling.draws import Draws
from ...transforms import MultiView, geometry, layout, opencv
from ..choices import Range
from ..matrices import rotation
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


def _scale(ops: OpList, draws: Draws, scale: Range, resampling: Resampling) -> None:
    ops.add(Resize((ops.sizes * draws.between(*scale)[:, None]).astype(np.int64), resampling))


@rule(opencv.CubicResize)
def cubic_resize(step: opencv.CubicResize, form: Form) -> Fused:
    if form.image.floating or form.mask:
        raise Unfusable("it is fused only on levels, without a mask")
    key = f"opencv_cubic({step.size}, OpenCV {opencv.installed()})"
    return Fused(form, partial(_cubic_resize, short=step.size), key=key, can_skip_samples=False)


def _cubic_resize(ops: OpList, short: int) -> None:
    # OpenCV doesn't clip between the axes, as the kernel does, so it is called.
    sizes = resized_sizes(ops.sizes, (short,))
    ops.add(LibraryCall("cv2.resize", opencv.resize_cubic, None, sizes, sizes))


@rule(geometry.PadTo)
def pad_to(step: geometry.PadTo, form: Form) -> Fused:
    form, padding = padding_of(form, 0, step.mask_fill)
    action = partial(_pad_to, size=size_of(step.size), centred=step.centred, padding=padding)
    key = f"pad_to({spelled(*size_of(step.size))}, {'centred' if step.centred else 'top left'}, {padding.key})"
    return Fused(form, action, unless_late(form), key=key)


def _pad_to(ops: OpList, size: Pair, centred: bool, padding: Padding) -> None:
    lacking = np.maximum(size - ops.sizes, 0)
    before = lacking // 2 * centred
    ops.add(Pad(before, lacking - before, padding))


@rule(geometry.FlooredCenterCrop)
def floored_center_crop(step: geometry.FlooredCenterCrop, form: Form) -> Fused:
    return centre_cropping(size_of(step.size), form, floored=True)


@rule(geometry.RandomWholeRotation)
def whole_rotation(step: geometry.RandomWholeRotation, form: Form) -> Fused:
    if not form.image.pil or form.mask:
        raise Unfusable("it is fused only on a PIL image without a mask")
    return Fused(form, partial(_rotate, low=step.low, high=step.high), "random")


def _rotate(ops: OpList, draws: Draws, low: int, high: int) -> None:
    ops.add(Effect(p.WARP_NEAREST, matrix=rotation(np.floor(draws.between(low, high)), ops.sizes / 2)))


@rule(layout.ReduceMask, until=Stage.PATCHED)
def reduce_mask(step: layout.ReduceMask, form: Form) -> Fused:
    if not form.mask:
        return Fused(form)
    if form.mask.reductions:
        raise Unfusable("the mask is reduced already")
    reductions = tuple((stride, stride // 2 * step.centres) for stride in step.strides)
    action = partial(_check_stride, stride=max(step.strides))
    return Fused(form.with_mask(reductions=reductions).at(Stage.PATCHED), action, "late")


def _check_stride(ops: OpList, stride: int) -> None:
    ops.require(ops.sizes >= stride, f"less than the stride {stride}. Use a larger crop")


@rule(layout.ReorderChannels)
def reorder_channels(step: layout.ReorderChannels, form: Form) -> Fused:
    if form.image.pil or form.image.floating or sorted(step.order) != list(range(form.image.channels)):
        raise Unfusable("it is fused only on a uint8 tensor whose channels it permutes")
    return Fused(
        form, partial(_reorder, order=step.order), key=f"reorder({spelled(*step.order)})", can_skip_samples=False
    )


def _reorder(ops: OpList, order: tuple[int, ...]) -> None:
    ops.add(Channels(order))


@rule(layout.SubtractMeanImage, until=Stage.PATCHED)
def subtract_mean_image(step: layout.SubtractMeanImage, form: Form) -> Fused:
    if not form.image.floating:
        raise Unfusable("it needs a float tensor")
    return Fused(form.at(Stage.FINISHED, mean_image=step.mean.numpy()), can_skip_samples=False)


@rule(layout.Flatten, until=Stage.FINISHED)
def flatten(step: layout.Flatten, form: Form) -> Fused:
    if form.image.container is not torch.Tensor or form.mask:
        raise Unfusable("it is fused only on a plain tensor without a mask")
    return Fused(form.at(Stage.FINISHED, flat=True))
