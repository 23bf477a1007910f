"""The functions of Pillow and torchvision that read a PIL image's pixels, where an op does the same.

Each takes the library's arguments, and gives a lazy image, or None where the library must run itself.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageOps

from .._compat import image_objects
from ..decoding.headers import is_modest
from ..kernels import parameters as p
from ..kernels.parameters import Bytes
from ..ops.effects import Effect
from ..ops.geometry import BORDERS
from . import canvases, methods
from .images import derive, edit, info_after, on_canvas, trace_of
from .recording import current, is_left_to_pillow
from .trace import Trace

Result = PIL.Image.Image | None

_SMALLEST_CANVAS = 64 * 64
_SMALLEST_FOR_LARGE_PICTURES = 16 * 16  # Pasting one on a real image would cost its decoding alone.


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
    find_info = info_after(lambda pixel: ImageOps.expand(pixel, 1), img) if border == p.CONSTANT else dict
    return derive(img, methods.padded(trace, *sides, border, levels), "pad", find_info)


def adjust_hue(img: Any, hue_factor: float) -> Result:
    if (trace := recordable(img)) is None or not abs(hue_factor) <= 0.5:
        return None
    if trace.mode == "L":
        unchanged: PIL.Image.Image = img
        return unchanged
    effect = Effect(p.HUE, float(hue_factor))
    if trace.allows_inexact_ops:
        return derive(img, trace.then(effect), "adjust_hue", dict)
    if not methods.is_among_large_pictures():
        return None
    turned = methods.by_library(trace, "adjust_hue", functools.partial(_by_reference, effect))
    return derive(img, turned, "adjust_hue", dict)


def _by_reference(effect: Effect, pixels: Bytes) -> Bytes:
    return np.asarray(effect.reference(PIL.Image.fromarray(pixels)))


def to_grayscale(img: Any, num_output_channels: int) -> Result:
    """For one channel, torchvision calls ``convert``, which is recorded anyway."""
    if (trace := recordable(img)) is None or num_output_channels != 3:
        return None
    grey = trace.then(methods.TO_GREY) if trace.mode == "RGB" else methods.convert(trace, "RGB")
    return grey and derive(img, grey, "to_grayscale", dict)


def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Result:
    trace = recordable(img)
    blurred = trace and methods.blurred(trace, kernel_size, sigma)
    return blurred and derive(img, blurred, "gaussian_blur", dict)


def exif_transpose_in_place(original: Callable[..., Any], image: Any) -> bool:
    """False if Pillow must do it. Its function runs on a stand-in, which shows the turn and shares the metadata."""
    if (trace := trace_of(image)) is None or is_left_to_pillow(trace.origin.size):
        return False
    image.load()
    upright = PIL.Image.frombytes("L", (3, 2), b"abcdef")
    stand_in = upright.copy()
    vars(stand_in).update(getexif=image.getexif)
    if image.getexif():  # Or the file's header needn't be read.
        stand_in.info = image.info
    original(stand_in, in_place=True)
    for method in PIL.Image.Transpose:
        if upright.transpose(method).tobytes() == stand_in.tobytes():
            edit(image, methods.transpose(trace, method), "ImageOps.exif_transpose")
    return True


def new(mode: str, size: Any, color: Any = 0) -> Result:
    """``Image.new``, in a batch that has lazy images which could be pasted on it."""
    (width, height), recording = size, current.get()
    if not (recording and (recording.images or recording.last_opened) and type(size) in (tuple, list)):
        return None
    if mode not in ("RGB", "L") or not (methods.are_whole(width, height) and is_modest(width, height)):
        return None
    colour = canvases.levels_of_colour(mode, color)
    smallest = _SMALLEST_FOR_LARGE_PICTURES if recording.has_large_pictures else _SMALLEST_CANVAS
    if colour is None or width * height < smallest or not image_objects.can_be_lazy():
        return None
    return on_canvas(canvases.Canvas(mode, (int(width), int(height)), colour))


def permute_channels(image: Any, permutation: Any) -> Result:
    if (
        (trace := recordable(image)) is None
        or trace.mode != "RGB"
        or sorted(order := tuple(map(int, permutation))) != [0, 1, 2]
    ):
        return None
    return derive(image, trace.then(Effect(p.PERMUTE, order=order)), "permute_channels", dict)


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
        enhanced = trace.then(Effect(code, float(factor)))
        if code != p.SATURATION:
            return derive(image, enhanced, call, None if code == p.SHARPNESS else dict)
        if trace.mode == "L":
            return derive(image, trace, call)
        # A transparent colour becomes grey too.
        return derive(image, enhanced, call, info_after(lambda pixel: pixel.convert("L").convert("RGB"), image))

    return enhance
