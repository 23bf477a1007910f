"""The affine coefficients with which Pillow rotates, shears and shifts, for a whole batch."""

import numpy as np

from ..kernels import folding
from ..kernels.parameters import Floats, Integers

SHEAR_X, SHIFT_X, SHEAR_Y, SHIFT_Y, TURN, STILL = 1, 2, 3, 5, -1, -2  # The places that `moves` takes.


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
