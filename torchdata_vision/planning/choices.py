"""Random parameters with the libraries' distributions, for a whole batch. Pairs are (rows, columns)."""

from collections.abc import Sequence

import numpy as np

from ..kernels.parameters import Flags, Floats, Integers, Singles
from ..sampling.draws import Draws

TRIES = 10
Range = Sequence[float]


def _tries(
    draws: Draws, sizes: Integers, scale: Range, log_ratio: Range, parts: Integers | int = 1
) -> tuple[Floats, Floats]:
    """The two sides of TRIES boxes for each sample; the first grows with the ratio."""
    uniform = draws.uniform(2 * TRIES)
    area = sizes[:, :1] * sizes[:, 1:] / parts * (scale[0] + (scale[1] - scale[0]) * uniform[:, :TRIES])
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


def erased_boxes(
    draws: Draws, sizes: Integers, scale: Range, log_ratio: Range, parts: Integers | int = 1
) -> tuple[Integers, Integers]:
    """Corners and sizes. Where no try fits, the box is empty. ``parts`` boxes share the area."""
    heights, widths = _tries(draws, sizes, scale, log_ratio, parts)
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


def weighted(draws: Draws, weights: Sequence[float]) -> Integers:
    """One choice for each sample."""
    bounds = np.cumsum(weights, dtype=np.float64)
    return np.asarray(np.searchsorted(bounds / bounds[-1], draws.uniform(1)[:, 0], "right"))


def shuffled(draws: Draws, weights: Sequence[float]) -> Integers:
    """For each sample, the order in which choices without replacement would come. It is a race of waiting times."""
    with np.errstate(divide="ignore", invalid="ignore"):
        waits: Floats = -np.log1p(-draws.uniform(len(weights))) / np.asarray(weights)
    return waits.argsort(1)


def normal(draws: Draws) -> Floats:
    radius, turn = draws.uniform(2).T
    return np.asarray(np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * turn))


def affine(draws: Draws, sizes: Integers, degrees: Range, shift: Range, scale: Range, shear: Range) -> Floats:
    """Columns: the angle, the shift to the right and down, the scale, and two shears. ``shear`` holds two ranges."""
    low, high = np.array([degrees, (-shift[0], shift[0]), (-shift[1], shift[1]), scale, shear[:2], shear[2:]]).T
    drawn: Floats = low + (high - low) * draws.uniform(6)
    drawn[:, 1:3] = np.rint(drawn[:, 1:3] * sizes[:, ::-1])
    return drawn


def perspective_corners(draws: Draws, sizes: Integers, distortion: float) -> tuple[Integers, Integers]:
    """The (x, y) of each image's corners, clockwise from the top left, and where they go."""
    far, sides = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]), sizes[:, ::-1]
    inwards = draws.below(np.tile((distortion * (sides // 2)).astype(np.int64) + 1, 4)).reshape(-1, 4, 2)
    corners = far * (sides[:, None] - 1)
    return corners, corners + inwards * (1 - 2 * far)


def zoomed_margins(draws: Draws, sizes: Integers, side_range: Range) -> tuple[Integers, Integers]:
    """The padding before and after each image."""
    room = (sizes * draws.between(*side_range)[:, None]).astype(np.int64) - sizes
    before = draws.below(room)
    return before, room - before


def distortions(draws: Draws, ranges: Sequence[Range], probability: float) -> tuple[Floats, Flags, Flags, Integers]:
    """Four factors; whether each, and then the permutation, applies; whether contrast is early; the permutation."""
    uniform, (low, high) = draws.uniform(13), np.array(ranges).T
    factors = low + (high - low) * uniform[:, :4]
    return factors, uniform[:, 4:9] < probability, uniform[:, 9] < 0.5, uniform[:, 10:].argsort(1)


def mixing_weights(draws: Draws, alpha: float, chains: int) -> tuple[Singles, Singles]:
    """AugMix's two Dirichlet draws: the shares of the picture and of its chains, then those of each chain."""
    generators = map(np.random.default_rng, draws.seeds().tolist())
    drawn = [(*each.dirichlet([alpha] * 2), *each.dirichlet([alpha] * chains)) for each in generators]
    weights = np.array(drawn, np.float32)
    return weights[:, :2], weights[:, 2:]


def chain_depths(draws: Draws, chains: int, depth: int) -> Integers:
    """The number of operations in each of AugMix's chains: ``depth`` if it is positive, or else from 1 to 3."""
    drawn = 1 + draws.below(np.full(chains, 3))
    return np.full_like(drawn, depth) if depth > 0 else drawn
