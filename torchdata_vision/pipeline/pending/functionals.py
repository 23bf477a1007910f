"""torchvision's functions that hand a PIL image to code that reads it, where a kernel does the same."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import functional

from ...decoding.glance import is_modest
from ...kernels import parameters as p
from . import operations
from .calls import GREY, effect
from .deferral import current, is_left_to_pillow
from .images import PendingImage
from .pictures import Picture

_BORDERS = {"constant": p.CONSTANT, "edge": p.EDGE, "reflect": p.REFLECT, "symmetric": p.SYMMETRIC}


def _pad(picture: Picture, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Picture | None:
    sides = [padding] if isinstance(padding, int) else list(padding)
    if len(sides) not in (1, 2, 4) or not all(type(side) is int and side >= 0 for side in sides):
        return None
    left, top, right, bottom = (sides * 4)[:4]
    colour: list[Any] = [fill or 0] if fill is None or isinstance(fill, numbers.Real) else list(fill)
    levels = operations.levels(picture, tuple(map(int, colour * len(picture.mode) if len(colour) == 1 else colour)))
    border, (width, height) = _BORDERS[padding_mode], picture.size
    once = border in (p.CONSTANT, p.EDGE) or (max(left, right) < width and max(top, bottom) < height)
    if levels is None or not once or not is_modest(left + width + right, top + height + bottom):
        return None
    return operations.pad(picture, top, left, bottom, right, border, levels)


def _blending(code: int, keyword: str) -> Callable[..., Picture | None]:
    def blend(picture: Picture, *arguments: float, **keywords: float) -> Picture | None:
        factor = float(arguments[0] if arguments else keywords[keyword])
        if code == p.SATURATION and picture.mode == "L":
            return picture
        return picture.then(effect(code, factor)) if factor >= 0 else None

    return blend


def _hue(picture: Picture, hue_factor: float) -> Picture | None:
    if abs(hue_factor) > 0.5 or not picture.may_round:
        return None
    return picture if picture.mode == "L" else picture.then(effect(p.HUE, float(hue_factor)))


def _grey(picture: Picture, num_output_channels: int = 1) -> Picture | None:
    mode = {1: "L", 3: "RGB"}[num_output_channels]
    return operations.convert(picture, mode) if picture.mode == "L" else picture.then(GREY)._replace(mode=mode)


FUNCTIONS: dict[str, Callable[..., Picture | None]] = {
    "pad": _pad,
    "adjust_brightness": _blending(p.BRIGHTNESS, "brightness_factor"),
    "adjust_contrast": _blending(p.CONTRAST, "contrast_factor"),
    "adjust_saturation": _blending(p.SATURATION, "saturation_factor"),
    "adjust_sharpness": _blending(p.SHARPNESS, "sharpness_factor"),
    "adjust_hue": _hue,
    "rgb_to_grayscale": _grey,
    "autocontrast": lambda picture: picture.then(effect(p.AUTOCONTRAST)),
    "equalize": lambda picture: picture.then(effect(p.EQUALIZE)),
}

# They start from a new image, so that a later ``exif_transpose``, for one, finds nothing to do.
_LOSING_INFO = {"pad", "adjust_brightness", "adjust_contrast", "adjust_hue"}

# Those that call the functions above through ``_call_kernel``.
V2_STEPS = {
    *("Pad", "RandomCrop", "RandomZoomOut", "ColorJitter", "RandomPhotometricDistort", "Grayscale", "RandomGrayscale"),
    *("RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize"),
}


# The operations of RandAugment and its kin that read pixels. The others come down to methods that are recorded.
_IN_POLICIES = {
    "Brightness": "adjust_brightness",
    "Color": "adjust_saturation",
    "Contrast": "adjust_contrast",
    "Sharpness": "adjust_sharpness",
    "AutoContrast": "autocontrast",
    "Equalize": "equalize",
}
V2_POLICIES = {"AutoAugment", "RandAugment", "TrivialAugmentWide"}


def record_of_policy(image: Any, operation: str, magnitude: float) -> PendingImage | None:
    name = _IN_POLICIES.get(operation, "")
    return record(name, image, *([1.0 + magnitude] if name.startswith("adjust") else []))


def record(name: str, image: Any, *arguments: Any, **keywords: Any) -> PendingImage | None:
    """The function's result, unless it must run as written."""
    if name not in FUNCTIONS or not isinstance(image, PendingImage) or image.mode not in ("RGB", "L"):
        return None
    if is_left_to_pillow(image._picture.origin.size):
        return None
    try:
        picture = FUNCTIONS[name](image._picture, *arguments, **keywords)
    except (TypeError, ValueError, LookupError):
        return None
    if picture is None:
        return None
    result = image.derive(picture, name)
    loses_info = name in _LOSING_INFO or (name, picture.mode) == ("rgb_to_grayscale", "RGB")
    # In our own data sets, only an image with its layer's info can wait for the fused steps that follow.
    if loses_info and picture is not image._picture and (deferral := current.get()) and deferral.opener:
        result.info = {}
    return result


def _apply(name: str, image: Any, *arguments: Any) -> Any:
    result = record(name, image, *arguments)
    return getattr(functional, name)(image, *arguments) if result is None else result


# v1's steps call the functions directly, so these make the same draws in their place.


def _jitter(step: Any, image: Any) -> Any:
    order, *factors = step.get_params(step.brightness, step.contrast, step.saturation, step.hue)
    for which in order.tolist():
        if factors[which] is not None:
            image = _apply(f"adjust_{('brightness', 'contrast', 'saturation', 'hue')[which]}", image, factors[which])
    return image


def _random_grey(step: Any, image: Any) -> Any:
    return _apply("rgb_to_grayscale", image, len(image.mode)) if torch.rand(1) < step.p else image


def _random_crop(step: Any, image: Any) -> Any:
    if step.padding is not None:
        image = _apply("pad", image, step.padding, step.fill, step.padding_mode)
    lacking = np.subtract(step.size[::-1], image.size).tolist() if step.pad_if_needed else (0, 0)
    for sides in [lacking[0], 0], [0, lacking[1]]:
        if max(sides) > 0:
            image = _apply("pad", image, sides, step.fill, step.padding_mode)
    return functional.crop(image, *step.get_params(image, step.size))


V1_STEPS: dict[type, Callable[[Any, Any], Any]] = {
    v1.ColorJitter: _jitter,
    v1.RandomGrayscale: _random_grey,
    v1.RandomCrop: _random_crop,
    v1.Grayscale: lambda step, image: _apply("rgb_to_grayscale", image, step.num_output_channels),
    v1.Pad: lambda step, image: _apply("pad", image, step.padding, step.fill, step.padding_mode),
}
