"""timm's RandAugment, AutoAugment and AugMix."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._compat.modules import qualified_name
from ....kernels import parameters as p
from ....kernels.parameters import Floats, Integers
from ....ops.effects import LARGEST_BLUR, WARPS, Effect, Mix
from ....ops.form import Form
from ....ops.op import OpList
from ....sampling.draws import Draws
from ... import choices
from ...matrices import SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, STILL, TURN, moves
from ...rule import SETTINGS, Fused, Unfusable, is_hooked, named_rule
from ..torchvision.options import PILLOW_MODES, levels_of, whole_numbers
from .probe import vouch

_MODULE = "timm.data.auto_augment"
SETTINGS.add(_OPERATION := f"{_MODULE}.AugmentOp")

# From timm's function for the argument to ours. It takes a tenth of the magnitude, 1 or -1, and the step's settings.
_ARGUMENTS: dict[str, Callable[[Floats, Floats, dict[str, Any]], Floats]] = {
    "none": lambda level, sign, _: 0 * level,
    "rotate": lambda level, sign, _: level * 30.0 * sign,
    "shear": lambda level, sign, _: level * 0.3 * sign,
    "translate_abs": lambda level, sign, given: level * float(given["translate_const"]) * sign,
    "translate_rel": lambda level, sign, given: level * float(given.get("translate_pct", 0.45)) * sign,
    "enhance": lambda level, sign, _: level * 1.8 + 0.1,
    "enhance_increasing": lambda level, sign, _: np.maximum(1.0 + level * 0.9 * sign, 0.1),
    "posterize": lambda level, sign, _: np.minimum(np.floor(level * 4), 8),
    "posterize_increasing": lambda level, sign, _: np.maximum(4 - np.floor(level * 4), 0),
    "posterize_original": lambda level, sign, _: np.minimum(np.floor(level * 4) + 4, 8),
    "solarize": lambda level, sign, _: np.minimum(np.floor(level * 256), 256),
    "solarize_increasing": lambda level, sign, _: np.maximum(256 - np.floor(level * 256), 0),
    "solarize_add": lambda level, sign, _: np.minimum(np.floor(level * 110), 128),
    "minmax": lambda level, sign, given: np.minimum(
        given["low"] + (given["high"] - given["low"]) * level, given["high"]
    ),
}
_ENHANCE, _WARP = ("enhance", "enhance_increasing"), -1
# From timm's function for the pixels to our effect, where a warp's amount goes, and the arguments that it may get.
_FUNCTIONS: dict[str, tuple[int, int, tuple[str, ...]]] = {
    "auto_contrast": (p.AUTOCONTRAST, STILL, ("none",)),
    "equalize": (p.EQUALIZE, STILL, ("none",)),
    "invert": (p.SOLARIZE, STILL, ("none",)),
    "posterize": (p.POSTERIZE, STILL, ("posterize", "posterize_increasing", "posterize_original")),
    "solarize": (p.SOLARIZE, STILL, ("solarize", "solarize_increasing")),
    "solarize_add": (p.SOLARIZE_ADD, STILL, ("solarize_add",)),
    "color": (p.SATURATION, STILL, _ENHANCE),
    "contrast": (p.CONTRAST, STILL, _ENHANCE),
    "brightness": (p.BRIGHTNESS, STILL, _ENHANCE),
    "sharpness": (p.SHARPNESS, STILL, _ENHANCE),
    "desaturate": (p.SATURATION, STILL, ("minmax",)),
    "gaussian_blur": (p.BOX_BLURS, STILL, ("minmax",)),
    "gaussian_blur_rand": (p.BOX_BLURS, STILL, ("minmax",)),
    "rotate": (_WARP, TURN, ("rotate",)),
    "shear_x": (_WARP, SHEAR_X, ("shear",)),
    "shear_y": (_WARP, SHEAR_Y, ("shear",)),
    "translate_x_abs": (_WARP, SHIFT_X, ("translate_abs",)),
    "translate_y_abs": (_WARP, SHIFT_Y, ("translate_abs",)),
    "translate_x_rel": (_WARP, SHIFT_X, ("translate_rel",)),
    "translate_y_rel": (_WARP, SHIFT_Y, ("translate_rel",)),
}


def _name_of(function: Any) -> str:
    """Empty for a function that isn't timm's."""
    return str(function.__name__) if getattr(function, "__module__", None) == _MODULE else ""


class _Operation:
    """One of timm's ``AugmentOp``."""

    codes: Integers
    fill: tuple[int, ...]

    def __init__(self, op: Any, form: Form) -> None:
        if qualified_name(type(op)) != _OPERATION or is_hooked(op):
            raise Unfusable(f"its {type(op).__name__} is not one of timm's operations")
        level_fn, limits = (
            (op.level_fn.func, op.level_fn.keywords) if type(op.level_fn) is partial else (op.level_fn, {})
        )
        argument = "none" if level_fn is None else _name_of(level_fn).removeprefix("_").removesuffix("_level_to_arg")
        self._function = _name_of(op.aug_fn)
        code, self.place, arguments = _FUNCTIONS.get(self._function, (p.NOTHING, STILL, ()))
        low, high = float(limits.get("min_val", 0)), float(limits.get("max_val", 1))
        bounded = limits.keys() <= {"min_val", "max_val"} and 0 <= low <= high <= LARGEST_BLUR / 2
        if argument not in arguments or not bounded or op.kwargs.keys() != {"fillcolor", "resample"}:
            raise Unfusable(f"its operation {getattr(op, 'name', self._function)} has no kernel")
        if argument == "minmax":  # These operations are newer than the rest, and have a probe of their own.
            vouch(op)
        self._argument, self._settings = _ARGUMENTS[argument], {**op.hparams, "low": low, "high": high}
        self.chance, self._magnitude, self._spread = float(op.prob), float(op.magnitude), float(op.magnitude_std)
        self._largest = float(getattr(op, "magnitude_max", None) or 10)
        self.codes, self.fill = _warps_of(op.kwargs, form) if code == _WARP else (np.array([code]), (0, 0, 0))
        self.amounts(np.zeros((4, 1)), np.ones((1, 2), np.int64))  # A setting that is missing must show now.

    def amounts(self, luck: Floats, sizes: Integers) -> Floats:
        """``luck`` has rows: a standard normal number, and uniform ones for the magnitude, its sign, and a radius."""
        if self._spread == math.inf:
            magnitudes = self._magnitude * luck[1]
        else:
            magnitudes = self._magnitude + max(self._spread, 0) * luck[0]
        levels = np.maximum(np.minimum(magnitudes, self._largest), 0) / 10.0
        amounts = self._argument(levels, np.where(luck[2] > 0.5, -1.0, 1.0), self._settings)
        match self._function:
            case "translate_x_rel" | "translate_y_rel":
                return amounts * sizes[:, int(self.place == SHIFT_X)]
            case "desaturate":
                return np.clip(1.0 - amounts, 0, 1)
            case "gaussian_blur_rand":
                return np.asarray(0.1 + (2.0 * amounts - 0.1) * luck[3])
        return amounts


def _warps_of(options: dict[str, Any], form: Form) -> tuple[Integers, tuple[int, ...]]:
    """The effects among which a warp draws one, and its fill."""
    filters, fill = options["resample"], options["fillcolor"]
    modes = [PILLOW_MODES.get(each) for each in (filters if isinstance(filters, list | tuple) else [filters])]
    if not modes or not set(modes) <= WARPS.keys():
        raise Unfusable("it is fused with nearest, bilinear or bicubic interpolation")
    fill = fill if isinstance(fill, tuple) else (fill,)
    if len(fill) != form.image.channels or not all(isinstance(level, int) for level in fill):
        raise Unfusable(f"its img_mean is not {form.image.channels} whole numbers")
    return np.array([WARPS[str(mode)] for mode in modes]), levels_of(fill, form)


def _operations_of(step: Any, ops: Sequence[Any], form: Form) -> list[_Operation]:
    vouch(step)
    if not form.image.pil or not len(ops):
        raise Unfusable("it needs a PIL image and an operation")
    return [_Operation(op, form) for op in ops]


def _apply(ops: OpList, draws: Draws, operations: list[_Operation], chosen: Integers) -> None:
    """Give each sample the operation of that number, or none for -1."""
    sizes, count = ops.sizes, len(chosen)
    luck = np.vstack([choices.normal(draws), draws.uniform(5).T])
    chosen = np.where(luck[4] < np.array([each.chance for each in operations])[chosen], chosen, -1)
    codes, places, amounts = np.zeros(count, np.int64), np.full(count, STILL), np.zeros(count)
    fills = np.zeros((count, 3), np.uint8)
    for number in set(chosen.tolist()) - {-1}:
        operation, samples = operations[number], np.flatnonzero(chosen == number)
        amounts[samples] = operation.amounts(luck[:, samples], sizes[samples])
        codes[samples] = operation.codes[(luck[5, samples] * len(operation.codes)).astype(np.int64)]
        places[samples], fills[samples] = operation.place, operation.fill
    matrices = moves(places, amounts, sizes)
    ops.add(Effect(codes, amount=amounts, matrix=matrices, fill=fills))


@named_rule(f"{_MODULE}.RandAugment")
def rand_augment(step: Any, form: Form) -> Fused:
    operations, layers = _operations_of(step, step.ops, form), len(range(step.num_layers))
    weights = None if step.choice_weights is None else list(map(float, step.choice_weights))
    if weights is not None and not (
        len(weights) == len(operations)
        and min(weights) >= 0
        and abs(sum(weights) - 1) < 1e-8
        and np.count_nonzero(weights) >= layers
    ):
        raise Unfusable("NumPy refuses these choice_weights")
    return Fused(form, partial(_in_layers, operations=operations, layers=layers, weights=weights), "random")


def _in_layers(
    ops: OpList, draws: Draws, operations: list[_Operation], layers: int, weights: list[float] | None
) -> None:
    chosen = draws.below(np.full(layers, len(operations))) if weights is None else choices.shuffled(draws, weights)
    for layer in range(layers):
        _apply(ops, draws, operations, chosen[:, layer])


@named_rule(f"{_MODULE}.AutoAugment")
def auto_augment(step: Any, form: Form) -> Fused:
    operations = _operations_of(step, [op for policy in step.policy for op in policy], form)
    lengths = np.array([len(policy) for policy in step.policy])
    return Fused(form, partial(_follow_policy, operations=operations, lengths=lengths), "random")


def _follow_policy(ops: OpList, draws: Draws, operations: list[_Operation], lengths: Integers) -> None:
    picked = draws.below(np.array([len(lengths)]))[:, 0]
    first = (lengths.cumsum() - lengths)[picked]
    for turn in range(lengths.max()):
        _apply(ops, draws, operations, np.where(turn < lengths[picked], first + turn, -1))


@named_rule(f"{_MODULE}.AugMixAugment")
def aug_mix(step: Any, form: Form) -> Fused:
    operations, (chains, depth) = _operations_of(step, step.ops, form), whole_numbers((step.width, max(step.depth, 0)))
    if step.blended or not (step.alpha > 0 and chains > 0):
        raise Unfusable("it is fused with a positive alpha and width, and without blended")
    action = partial(_mix, operations=operations, alpha=float(step.alpha), chains=chains, depth=depth)
    return Fused(form, action, "random")


def _mix(ops: OpList, draws: Draws, operations: list[_Operation], alpha: float, chains: int, depth: int) -> None:
    shares, weights = choices.mixing_weights(draws, alpha, chains)
    drawn = []
    for depths in choices.chain_depths(draws, chains, depth).T:
        drawn.append(chain := OpList(ops.sizes))
        for turn in range(depth if depth > 0 else 3):
            chosen = draws.below(np.array([len(operations)]))[:, 0]
            _apply(chain, draws, operations, np.where(turn < depths, chosen, -1))
    ops.add(Mix(tuple(drawn), np.c_[np.zeros(len(weights)), weights], shares[:, 1]))
