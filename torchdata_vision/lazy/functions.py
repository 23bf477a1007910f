"""The functions of Pillow and torchvision that read a PIL image's pixels, where an op does the same.

Each takes the library's arguments, and gives a lazy image, or None where the library must run itself.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import PIL.Image
from PIL import ImageOps

from .._compat import image_objects
from ..decoding.headers import is_modest
from ..kernels import parameters as p
from ..ops.effects import Effect
from ..ops.geometry import BORDERS
from . import canvases, methods
from .images import FindInfo, Info, derive, info_as_now, on_canvas, trace_of
from .recording import current, is_left_to_pillow
from .trace import Trace

Result = PIL.Image.Image | None

_SMALLEST_CANVAS = 64 * 64


def recordable(image: Any) -> Trace | None:
    """The trace of a lazy RGB or grey image that is worth keeping lazy."""
    trace = trace_of(image)
    return trace if trace and trace.mode != "P" and not is_left_to_pillow(trace.origin.size) else None


# Some of these start from a new image, which has no ``info``. So a later ``exif_transpose`` finds nothing to do.


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Result:
    if (trace := recordable(img)) is None:
        return None
    sides, border = methods.sides_of(padding), BORDERS[padding_mode]
    colour: list[Any] = [fill or 0] if fill is None or isinstance(fill, numbers.Real) else list(fill)
    levels = methods.fill_levels(trace.mode, tuple(map(int, colour * len(trace.mode) if len(colour) == 1 else colour)))
    if levels is None or not methods.can_pad(trace, sides, border):
        return None
    find_info = functools.partial(_info_after_expand, trace.mode, info_as_now(img)) if border == p.CONSTANT else dict
    return derive(img, methods.padded(trace, *sides, border, levels), "pad", find_info)


def _info_after_expand(mode: str, find_info: FindInfo) -> Info:
    pixel = PIL.Image.new(mode, (1, 1))
    pixel.info = find_info()
    return ImageOps.expand(pixel, 1).info


def adjust_hue(img: Any, hue_factor: float) -> Result:
    if (trace := recordable(img)) is None or not abs(hue_factor) <= 0.5 or not trace.allows_inexact_ops:
        return None
    return img if trace.mode == "L" else derive(img, trace.then(Effect(p.HUE, float(hue_factor))), "adjust_hue", dict)


def to_grayscale(img: Any, num_output_channels: int) -> Result:
    """For one channel, torchvision calls ``convert``, which is recorded anyway."""
    if (trace := recordable(img)) is None or num_output_channels != 3:
        return None
    grey = trace.then(methods.TO_GREY) if trace.mode == "RGB" else methods.convert(trace, "RGB")
    return grey and derive(img, grey, "to_grayscale", dict)


def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Result:
    trace = recordable(img)
    return (
        derive(img, trace, "gaussian_blur", dict)
        if trace and (trace := methods.blurred(trace, kernel_size, sigma))
        else None
    )


def new(mode: str, size: Any, color: Any = 0) -> Result:
    """``Image.new``, in a batch that has lazy images which could be pasted on it."""
    (width, height), recording = size, current.get()
    if not (recording and (recording.images or recording.last_opened) and type(size) in (tuple, list)):
        return None
    if mode not in ("RGB", "L") or color is None or not (methods.are_whole(width, height) and is_modest(width, height)):
        return None
    colour = canvases.levels_of_colour(mode, color)
    if colour is None or width * height < _SMALLEST_CANVAS or not image_objects.can_be_lazy():
        return None
    return on_canvas(canvases.Canvas(mode, (int(width), int(height)), colour))


def autocontrast(image: Any) -> Result:
    trace = recordable(image)
    return trace and derive(image, trace.then(Effect(p.AUTOCONTRAST, p.AS_PILLOW)), "ImageOps.autocontrast")


def equalize(image: Any) -> Result:
    trace = recordable(image)
    return trace and derive(image, trace.then(Effect(p.EQUALIZE)), "ImageOps.equalize")


def enhancing(code: int, call: str) -> Callable[..., Result]:
    """For the ``enhance`` of a class of ``ImageEnhance``, or for torchvision's function, that has this effect."""

    def enhance(image: Any, *arguments: float, **keywords: float) -> Result:
        (factor,) = *arguments, *keywords.values()  # torchvision names it after the function.
        if (trace := recordable(image)) is None or not factor >= 0:
            return None
        if code != p.SATURATION or trace.mode == "RGB":
            trace = trace.then(Effect(code, float(factor)))
        return derive(image, trace, call, dict if code in (p.BRIGHTNESS, p.CONTRAST) else None)

    return enhance
