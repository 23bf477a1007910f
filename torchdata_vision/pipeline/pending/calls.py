"""What has been done to a pending image, and how a batch's calls are drawn on one canvas."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ...kernels import parameters as p
from ...planning.canvas import Canvas, Padding, Resampling
from ...planning.effects import PILLOW_GREY, box_radius


class Kind(IntEnum):
    """Where samples differ in their next call, the lowest kind goes first, which tends to need the fewest passes."""

    CROP = 0  # top, left, height, width
    FLIP = 1  # The setting is the axis.
    RESIZE = 2  # height, width. The setting is the filter.
    PAD = 3  # top, left, bottom, right. The setting is the border and the fill.
    EFFECT = 4  # code, amount (a blur's is its deviation), then the matrix and the fill


class Call(NamedTuple):
    """Calls of one kind and setting run together, each with its own numbers."""

    kind: Kind
    setting: Any = 0
    numbers: tuple[float, ...] = ()


NEAREST = -1  # As a filter.


def effect(code: int, amount: float = 0.0, matrix: Sequence[float] = (0,) * 6, fill: Sequence[int] = (0,) * 3) -> Call:
    return Call(Kind.EFFECT, 0, (code, amount, *matrix, *fill))


GREY = effect(p.SATURATION)


def replay(canvas: Canvas, chains: Sequence[Sequence[Call]]) -> None:
    """Draw a chain of calls for each sample."""
    everyone = canvas.active
    waiting = {sample: list(reversed(chain)) for sample, chain in enumerate(chains) if chain}
    while waiting:
        kind, setting = turn = min(chain[-1][:2] for chain in waiting.values())
        chosen = [sample for sample, chain in waiting.items() if chain[-1][:2] == turn]
        rows = [waiting[sample].pop().numbers for sample in chosen]
        numbers = np.zeros((len(chains), len(rows[0])), np.int64 if kind < Kind.EFFECT else np.float64)
        canvas.active = np.zeros(len(chains), bool)
        numbers[chosen], canvas.active[chosen] = rows, True
        _draw(canvas, kind, setting, numbers)
        waiting = {sample: chain for sample, chain in waiting.items() if chain}
    canvas.active = everyone


def _draw(canvas: Canvas, kind: Kind, setting: Any, numbers: Any) -> None:
    if kind is Kind.CROP:
        canvas.crop(numbers[:, :2], numbers[:, 2:])
    elif kind is Kind.FLIP:
        canvas.flip(setting, canvas.active)
    elif kind is Kind.RESIZE:
        canvas.resize(numbers, Resampling("pillow" if setting == NEAREST else setting, "", pillow=setting != NEAREST))
    elif kind is Kind.PAD:
        canvas.pad(numbers[:, :2], numbers[:, 2:], Padding(setting[0], setting[1], 0))
    else:
        codes, amounts, matrices, fills = numbers[:, 0].astype(np.int64), numbers[:, 1], numbers[:, 2:8], numbers[:, 8:]
        if (blurred := codes == p.BOX_BLURS).any():
            amounts[blurred] = box_radius(amounts[blurred])
        canvas.add_effect(codes, amount=amounts, matrix=matrices, fill=fills, grey=PILLOW_GREY, quantised=True)
