"""Pillow's methods as ops. Each function takes a trace and the method's arguments, and gives the result's trace.

It gives None, or raises, for arguments with which the ops wouldn't do what Pillow does. Pillow then does the work.
"""

import math
import numbers
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageFilter
from PIL.Image import Transform, Transpose

from ..decoding.headers import is_modest
from ..kernels import parameters as p
from ..ops.effects import LARGEST_BLUR, WARPS, Effect
from ..ops.geometry import Crop, Flip, Pad, Padding, Resampling, Resize
from .trace import Trace

TO_GREY = Effect(p.SATURATION, 0.0)

_NEAREST = Resampling("pillow", "pillow")
_RESAMPLINGS = {
    None: Resampling(p.BICUBIC, "pillow", pillow=True),
    Image.Resampling.NEAREST: _NEAREST,
    Image.Resampling.BILINEAR: Resampling(p.BILINEAR, "pillow", pillow=True),
    Image.Resampling.BICUBIC: Resampling(p.BICUBIC, "pillow", pillow=True),
    Image.Resampling.LANCZOS: Resampling(p.LANCZOS, "pillow", pillow=True),
}
_WARPS = {Image.Resampling[name.upper()]: code for name, code in WARPS.items()}
_FLIPS = {Transpose.FLIP_TOP_BOTTOM: (0,), Transpose.FLIP_LEFT_RIGHT: (1,), Transpose.ROTATE_180: (0, 1)}
_FIXED_POINT = 1 << 14  # Well within the coordinates for which Pillow's nearest warp counts in 16.16 bits.
_LEVELS = list(range(256))


def _are_whole(*values: Any) -> bool:
    return all(type(value) is int or isinstance(value, numbers.Integral) for value in values)


def fill_levels(trace: Trace, fill: Any) -> tuple[int, ...] | None:
    """A colour of Pillow's as a level for each of three planes. It takes a lone number for a packed RGB colour."""
    if fill is None or (_are_whole(fill) and (fill == 0 or trace.mode != "RGB")):
        fill = (fill or 0,) * len(trace.mode)
    elif trace.mode == "P":
        return None
    fits = type(fill) is tuple and len(fill) == len(trace.mode) and _are_whole(*fill)
    return tuple(map(int, fill * 3))[:3] if fits and 0 <= min(fill) <= max(fill) <= 255 else None


def padded(trace: Trace, top: int, left: int, bottom: int, right: int, border: int, fill: tuple[int, ...]) -> Trace:
    size = left + trace.size[0] + right, top + trace.size[1] + bottom
    return trace.then(Pad((top, left), (bottom, right), Padding(border, fill, 0)), size)


def copy(trace: Trace) -> Trace:
    return trace


def convert(trace: Trace, mode: str | None = None) -> Trace | None:
    if mode == trace.mode:
        return trace
    if (trace.mode, mode) == ("RGB", "L"):
        return trace.then(TO_GREY)._replace(mode="L")
    return trace._replace(mode="RGB") if mode == "RGB" and trace.origin.channels == 3 else None


def crop(trace: Trace, box: Any = None) -> Trace | None:
    if box is None:
        return trace
    left, top, right, bottom = map(int, map(round, box))
    width, height = right - left, bottom - top
    beyond = -top, -left, bottom - trace.size[1], right - trace.size[0]
    if not is_modest(width, height):
        return None
    if max(beyond) > 0:
        if max(beyond[::2]) >= height or max(beyond[1::2]) >= width:
            return None
        above, before, below, after = (max(side, 0) for side in beyond)
        trace = padded(trace, above, before, below, after, p.CONSTANT, (0, 0, 0))
        top, left = top + above, left + before
    return trace if (width, height) == trace.size else trace.then(Crop((top, left), (height, width)), (width, height))


def resize(trace: Trace, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Trace | None:
    width, height = size
    if box is not None or reducing_gap is not None or not (_are_whole(width, height) and is_modest(width, height)):
        return None
    resampling, size = _RESAMPLINGS[resample], (int(width), int(height))
    if size == trace.size:
        return trace
    return trace.then(Resize(size[::-1], _NEAREST if trace.mode == "P" else resampling), size)


def transpose(trace: Trace, method: Any) -> Trace | None:
    for axis in _FLIPS[method]:
        trace = trace.then(Flip(axis))
    return trace


def transform(
    trace: Trace, size: Any, method: Any, data: Any = None, resample: Any = 0, fill: int = 1, fillcolor: Any = None
) -> Trace | None:
    if method != Transform.AFFINE or tuple(size) != trace.size or fill != 1:
        return None
    a, b, c, d, e, f = matrix = tuple(map(float, data))
    code, colour = _WARPS[resample], fill_levels(trace, fillcolor)
    reach = (abs(a) + abs(b) + abs(d) + abs(e)) * max(size) + abs(c) + abs(f)
    if colour is None or not (math.isfinite(reach) and reach < _FIXED_POINT):
        return None
    if trace.mode == "P":
        code = p.WARP_NEAREST
    if code != p.WARP_NEAREST and not trace.allows_inexact_ops:
        return None
    if code == p.WARP_NEAREST and b == d == 0 and not (a == e == 1 and c.is_integer() and f.is_integer()):
        return None  # Pillow scales by another routine, which rounds otherwise.
    return trace.then(Effect(code, matrix=matrix, fill=colour))


def point(trace: Trace, lut: Any, mode: None = None) -> Trace | None:
    """The tables of ``ImageOps.solarize``, ``invert`` and ``posterize``, and that of RandAugment's SolarizeAdd."""
    if mode or trace.mode == "P" or type(lut) is not list or lut != (table := lut[:256]) * len(trace.mode):
        return None
    threshold = next((level for level in _LEVELS if table[level] != level), 256)
    if table[threshold:] == _LEVELS[: 256 - threshold][::-1]:
        return trace.then(Effect(p.SOLARIZE, threshold))
    if (step := table.count(0)).bit_count() == 1 and table == [level & -step for level in _LEVELS]:
        return trace.then(Effect(p.POSTERIZE, 9 - step.bit_length()))
    if table == _LEVELS[table[0] : table[0] + 128] + _LEVELS[128:]:
        return trace.then(Effect(p.SOLARIZE_ADD, table[0]))
    return None


def filter(trace: Trace, filter: Any) -> Trace | None:
    if type(filter) is not ImageFilter.GaussianBlur or trace.mode == "P" or not isinstance(filter.radius, numbers.Real):
        return None
    return trace.then(Effect(p.BOX_BLURS, radius)) if 0 < (radius := float(filter.radius)) <= LARGEST_BLUR else None


METHODS: list[Callable[..., Trace | None]] = [copy, convert, crop, resize, transpose, transform, point, filter]
