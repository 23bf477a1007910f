"""Folds crops, flips and pads into a pass's geometry. In NumPy each would take longer than a small image's pixels.

Pairs are (rows, columns), in one row for each sample or in one for all. Only ``chosen`` samples change.
"""

import math

import numpy as np
from numba import boolean, float64, int64, types, void

from . import parameters as p
from .compiling import LazyKernel, array, kernel
from .parameters import Flags, Floats, Integers


def _start(geometry: Floats, sizes: Integers) -> None:
    """Make a zeroed geometry that of whole pictures."""
    for i in range(len(sizes)):
        for axis in range(2):
            geometry[p.STEP, i, axis] = geometry[p.DIRECTION, i, axis] = 1
            for field in p.LENGTH, p.EXTENT, p.RESIZED, p.SIZE, p.HIGH:
                geometry[field, i, axis] = sizes[i, axis]


def _crop(geometry: Floats, chosen: Flags, corners: Integers, sizes: Integers) -> None:
    for i in range(len(chosen)):
        for axis in range(2 * chosen[i]):
            geometry[p.ORIGIN, i, axis] += geometry[p.DIRECTION, i, axis] * corners[i * (len(corners) > 1), axis]
            geometry[p.SIZE, i, axis] = sizes[i * (len(sizes) > 1), axis]


def _flip(geometry: Floats, chosen: Flags, axis: int) -> None:
    for i in range(len(chosen)):
        if chosen[i]:
            geometry[p.ORIGIN, i, axis] += geometry[p.DIRECTION, i, axis] * (geometry[p.SIZE, i, axis] - 1)
            geometry[p.DIRECTION, i, axis] *= -1


def _pad(geometry: Floats, chosen: Flags, before: Integers, after: Integers, border: int) -> None:
    for i in range(len(chosen)):
        for axis in range(2):
            ahead, behind = (
                before[i * (len(before) > 1), axis] * chosen[i],
                after[i * (len(after) > 1), axis] * chosen[i],
            )
            first, direction = geometry[p.ORIGIN, i, axis], geometry[p.DIRECTION, i, axis]
            last = first + direction * (geometry[p.SIZE, i, axis] - 1)
            geometry[p.LOW, i, axis] = first if first < last else last
            geometry[p.HIGH, i, axis] = (last if first < last else first) + 1
            geometry[p.ORIGIN, i, axis] -= direction * ahead
            geometry[p.SIZE, i, axis] += ahead + behind
            geometry[p.BORDER, i, axis] = border


def _turn(degrees: Floats, centres: Floats, out: Floats) -> None:
    """The affine coefficients with which Pillow turns each image anticlockwise about its centre."""
    for i in range(len(degrees)):
        angle, y, x = (
            -math.radians(degrees[i] % 360.0),
            centres[i * (len(centres) > 1), 0],
            centres[i * (len(centres) > 1), 1],
        )
        cosine, sine = np.rint(math.cos(angle) * 1e15) / 1e15, np.rint(math.sin(angle) * 1e15) / 1e15
        out[i, 0], out[i, 1], out[i, 2] = cosine, sine, -cosine * x - sine * y + x
        out[i, 3], out[i, 4], out[i, 5] = -sine, cosine, sine * x - cosine * y + y


_windows = array(float64, 3, readonly=False)
_chosen, _pairs = types.Array(boolean, 1, "A", readonly=True), types.Array(int64, 2, "A", readonly=True)
start = kernel(void(_windows, _pairs), _start)
crop = kernel(void(_windows, _chosen, _pairs, _pairs), _crop)
flip = kernel(void(_windows, _chosen, int64), _flip)
pad = kernel(void(_windows, _chosen, _pairs, _pairs, int64), _pad)
turn = LazyKernel(void(array(float64, 1), array(float64, 2), array(float64, 2, readonly=False)), _turn)
