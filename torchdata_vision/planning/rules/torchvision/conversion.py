"""Steps that change the type or the units, and no level."""

from functools import partial
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from ....ops.form import MASK_DTYPES, Form, Stage
from ....transforms.delivery import HALVES, Delivery
from ...rule import Fused, Unfusable, is_v2, rule
from .options import per_channel


def to_float(form: Form, scaled: bool) -> Form:
    return (
        form if form.image.floating else form.with_image(dtype=torch.float32, scale=(1 / 255 if scaled else 1.0,) * 3)
    )


def _converted(form: Form, dtype: torch.dtype | None, scaled: bool) -> Form:
    if form.image.pil:
        raise Unfusable("it is given a PIL image; put ToImage() before it")
    if dtype is None or dtype == form.dtype:
        return form
    if dtype not in (torch.float32, *HALVES):
        raise Unfusable(
            f"the kernels write floats of 16 or 32 bits, or uint8 that has never been float; this is {dtype}"
        )
    form = to_float(form, scaled)
    if dtype == form.dtype:
        return form
    pointwise = *form.output.pointwise, partial(torch.Tensor.to, dtype=dtype)
    return form.at(max(form.output.stage, Stage.ROUNDED), pointwise=pointwise, dtype=dtype)


@rule(Delivery, until=Stage.FINISHED)
def deliver(step: Delivery, form: Form) -> Fused:
    if form.image.pil or (step.dtype and not form.image.floating) or (step.channels_last and form.output.flat):
        raise Unfusable("it is given no such image")
    if form.output.mean_image is not None:
        raise Unfusable("it follows the subtraction of a mean image")
    return Fused(_converted(form, step.dtype, scaled=False).at(Stage.FINISHED, channels_last=step.channels_last))


@rule("ToTensor", "PILToTensor", until=Stage.FINISHED)
def to_tensor(step: Any, form: Form) -> Fused:
    if not form.image.pil:
        if not is_v2(step):
            raise Unfusable("it is given a tensor")
        return Fused(form)
    form = form.with_image(container=torch.Tensor)
    scaled = type(step).__name__ == "ToTensor"
    return Fused(_converted(form, torch.get_default_dtype(), scaled) if scaled else form)


@rule(v2.ToImage, until=Stage.ROUNDED)
def to_image(step: Any, form: Form) -> Fused:
    return Fused(form.with_image(container=tv_tensors.Image))


@rule(v2.ToPureTensor, until=Stage.FINISHED)
def to_pure_tensor(step: Any, form: Form) -> Fused:
    # Later steps pass over a mask that is a plain tensor.
    stage = Stage.FINISHED if form.mask else form.output.stage
    container = form.image.container if form.image.pil else torch.Tensor
    return Fused(form.with_image(container=container).with_mask(container=torch.Tensor).at(stage))


@rule(v2.ToDtype, until=Stage.ROUNDED)
def to_dtype(step: Any, form: Form) -> Fused:
    if isinstance(step.dtype, torch.dtype):
        return Fused(_converted(form, step.dtype, step.scale))

    def wanted(container: type) -> torch.dtype | None:
        if container not in step.dtype and "others" not in step.dtype:
            raise Unfusable(f"it names no dtype for {container.__name__}")
        dtype: torch.dtype | None = step.dtype.get(container, step.dtype.get("others"))
        return dtype

    if form.mask and (mask_dtype := wanted(tv_tensors.Mask)) not in (None, form.mask.dtype):
        if mask_dtype not in MASK_DTYPES or form.mask.dtype not in (torch.int64, torch.uint8):
            raise Unfusable(f"the kernels don't turn a {form.mask.dtype} mask into {mask_dtype}")
        form = form.with_mask(dtype=mask_dtype)
    return Fused(form if form.image.pil else _converted(form, wanted(form.image.container), step.scale))


@rule("ConvertImageDtype", until=Stage.ROUNDED)
def convert_image_dtype(step: Any, form: Form) -> Fused:
    if form.mask:
        raise Unfusable("it converts the mask too; use ToDtype")
    return Fused(_converted(form, step.dtype, scaled=True))


@rule("Normalize", until=Stage.ROUNDED)
def normalize(step: Any, form: Form) -> Fused:
    mean, std = per_channel(step.mean, form), per_channel(step.std, form)
    if not form.image.floating or 0 in std:
        raise Unfusable("it needs a float tensor, and deviations other than 0")
    if form.output.pointwise:  # Every operation rounds again, so torchvision's own are applied to the table.
        channels = form.image.channels
        function = partial(v2.functional.normalize, mean=mean[:channels], std=std[:channels])
        return Fused(form.at(Stage.ROUNDED, pointwise=(*form.output.pointwise, function)))
    scale = tuple(scale / deviation for scale, deviation in zip(form.image.scale, std))
    shift = tuple((shift - centre) / deviation for shift, centre, deviation in zip(form.image.shift, mean, std))
    return Fused(form.with_image(scale=scale, shift=shift))
