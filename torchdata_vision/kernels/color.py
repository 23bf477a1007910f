"""Colour effects on flat planes, in place, with Pillow's arithmetic."""

import platform

import numpy as np
from numba import float32 as single
from numba import int32, uint8
from numba import uint64 as unsigned

from . import parameters as p
from .compiling import part
from .parameters import Bytes, Effect, Singles
from .pixels import copy_bytes

_PILLOW_FUSES = platform.machine() in ("aarch64", "arm64")  # Its builds for ARM do, in blending.


@part
def _blend(base: float, level: float, factor: float) -> int:
    # A double holds the product and the sum exactly, so it rounds once, as a fused multiply-add does.
    value = single(base + np.float64(factor) * (level - base)) if _PILLOW_FUSES else base + factor * (level - base)
    value = value if value > single(0) else single(0)
    byte: int = uint8(int32(value if value < single(255) else single(255)))
    return byte


@part
def enhance(planes: Bytes, channels: int, area: int, effect: Effect) -> None:
    """Move every level towards or away from black, the mean grey, or its own pixel's grey."""
    factor, bias = single(effect.amount), single(effect.grey[3])
    of_red, of_green, of_blue = single(effect.grey[0]), single(effect.grey[1]), single(effect.grey[2])
    apart = area if channels == 3 else 0
    red, green, blue = planes[:area], planes[apart : apart + area], planes[2 * apart : 2 * apart + area]
    if effect.code == p.SATURATION:
        for i in range(area):
            r, g, b = single(red[i]), single(green[i]), single(blue[i])
            grey = np.floor(r * of_red + g * of_green + b * of_blue + bias)
            red[i], green[i], blue[i] = (_blend(grey, r, factor), _blend(grey, g, factor), _blend(grey, b, factor))
        return
    base = single(0)
    if effect.code == p.CONTRAST:
        total = 0
        for i in range(area):
            r, g, b = single(red[i]), single(green[i]), single(blue[i])
            total += int32(r * of_red + g * of_green + b * of_blue + bias)
        base = single(np.floor(total / area + 0.5) if bias else total / area)
    for i in range(channels * area):
        planes[i] = _blend(base, single(planes[i]), factor)


@part
def mix(planes: Bytes, count: int, code: int, amount: float, mixture: Singles) -> None:
    """``mixture`` keeps the sum and, behind it, the picture from which each chain starts."""
    total, start, weight = mixture[:count], mixture[count:], single(amount)
    if code == p.MIX_BEGIN:
        for i in range(count):
            total[i], start[i] = weight * single(planes[i]), planes[i]
    elif code == p.MIX_ADD:
        for i in range(count):
            total[i] += weight * single(planes[i])
            planes[i] = uint8(int32(start[i]))
    else:
        for i in range(count):
            planes[i] = _blend(start[i], np.floor(total[i]), weight)


@part
def _drop(sextant: float, peak: float) -> float:
    """How much of the chroma a channel loses, 0 to 1, when the hue lies at ``sextant`` and its own at ``peak``."""
    away = abs(sextant - peak)
    away = (away if away < single(3) else single(6) - away) - single(1)
    away = away if away > single(0) else single(0)
    dropped: float = away if away < single(1) else single(1)
    return dropped


@part
def turn_hue(planes: Bytes, area: int, turns: float, quantised: bool) -> None:
    red, green, blue = planes[:area], planes[area : 2 * area], planes[2 * area : 3 * area]
    steps, sextants = int32(turns * 255), single(6 * turns + 6)
    # Pillow rounds its result. On tensors, torchvision multiplies by 255.999 and truncates.
    gain, bias = (single(1), single(0.5)) if quantised else (single(255.999 / 255), single(0))
    for i in range(area):
        r, g, b = single(red[i]), single(green[i]), single(blue[i])
        high, low = (r if r > g else g), (g if r > g else r)
        high, low = (high if high > b else b), (low if low < b else b)
        chroma = high - low
        safe = chroma if chroma else single(1)
        ahead = (high - (b if r == high else r if g == high else g)) / safe
        behind = (high - (g if r == high else b if g == high else r)) / safe
        sextant = single((0.0 if r == high else 2.0 if g == high else 4.0) + ahead - behind)
        if quantised:  # One step of hue is up to six levels, so this follows Pillow's every rounding.
            turn = sextant * (1 / 6) + 1.0
            hue = int32(single(turn - np.floor(turn)) * 255.0)
            sextant = single(uint8(hue + steps)) * single(6 / 255)
            saturation = int32(chroma / (high if high else single(1)) * 255.0)
            chroma = high * single(saturation) * single(1 / 255)
        else:
            sextant += sextants
            sextant -= single(6) * np.floor(sextant * single(1 / 6))
        red[i] = uint8(int32((high - chroma * _drop(sextant, single(0))) * gain + bias))
        green[i] = uint8(int32((high - chroma * _drop(sextant, single(2))) * gain + bias))
        blue[i] = uint8(int32((high - chroma * _drop(sextant, single(4))) * gain + bias))


@part
def sharpen(plane: Bytes, height: int, width: int, factor: float) -> None:
    """Move levels away from Pillow's SMOOTH filter, which leaves the outermost pixels alone."""
    spare = np.empty(height * width, np.uint8)
    copy_bytes(plane, 0, spare, 0, height * width)
    for y in range(1, height - 1):
        above, level, below = spare[(y - 1) * width :], spare[y * width :], spare[(y + 1) * width :]
        out = plane[y * width + 1 :]
        for x in range(width - 2):
            a, b, c = unsigned(x), unsigned(x + 1), unsigned(x + 2)
            ring = above[a] + above[b] + above[c] + level[a] + level[c] + below[a] + below[b] + below[c]
            middle = single(level[b])
            smooth = np.floor((single(int32(ring)) + single(5) * middle) * single(1 / 13) + single(0.5))
            out[a] = _blend(smooth, middle, single(factor))


@part
def remap(plane: Bytes, code: int, amount: float) -> None:
    """Posterize, solarize, stretch or equalize one plane."""
    area = len(plane)
    if code < p.AUTOCONTRAST:
        kept = uint8(256 - (256 >> int(amount)) if code == p.POSTERIZE else 255)
        threshold = int32(np.ceil(amount) if code == p.SOLARIZE else 256)
        added = uint8(int(amount) if code == p.SOLARIZE_ADD else 0)
        for i in range(area):
            byte = uint8(plane[i] if int32(plane[i]) < threshold else ~plane[i])
            plane[i] = uint8(byte + (added if byte < 128 else uint8(0))) & kept
        return
    low, high = uint8(255), uint8(0)
    for i in range(area):
        low, high = plane[i] if plane[i] < low else low, plane[i] if plane[i] > high else high
    if low == high or (code == p.AUTOCONTRAST and low == 0 and high == 255):
        return
    # Neighbours are often equal. With a histogram for each of four, a count needn't wait for the one before.
    counts, table = np.empty(1024, np.uint32), np.empty(256, np.uint8)
    for level in range(1024):
        counts[level] = 0
    step = 1
    if code == p.EQUALIZE:
        for i in range(area):
            counts[unsigned(4 * plane[i] + (i & 3))] += 1
        at = 4 * int(high)
        step = (area - int(counts[at] + counts[at + 1] + counts[at + 2] + counts[at + 3])) // 255
        if not step:
            return
    scale, below = 255.0 / (high - low), step // 2
    for level in range(int(low), int(high) + 1):
        mapped = below // step if code == p.EQUALIZE else int(level * scale - low * scale)
        if code == p.AUTOCONTRAST and amount == p.AS_V1_TENSOR:
            mapped = int(single(level - low) * (single(1) / single(high - low) * single(255)))
        elif code == p.AUTOCONTRAST and amount == p.AS_V2_TENSOR:
            mapped = int(single(level - low) / (single(high - low) * single(1 / 255)))
        table[level] = mapped if mapped < 255 else 255
        below += int(counts[4 * level] + counts[4 * level + 1] + counts[4 * level + 2] + counts[4 * level + 3])
    for i in range(area):
        plane[i] = table[plane[i]]
