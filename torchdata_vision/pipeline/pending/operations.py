"""Pillow's methods on a picture. Each takes the method's arguments, and gives None where it would differ."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from PIL import ImageFilter
from PIL.Image import Resampling, Transform, Transpose

from ...decoding.glance import is_modest
from ...kernels import parameters as p
from ...planning.effects import LARGEST_BLUR
from .calls import GREY, NEAREST, Call, Kind, effect
from .pictures import Picture

_FILTERS = {
    None: p.BICUBIC,
    Resampling.NEAREST: NEAREST,
    Resampling.BILINEAR: p.BILINEAR,
    Resampling.BICUBIC: p.BICUBIC,
    Resampling.LANCZOS: p.LANCZOS,
}
_WARPS = {Resampling.NEAREST: p.WARP_NEAREST, Resampling.BILINEAR: p.WARP_BILINEAR, Resampling.BICUBIC: p.WARP_BICUBIC}
_FLIPS = {Transpose.FLIP_TOP_BOTTOM: (0,), Transpose.FLIP_LEFT_RIGHT: (1,), Transpose.ROTATE_180: (0, 1)}
_FIXED_POINT = 1 << 14  # Well within the coordinates for which Pillow's nearest warp counts in 16.16 bits.
_LEVELS = list(range(256))


def _whole(*values: Any) -> bool:
    return all(type(value) is int or isinstance(value, numbers.Integral) for value in values)


def levels(picture: Picture, fill: Any) -> tuple[int, ...] | None:
    """A colour for three planes. Pillow takes a lone number for a packed RGB colour."""
    if fill is None or (_whole(fill) and (fill == 0 or picture.mode != "RGB")):
        fill = (fill or 0,) * len(picture.mode)
    elif picture.mode == "P":
        return None
    fits = type(fill) is tuple and len(fill) == len(picture.mode) and _whole(*fill)
    return tuple(map(int, fill * 3))[:3] if fits and 0 <= min(fill) <= max(fill) <= 255 else None


def copy(picture: Picture) -> Picture:
    return picture


def convert(picture: Picture, mode: str | None = None) -> Picture | None:
    if mode == picture.mode:
        return picture
    if (picture.mode, mode) == ("RGB", "L"):
        return picture.then(GREY)._replace(mode="L")
    return picture._replace(mode="RGB") if mode == "RGB" and picture.origin.planes == 3 else None


def pad(picture: Picture, top: int, left: int, bottom: int, right: int, border: int, fill: Any) -> Picture:
    size = left + picture.size[0] + right, top + picture.size[1] + bottom
    return picture.then(Call(Kind.PAD, (border, fill), (top, left, bottom, right)), size)


def crop(picture: Picture, box: Any = None) -> Picture | None:
    if box is None:
        return picture
    left, top, right, bottom = map(int, map(round, box))
    width, height = right - left, bottom - top
    beyond = -top, -left, bottom - picture.size[1], right - picture.size[0]
    if not is_modest(width, height) or max(beyond[::2]) >= height or max(beyond[1::2]) >= width:
        return None
    if max(beyond) > 0:
        above, before, below, after = (max(side, 0) for side in beyond)
        picture = pad(picture, above, before, below, after, p.CONSTANT, (0, 0, 0))
        top, left = top + above, left + before
    if (width, height) == picture.size:
        return picture
    return picture.then(Call(Kind.CROP, 0, (top, left, height, width)), (width, height))


def resize(
    picture: Picture, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Picture | None:
    width, height = size
    if box is not None or reducing_gap is not None or not (_whole(width, height) and is_modest(width, height)):
        return None
    kind, size = _FILTERS[resample], (int(width), int(height))
    if size == picture.size:
        return picture
    return picture.then(Call(Kind.RESIZE, NEAREST if picture.mode == "P" else kind, size[::-1]), size)


def transpose(picture: Picture, method: Any) -> Picture | None:
    for axis in _FLIPS[method]:
        picture = picture.then(Call(Kind.FLIP, axis))
    return picture


def transform(
    picture: Picture, size: Any, method: Any, data: Any = None, resample: Any = 0, fill: int = 1, fillcolor: Any = None
) -> Picture | None:
    if method != Transform.AFFINE or tuple(size) != picture.size or fill != 1:
        return None
    a, b, c, d, e, f = matrix = tuple(map(float, data))
    code, colour = _WARPS[resample], levels(picture, fillcolor)
    reach = (abs(a) + abs(b) + abs(d) + abs(e)) * max(size) + abs(c) + abs(f)
    if colour is None or not (math.isfinite(reach) and reach < _FIXED_POINT):
        return None
    if picture.mode == "P":
        code = p.WARP_NEAREST
    if code != p.WARP_NEAREST and not picture.may_round:
        return None
    if code == p.WARP_NEAREST and b == d == 0 and not (a == e == 1 and c.is_integer() and f.is_integer()):
        return None  # Pillow scales by another routine, which rounds otherwise.
    return picture.then(effect(code, matrix=matrix, fill=colour))


def point(picture: Picture, lut: Any, mode: None = None) -> Picture | None:
    """The tables of ``ImageOps.solarize``, ``invert`` and ``posterize``."""
    if mode or picture.mode == "P" or type(lut) is not list or lut != (table := lut[:256]) * len(picture.mode):
        return None
    threshold = next((level for level in _LEVELS if table[level] != level), 256)
    if table[threshold:] == _LEVELS[: 256 - threshold][::-1]:
        return picture.then(effect(p.SOLARIZE, threshold))
    step = table.count(0)
    if step.bit_count() == 1 and table == [level & -step for level in _LEVELS]:
        return picture.then(effect(p.POSTERIZE, 9 - step.bit_length()))
    return None


def filter(picture: Picture, filter: Any) -> Picture | None:
    if (
        type(filter) is not ImageFilter.GaussianBlur
        or picture.mode == "P"
        or not isinstance(filter.radius, numbers.Real)
    ):
        return None
    return picture.then(effect(p.BOX_BLURS, radius)) if 0 < (radius := float(filter.radius)) <= LARGEST_BLUR else None


METHODS: list[Callable[..., Picture | None]] = [copy, convert, crop, resize, transpose, transform, point, filter]
