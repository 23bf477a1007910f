"""Pillow's methods as ops. Each function takes a trace and the method's arguments, and gives the result's trace.

It gives None, or raises, for arguments with which the ops wouldn't do what Pillow does. Pillow then does the work.
"""

import functools
import math
import numbers
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFilter
from PIL.Image import Transform, Transpose

from ..decoding.headers import is_modest
from ..kernels import parameters as p
from ..kernels.parameters import Bytes
from ..ops.effects import LARGEST_BLUR, WARPS, Blur, Effect
from ..ops.geometry import Crop, Flip, Pad, Padding, Reduce, Resampling, Resize
from ..ops.geometry import Transpose as SwapAxes
from ..ops.library import LibraryCall
from .recording import current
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
_REACHES = {p.BILINEAR: 1, p.BICUBIC: 2, p.LANCZOS: 3}  # In pixels of the result.
_FLIPS = {Transpose.FLIP_TOP_BOTTOM: (0,), Transpose.FLIP_LEFT_RIGHT: (1,), Transpose.ROTATE_180: (0, 1)}
_TURNS = {Transpose.TRANSPOSE: (), Transpose.ROTATE_90: (0,), Transpose.ROTATE_270: (1,), Transpose.TRANSVERSE: (0, 1)}
_LARGEST_BLOCK = 1 << 16  # In pixels. Pillow's sums for a larger one could overflow.
_FIXED_POINT = 1 << 14  # Well within the coordinates for which Pillow's nearest warp counts in 16.16 bits.
_LEVELS = list(range(256))


def are_whole(*values: Any) -> bool:
    return all(type(value) is int or isinstance(value, numbers.Integral) for value in values)


def fill_levels(mode: str, fill: Any) -> tuple[int, ...] | None:
    """A colour of Pillow's as a level for each of three planes. It takes a lone number for a packed RGB colour."""
    if fill is None or (are_whole(fill) and (fill == 0 or mode != "RGB")):
        fill = (fill or 0,) * len(mode)
    elif mode == "P":
        return None
    fits = type(fill) is tuple and len(fill) == len(mode) and are_whole(*fill)
    return tuple(map(int, fill * 3))[:3] if fits and 0 <= min(fill) <= max(fill) <= 255 else None


def sides_of(padding: Any) -> tuple[int, int, int, int]:
    """torchvision's ``padding`` as top, left, bottom and right. Raises ValueError if it has another length."""
    sides = [padding] if isinstance(padding, int) else list(padding)
    left, top, right, bottom = sides * (4 // len(sides) if sides else 0)
    return top, left, bottom, right


def can_pad(trace: Trace, sides: tuple[int, int, int, int], border: int) -> bool:
    """The libraries differ on margins that are negative, or mirror the picture more than once."""
    (top, left, bottom, right), (width, height) = sides, trace.size
    if not all(type(side) is int and side >= 0 for side in sides):
        return False
    once = border in (p.CONSTANT, p.EDGE) or (max(left, right) < width and max(top, bottom) < height)
    return once and is_modest(left + width + right, top + height + bottom)


def blurred(trace: Trace, kernel_size: Any, sigma: Any) -> Trace | None:
    """torchvision's ``gaussian_blur``, with one deviation for both axes."""
    width, height = sides = _for_both_axes(kernel_size)
    across, down = [side * 0.15 + 0.35 for side in sides] if sigma is None else _for_both_axes(sigma)
    fits = all(type(side) is int and side % 2 and 0 < side < 2 * most for side, most in zip(sides, trace.size))
    if not (fits and 0 < across == down < math.inf and trace.allows_inexact_ops):
        return None
    reach = math.ceil(4 * down)  # Further taps add up to less than a fiftieth of a level.
    return trace.then(Blur(float(down), (min(height // 2, reach), min(width // 2, reach))))


def by_library(trace: Trace, name: str, call: Callable[[Bytes], Bytes]) -> Trace:
    """Have a library's own function make H×W×C pixels of the same size, when the trace is realized."""
    return trace.then(LibraryCall(name, _call_unrecorded, None, np.array([_Call(call)]), trace.size[::-1]))


@dataclass
class _Call:
    """Keeps a function's long ``repr`` out of ``explain()``."""

    function: Callable[[Bytes], Bytes]

    def __repr__(self) -> str:
        return "..."


def _call_unrecorded(pixels: Bytes, call: _Call) -> Bytes:
    return Context().run(call.function, pixels)


def is_among_large_pictures() -> bool:
    """A small picture takes no inexact op. In such a batch it is still worth keeping lazy, with `by_library`."""
    recording = current.get()
    return recording is not None and recording.has_large_pictures


def _for_both_axes(value: Any) -> Any:
    """Raises TypeError unless it is a plain number, a list or a tuple."""
    if not isinstance(value, int | float | list | tuple):
        raise TypeError
    return value if isinstance(value, list | tuple) else (value, value)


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
    if mode == "RGB" and trace.origin.channels == 3:
        return trace._replace(mode="RGB")
    if not trace.origin.decoded_as or mode not in ("RGB", "L") or (trace.mode == "P" and trace.ops):
        return None
    decoded = decoded_in(mode, trace.origin.decoded_as)
    return Trace(decoded.origin, mode, trace.size, decoded.ops + trace.ops)


def decoded_in(mode: str, decode: Callable[[str], Trace]) -> Trace:
    """A file that the decoder converts to another mode. ``decode`` is its origin's ``decoded_as``."""
    trace = decode(mode)
    if mode == "L":  # A later conversion to RGB must not bring the file's colours back.
        trace.origin.decoded_as = functools.partial(_decoded_as_grey, decode)
    return trace


def _decoded_as_grey(decode: Callable[[str], Trace], mode: str) -> Trace:
    return decode(mode).then(TO_GREY) if mode == "RGB" else decoded_in(mode, decode)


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
    if not (are_whole(width, height) and is_modest(width, height)) or (reducing_gap is not None and reducing_gap < 1):
        return None
    resampling, size, everything = _RESAMPLINGS[resample], (int(width), int(height)), (0, 0, *trace.size)
    resampling, box = _NEAREST if trace.mode == "P" else resampling, everything if box is None else box
    if box == everything and (size == trace.size or reducing_gap is None or resampling is _NEAREST):
        return trace if size == trace.size else trace.then(Resize(size[::-1], resampling), size)
    left, top, right, bottom = box
    if resampling is _NEAREST or not (0 <= left < right <= trace.size[0] and 0 <= top < bottom <= trace.size[1]):
        return None
    if reducing_gap is not None:
        trace, box = _reduced_first(trace, size, box, reducing_gap, _REACHES[int(resampling.image)])
    left, top, right, bottom = np.array(box, np.float32)  # As Pillow's C code takes them.
    extent = float(bottom - top), float(right - left)
    if not min(extent):
        return None
    return trace.then(Resize(size[::-1], resampling, extent=extent, start=(float(top), float(left))), size)


def _reduced_first(trace: Trace, size: tuple[int, int], box: Any, gap: float, reach: int) -> tuple[Trace, Any]:
    """With ``reducing_gap``, Pillow first averages whole blocks of the part that its filter reaches."""
    ratios = [(box[axis + 2] - box[axis]) / size[axis] for axis in (0, 1)]
    factors, margins = [int(ratio / gap) or 1 for ratio in ratios], [(reach - 0.5) * ratio for ratio in ratios]
    begin = [max(0, int(box[axis] - margins[axis])) for axis in (0, 1)]
    end = [min(trace.size[axis], math.ceil(box[axis + 2] + margins[axis])) for axis in (0, 1)]
    if max(factors) == 1:
        return trace, box
    if (reduced := reduce(trace, factors, (*begin, *end))) is None:
        raise ValueError
    return reduced, [(side - begin[place % 2]) / factors[place % 2] for place, side in enumerate(box)]


def reduce(trace: Trace, factor: Any, box: Any = None) -> Trace | None:
    across, down = factor if isinstance(factor, list | tuple) else (factor, factor)
    left, top, right, bottom = (0, 0, *trace.size) if box is None else box
    within = 0 <= left < right <= trace.size[0] and 0 <= top < bottom <= trace.size[1]
    if not (are_whole(across, down, left, top, right, bottom) and within and trace.mode != "P"):
        return None
    if not (min(across, down) >= 1 and 1 < across * down < _LARGEST_BLOCK) or (part := crop(trace, box)) is None:
        return None
    return part.then(Reduce((down, across)), (-(-part.size[0] // across), -(-part.size[1] // down)))


def transpose(trace: Trace, method: Any) -> Trace:
    if method in _TURNS:
        trace = trace.then(SwapAxes(), trace.size[::-1])
    for axis in _TURNS[method] if method in _TURNS else _FLIPS[method]:
        trace = trace.then(Flip(axis))
    return trace


def transform(
    trace: Trace, size: Any, method: Any, data: Any = None, resample: Any = 0, fill: int = 1, fillcolor: Any = None
) -> Trace | None:
    if method != Transform.AFFINE or tuple(size) != trace.size or fill != 1:
        return None
    a, b, c, d, e, f = matrix = tuple(map(float, data))
    code, colour = _WARPS[resample], fill_levels(trace.mode, fillcolor)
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


METHODS: list[Callable[..., Trace | None]] = [copy, convert, crop, resize, reduce, transpose, transform, point, filter]
