"""Which source pixels, with which weights, make each pixel along one axis of a window."""

import math

import numpy as np
from numpy.typing import NDArray

from . import parameters as p
from .compiling import part
from .parameters import Floats, Integers
from .vectors import PRECISION


@part
def _response(kind: int, distance: float) -> float:
    x = abs(distance)
    if kind == p.BICUBIC:
        if x < 1.0:
            return (1.5 * x - 2.5) * x * x + 1.0
        return (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5 if x < 2.0 else 0.0
    if kind == p.LANCZOS:
        if x == 0.0 or x >= 3.0:
            return 1.0 if x == 0.0 else 0.0
        near, far = x * math.pi, x / 3.0 * math.pi
        return math.sin(near) / near * (math.sin(far) / far)
    return 1.0 - x if x < 1.0 else 0.0


@part
def _fold(place: int, low: int, high: int, border: int) -> int:
    """The position within low..high - 1 that padding at ``place`` repeats."""
    length = high - low
    if border == p.EDGE or length == 1:
        return low if place < low else high - 1
    period = 2 * length if border == p.SYMMETRIC else 2 * length - 2
    phase = (place - low) % period
    if phase < length:
        return low + phase
    return low + period - phase - (1 if border == p.SYMMETRIC else 0)


@part
def _short_precision(kind: int, length: int, resized: int, ratio: float, stretch: float, reach: float) -> int:
    """The most fractional bits with which every weight of a whole axis fits an int16."""
    largest = 0.0
    for place in range(resized):
        centre, total, peak = (place + 0.5) * ratio, 0.0, 0.0
        begin, end = int(centre - reach + 0.5), int(centre + reach + 0.5)
        for at in range(begin if begin > 0 else 0, end if end < length else length):
            weight = _response(kind, (at - centre + 0.5) * (1.0 / stretch))
            total, peak = total + weight, weight if weight > peak else peak
        largest = peak / total if peak / total > largest else largest
    bits = PRECISION
    while int(largest * (1 << bits) + 0.5) >= 1 << 15:
        bits -= 1
    return bits


@part
def find_taps(
    geometry: Floats, sample: int, axis: int, lookup: Integers, weighted: bool
) -> tuple[Integers, Integers, NDArray[np.int32], int]:
    """``(starts, counts, weights, pitch)``: output x sums counts[x] pixels from starts[x] on.

    Their weights begin at weights[x * pitch]. A count of 0 marks constant padding.
    """
    field = geometry[:, sample, axis]
    kind, size, length = int(field[p.FILTER]), int(field[p.SIZE]), int(field[p.LENGTH])
    first, forward, border = int(field[p.FIRST]), field[p.STEP] > 0, int(field[p.BORDER])
    origin, direction = int(field[p.ORIGIN]), int(field[p.DIRECTION])
    low, high, radius, detail = int(field[p.LOW]), int(field[p.HIGH]), int(field[p.RADIUS]), field[p.DETAIL]
    ratio = field[p.EXTENT] / field[p.RESIZED]
    stretch = ratio if kind > p.ALIASED and ratio > 1.0 else 1.0
    reach = stretch * (3.0 if kind == p.LANCZOS else 2.0 if kind == p.BICUBIC else 1.0)
    pitch = 1 if kind <= p.LOOKUP else 2 * radius + 1 if kind == p.GAUSSIAN else 2 * int(reach) + 3
    starts, counts = np.empty(size, np.int64), np.empty(size, np.int64)
    weights = np.empty(size * pitch, np.int32)
    if kind == p.COPY and border == p.CONSTANT and not weighted:  # A plain crop, in a loop that vectorises.
        for x in range(size):
            place = origin + direction * x
            inside = (place >= low) & (place < high)
            starts[x], counts[x] = (first + place if forward else first - place) * inside, inside
        return starts, counts, weights, pitch
    exact, bell = np.empty(pitch, np.float64), np.empty(radius + 1, np.float64)
    for away in range(radius + 1):
        bell[away] = math.exp(-0.5 * (away / detail) * (away / detail)) if away else 1.0
    bits = PRECISION
    if weighted and kind >= p.ALIASED and detail:
        bits = _short_precision(kind, length, int(field[p.RESIZED]), ratio, stretch, reach)
    for x in range(size):
        place = origin + direction * x
        if place < low or place >= high:
            if border == p.CONSTANT:
                starts[x] = counts[x] = 0
                continue
            place = _fold(place, low, high, border)
        centre = field[p.START] + (place + 0.5) * ratio
        if kind <= p.LOOKUP:
            begin = lookup[int(detail) + place] if kind == p.LOOKUP else place
            end = begin + 1
        elif kind == p.GAUSSIAN:
            begin, end = place - radius, place + radius + 1
        else:
            begin, end = int(centre - reach + 0.5), int(centre + reach + 0.5)
        begin = begin if begin > 0 else 0
        count = (end if end < length else length) - begin
        starts[x] = first + begin if forward else first - begin - count + 1
        counts[x] = count
        if not weighted:
            continue
        total = 0.0
        for k in range(count):
            at = begin + k
            if kind == p.GAUSSIAN:
                weight = bell[abs(at - place)]
                if at > 0 and at + place <= radius:
                    weight += bell[at + place]
                if at < length - 1 and 2 * length - 2 - at - place <= radius:
                    weight += bell[2 * length - 2 - at - place]
            else:
                weight = 1.0 if kind <= p.LOOKUP else _response(kind, (at - centre + 0.5) * (1.0 / stretch))
            exact[k] = weight
            total += weight
        for k in range(count):
            scaled = exact[k] / total * (1 << bits)
            rounded = int(scaled + 0.5 if scaled > 0 else scaled - 0.5)
            weights[x * pitch + (k if forward else count - 1 - k)] = rounded << (PRECISION - bits)
    return starts, counts, weights, pitch


@part
def span(starts: Integers, counts: Integers) -> tuple[int, int]:
    """The range of source pixels that the taps touch; (0, 0) if all is padding."""
    low, high = 0, 0
    for x in range(len(starts)):
        if counts[x]:
            low = starts[x] if high == 0 or starts[x] < low else low
            high = starts[x] + counts[x] if starts[x] + counts[x] > high else high
    return low, high
