"""Pillow's operations as effects on a canvas. An argument is one value for all samples, or one for each."""

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import folding
from ..kernels import parameters as p
from ..kernels.parameters import Floats, Integers
from .canvas import Canvas

PILLOW_GREY = 19595 / 65536, 38470 / 65536, 7471 / 65536, 0.5
WARPS = {"nearest": p.WARP_NEAREST, "bilinear": p.WARP_BILINEAR, "bicubic": p.WARP_BICUBIC}
SHEAR_X, SHIFT_X, SHEAR_Y, SHIFT_Y, TURN, STILL = 1, 2, 3, 5, -1, -2  # The places that `moves` takes.
LARGEST_BLUR = 32  # The kernel's time grows with the radius and Pillow's doesn't, so wider blurs are left to it.


def box_radius(deviations: ArrayLike) -> Floats:
    """The radius of three boxes that add up to a Gaussian (Gwosdek et al., 2011), in Pillow's float32."""
    variance = np.square(np.asarray(deviations, np.float32)) / np.float32(3)
    length = np.sqrt(12 * variance.astype(np.float64) + 1).astype(np.float32)
    whole, one = np.floor((length.astype(np.float64) - 1) / 2).astype(np.float32), np.float32(1)
    excess = (whole + whole + one) * (whole * (whole + one) - np.float32(3) * variance)
    return np.asarray(whole + excess / (np.float32(6) * (variance - np.square(whole + one))), np.float64)


def pillow_blur(canvas: Canvas, radius: ArrayLike) -> None:
    """``ImageFilter.GaussianBlur(radius)``, for a radius from 0 to LARGEST_BLUR."""
    canvas.add_effect(p.BOX_BLURS, amount=box_radius(radius))


def warp(canvas: Canvas, code: int | Integers, coefficients: ArrayLike, fill: ArrayLike = 0) -> None:
    """``Image.transform`` to the same size, with the 6 coefficients of AFFINE or the 8 of PERSPECTIVE."""
    numbers = np.asarray(coefficients, np.float64)
    # Pillow rounds a perspective otherwise than an affine map, and the kernel knows one by numbers other than 0.
    perspective = numbers[..., 6:] + 1e-300 if numbers.shape[-1] == 8 else 0
    canvas.add_effect(code, matrix=numbers[..., :6], perspective=perspective, fill=fill)


def rotation(degrees: Floats, centres: Floats | Integers) -> Floats:
    """The affine coefficients with which Pillow turns an image anticlockwise about (row, column)."""
    matrices = np.empty((*degrees.shape, 6))
    folding.turn(degrees.ravel(), np.ascontiguousarray(centres, np.float64).reshape(-1, 2), matrices.reshape(-1, 6))
    return matrices


def moves(places: Integers, amounts: Floats, sizes: Integers) -> Floats:
    """The coefficients of a shear or a shift, whose amount stands at that place, or of a TURN about the centre."""
    matrices = np.where(places[:, None] == np.arange(6), amounts[:, None], (1.0, 0.0, 0.0, 0.0, 1.0, 0.0))
    if (turned := places == TURN).any():
        matrices[turned] = rotation(amounts[turned], sizes[turned] / 2)
    return matrices
