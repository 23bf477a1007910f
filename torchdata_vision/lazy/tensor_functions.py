"""torchvision's functions on a lazy uint8 tensor, with the pixels and the layout that they give a real one.

Each takes the library's arguments, and gives None where that must run itself. Crops need nothing here: they come down
to `tensor_calls`.
"""

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision.transforms.v2 import functional

from .._compat.torchvision_functions import output_size
from ..decoding.headers import is_modest
from ..kernels import parameters as p
from ..kernels.parameters import Bytes
from ..ops.effects import FIRST_PLANE, TENSOR_GREY, Effect
from ..ops.geometry import BORDERS, Crop, Resampling, Resize
from ..planning.rules.torchvision.options import PILLOW_MODES
from . import methods, tensor_calls, value_tables
from .jobs import Picture
from .tensors import view_of
from .trace import Trace

_FILTERS = {
    ("bilinear", True): p.BILINEAR,
    ("bilinear", False): p.ALIASED,
    ("bicubic", True): p.BICUBIC,
    ("lanczos", True): p.LANCZOS,
}


def on_levels(image: Any, call: str, change: Callable[[Trace], Trace | None], interleaved: bool | None = None) -> Any:
    """`tensor_calls.derive` for a uint8 tensor. The result has the same class."""

    def change_picture(picture: Picture) -> Picture | None:
        trace = change(picture.trace) if picture.table.dtype == torch.uint8 and not picture.is_patched else None
        return trace and Picture(trace, value_tables.levels(len(trace.mode)))

    return tensor_calls.derive(image, call, change_picture, type(image), interleaved)


def _mode_of(interpolation: Any) -> str:
    return PILLOW_MODES[interpolation] if type(interpolation) is int else getattr(interpolation, "value", interpolation)


def _resized(
    image: Any,
    size: tuple[int, int],
    mode: str,
    antialias: Any,
    short: bool,
    interleaved: bool,
    window: Crop | None = None,
) -> Any:
    if not (methods.are_whole(*size) and is_modest(*size)) or min(size) == 1:  # torch refuses some of those.
        return None
    nearest = f"tensor:{mode}" if mode in ("nearest", "nearest-exact") else None
    resampling = Resampling(nearest or _FILTERS[mode, bool(antialias)], "tensor:nearest", short=short and not nearest)
    size = int(size[0]), int(size[1])
    op = Resize(size, resampling)

    def resize_levels(trace: Trace) -> Trace | None:
        trace = trace.then(window, window.size[::-1]) if window else trace
        return trace.then(op, size[::-1]) if short or nearest or trace.allows_inexact_ops else None

    return on_levels(image, "resize", resize_levels, interleaved)


def resize(image: Any, size: Any, interpolation: Any = "bilinear", max_size: Any = None, antialias: Any = True) -> Any:
    if (view := view_of(image)) is None:
        return None
    if (wanted := output_size(old := view.shape[-2:], size, max_size)) == old:  # type: ignore[arg-type]
        return image
    is_dense = old[1] == view.contents.layout[0][2]  # Only then does torch keep the channels last.
    return _resized(image, wanted, _mode_of(interpolation), antialias, True, view.contents.interleaved and is_dense)


def resize_through_floats(img: Any, size: Any, interpolation: str = "bilinear", antialias: Any = True) -> Any:
    """v1's. Between the axes it doesn't round or clip, which matters to any filter that overshoots."""
    if view_of(img) is None or interpolation not in ("bilinear", "nearest", "nearest-exact"):
        return None
    height, width = size
    return _resized(img, (height, width), interpolation, antialias, short=False, interleaved=False)


def resized_crop(
    image: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = "bilinear",
    antialias: Any = True,
) -> Any:
    if (view := view_of(image)) is None or not methods.are_whole(top, left, height, width):
        return None
    if not (top >= 0 and left >= 0 and 1 < height <= view.shape[-2] - top and 1 < width <= view.shape[-1] - left):
        return None
    if (wanted := output_size((height, width), size, None)) == (height, width):
        return None  # The result is a view, which the kernel's own slicing records.
    interleaved = view.contents.interleaved and width == view.contents.layout[0][2]
    window = Crop((top, left), (height, width))
    return _resized(image, wanted, _mode_of(interpolation), antialias, True, interleaved, window)


def horizontal_flip(image: Any) -> Any:
    """Its kernel would be recorded anyway, by way of two more tensors."""
    return tensor_calls.derive(image, "horizontal_flip", tensor_calls.flipping([1]), type(image))


def pad(image: Any, padding: Any, fill: Any = None, padding_mode: str = "constant") -> Any:
    if view_of(image) is None or not isinstance(fill, int | float | list | tuple | None):
        return None
    values = list(fill) if isinstance(fill, list | tuple) else [fill or 0]
    if len(values) != 1 and (padding_mode != "constant" or len(values) != image.shape[-3]):
        return None
    return tensor_calls.padded(image, methods.sides_of(padding), BORDERS[padding_mode], values, type(image))


def pad_with_a_number(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """v1's, which refuses a fill for each channel."""
    return None if isinstance(fill, list | tuple) else pad(img, padding, fill, padding_mode)


def _with_effect(image: Any, call: str, effect: Effect, interleaved: bool | None = None) -> Any:
    return on_levels(image, call, lambda trace: trace.then(effect), interleaved)


def _with_inexact_effect(image: Any, call: str, effect: Effect, of_v2: bool, interleaved: bool | None = None) -> Any:
    """A small picture gets v2's own function, on a tensor of the same layout, since torch rounds by the layout."""
    view = view_of(image)

    def change(trace: Trace) -> Trace | None:
        if trace.allows_inexact_ops:
            return trace.then(effect)
        is_whole = view is not None and not (view.leading or view.window or view.contents.repeats_a_channel)
        if not (view and is_whole and of_v2 and trace.mode == "RGB" and methods.is_among_large_pictures()):
            return None
        function = functools.partial(_adjusted_by_v2, call, effect.amount)
        return methods.by_library(trace, call, functools.partial(_on_tensor, function, view.contents.interleaved))

    return on_levels(image, call, change, interleaved)


def _adjusted_by_v2(name: str, factor: float, image: torch.Tensor) -> Any:
    return getattr(functional, f"{name}_image")(image, factor)


def _on_tensor(function: Callable[[torch.Tensor], torch.Tensor], interleaved: bool, pixels: Bytes) -> Bytes:
    planes = pixels.transpose(2, 0, 1).copy("K" if interleaved else "C")
    return np.stack(list(function(torch.from_numpy(planes)).numpy()), axis=2)


def adjusting(code: int, call: str, of_v2: bool) -> Callable[..., Any]:
    """For the function that has this effect."""

    def adjust(image: Any, *arguments: float, **keywords: float) -> Any:
        (factor,) = *arguments, *keywords.values()  # torchvision names it after the function.
        if view_of(image) is None or not 0 <= factor < math.inf or min(image.shape[-2:]) <= 2:
            return None
        if code == p.BRIGHTNESS and not isinstance(factor, float):  # v2 multiplies by an int in uint8, which wraps.
            return None
        is_grey = image.shape[-3] == 1
        if is_grey and code == p.SATURATION:
            return image
        effect = Effect(code, float(factor), FIRST_PLANE if is_grey else TENSOR_GREY, quantised=False)
        return _with_inexact_effect(image, call, effect, of_v2)

    return adjust


def adjust_hue(image: Any, hue_factor: float) -> Any:
    if view_of(image) is None or not abs(hue_factor) <= 0.5:
        return None
    effect = Effect(p.HUE, float(hue_factor), TENSOR_GREY, quantised=False)
    if image.shape[-3] == 1:
        return image
    return _with_inexact_effect(image, "adjust_hue", effect, of_v2=True, interleaved=False)


def rgb_to_grayscale(image: Any, num_output_channels: int = 1) -> Any:
    effect, mode = Effect(p.SATURATION, 0.0, TENSOR_GREY, quantised=False), {1: "L", 3: "RGB"}[num_output_channels]

    def change(trace: Trace) -> Trace | None:
        if trace.mode == "L":
            return methods.convert(trace, mode)
        return trace.then(effect)._replace(mode=mode) if trace.allows_inexact_ops else None

    grey = on_levels(image, "rgb_to_grayscale", change, interleaved=False)
    if view := view_of(grey):
        view.contents.repeats_a_channel = image.shape[-3] == num_output_channels == 3
    return grey


def grayscale_to_rgb(image: Any) -> Any:
    if view_of(image) and image.shape[-3] == 3:
        return image
    return on_levels(image, "grayscale_to_rgb", lambda trace: methods.convert(trace, "RGB"), interleaved=False)


def permute_channels(image: Any, permutation: Any) -> Any:
    if view_of(image) is None:
        return None
    order = tuple(map(operator.index, permutation))
    if sorted(order) != list(range(image.shape[-3])):
        return None
    if len(order) == 1:
        return on_levels(image, "permute_channels", lambda trace: trace)
    effect = Effect(p.PERMUTE, 0.0, TENSOR_GREY, order=order, quantised=False)
    return _with_effect(image, "permute_channels", effect, interleaved=False)


def posterize(image: Any, bits: int) -> Any:
    if type(bits) is not int or not 1 <= bits <= 8 or view_of(image) is None or image.dtype != torch.uint8:
        return None
    return image if bits == 8 else _with_effect(image, "posterize", Effect(p.POSTERIZE, bits))


def solarize(image: Any, threshold: float) -> Any:
    return _with_effect(image, "solarize", Effect(p.SOLARIZE, float(threshold))) if 0 <= threshold <= 255 else None


def invert(image: Any) -> Any:
    return _with_effect(image, "invert", Effect(p.SOLARIZE, 0))


def autocontrast(image: Any) -> Any:
    return _with_effect(image, "autocontrast", Effect(p.AUTOCONTRAST, p.AS_V2_TENSOR))


def equalize(image: Any) -> Any:
    return _with_effect(image, "equalize", Effect(p.EQUALIZE), interleaved=False)


def gaussian_blur(image: Any, kernel_size: Any, sigma: Any = None) -> Any:
    return on_levels(image, "gaussian_blur", lambda trace: methods.blurred(trace, kernel_size, sigma), False)


def _warped(image: Any, function: Callable[..., torch.Tensor], interpolation: Any, fill: Any, **arguments: Any) -> Any:
    """Which pixel is nearest depends on how the machine's BLAS rounds, so torchvision's own function makes them."""
    if view_of(image) is None or _mode_of(interpolation) not in ("nearest", "bilinear"):
        return None
    if isinstance(fill, list | tuple) and len(fill) not in (1, image.shape[-3]):
        return None
    call = functools.partial(function, **copy.deepcopy({"interpolation": interpolation, "fill": fill, **arguments}))
    name = function.__name__.removesuffix("_image")

    def change(trace: Trace) -> Trace:
        return methods.by_library(trace, name, functools.partial(_on_tensor, call, False))

    return on_levels(image, name, change, interleaved=False)


def _are_pairs(*values: Any) -> bool:
    return all(type(each) in (list, tuple) and len(each) == 2 and np.isfinite(each).all() for each in values)


def rotate(
    image: Any, angle: float, interpolation: Any = "nearest", expand: bool = False, center: Any = None, fill: Any = None
) -> Any:
    if expand or not angle % 90 or not _are_pairs(center or (0, 0)):
        return None
    return _warped(image, functional.rotate_image, interpolation, fill, angle=angle, center=center)


def affine(
    image: Any,
    angle: float,
    translate: Any,
    scale: float,
    shear: Any,
    interpolation: Any = "nearest",
    fill: Any = None,
    center: Any = None,
) -> Any:
    if not (isinstance(angle, int | float) and scale > 0 and _are_pairs(translate, shear, center or (0, 0))):
        return None
    arguments = {"angle": angle, "translate": translate, "scale": scale, "shear": shear, "center": center}
    return _warped(image, functional.affine_image, interpolation, fill, **arguments)


def perspective(
    image: Any,
    startpoints: Any,
    endpoints: Any,
    interpolation: Any = "bilinear",
    fill: Any = None,
    coefficients: Any = None,
) -> Any:
    if startpoints is not None or endpoints is not None or len(coefficients) != 8:
        return None
    arguments = {"startpoints": None, "endpoints": None, "coefficients": coefficients}
    return _warped(image, functional.perspective_image, interpolation, fill, **arguments)
