"""Random parameters with torchvision's distributions, for a whole batch. Pairs are (rows, columns)."""

from collections.abc import Sequence

import numpy as np

from ..kernels.parameters import Floats, Integers
from .draws import Draws, Flags

TRIES = 10
Range = Sequence[float]


def _tries(draws: Draws, sizes: Integers, scale: Range, log_ratio: Range) -> tuple[Floats, Floats]:
    """The two sides of TRIES boxes for each sample; the first grows with the ratio."""
    uniform = draws.uniform(2 * TRIES)
    area = sizes[:, :1] * sizes[:, 1:] * (scale[0] + (scale[1] - scale[0]) * uniform[:, :TRIES])
    ratio = np.exp(log_ratio[0] + (log_ratio[1] - log_ratio[0]) * uniform[:, TRIES:])
    return np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))


def _first_fit(heights: Floats, widths: Floats, fits: Flags) -> tuple[Integers, Flags]:
    chosen = np.arange(len(fits)), fits.argmax(1)
    return np.array([heights[chosen], widths[chosen]], np.int64).T, fits[chosen]


def resized_crop_boxes(
    draws: Draws, sizes: Integers, scale: Range, log_ratio: Range, ratio: Range
) -> tuple[Integers, Integers]:
    """Corners and sizes. Where no try fits, the largest central box whose ratio is in range."""
    widths, heights = _tries(draws, sizes, scale, log_ratio)
    fits = (heights > 0) & (heights <= sizes[:, :1]) & (widths > 0) & (widths <= sizes[:, 1:])
    boxes, found = _first_fit(heights, widths, fits)
    corners = draws.below(sizes - boxes + 1)
    if not found.all():
        whole = sizes[~found]
        boxes[~found] = np.clip(np.rint(whole[:, ::-1] * [1 / min(ratio), max(ratio)]), 1, whole)
        corners[~found] = (whole - boxes[~found]) // 2
    return corners, boxes


def erased_boxes(draws: Draws, sizes: Integers, scale: Range, log_ratio: Range) -> tuple[Integers, Integers]:
    """Corners and sizes. Where no try fits, the box is empty."""
    heights, widths = _tries(draws, sizes, scale, log_ratio)
    boxes, found = _first_fit(heights, widths, (heights < sizes[:, :1]) & (widths < sizes[:, 1:]))
    boxes[~found] = 0
    return draws.below(sizes - boxes + 1), boxes


def jitter(draws: Draws, ranges: Sequence[Range | None]) -> tuple[Integers, Floats]:
    """The order of ColorJitter's four adjustments, and the factor of each."""
    uniform = draws.uniform(8)
    low, high = np.array([limits or (0, 0) for limits in ranges]).T
    return uniform[:, :4].argsort(1), low + (high - low) * uniform[:, 4:]


def operations(draws: Draws, count: int, bins: int) -> Integers:
    """Rows of (operation, magnitude bin, 1 to negate it)."""
    return draws.below(np.array([count, bins, 2]))
