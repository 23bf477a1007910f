"""Policies that choose among operations: AutoAugment, RandAugment, TrivialAugmentWide and AugMix."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from ...._compat import step_settings
from ....kernels import parameters as p
from ....kernels.parameters import Flags, Floats, Integers
from ....ops.effects import Effect, Mix
from ....ops.form import Form
from ....ops.op import OpList
from ....sampling.draws import Draws
from ... import choices
from ...matrices import SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, STILL, TURN, moves
from ...rule import Fused, Unfusable, is_v2, rule
from .color import grey_of, stretch_of
from .options import given_fill, interpolation_of, whole_numbers
from .warps import warp_of

_BLENDS = {"Brightness": p.BRIGHTNESS, "Color": p.SATURATION, "Contrast": p.CONTRAST, "Sharpness": p.SHARPNESS}
_CODES = {
    **_BLENDS,
    "Identity": p.NOTHING,
    "AutoContrast": p.AUTOCONTRAST,
    "Equalize": p.EQUALIZE,
    "Posterize": p.POSTERIZE,
    "Solarize": p.SOLARIZE,
    "Invert": p.SOLARIZE,  # Its magnitude, the threshold, is 0.
    "TranslateX": p.WARP_NEAREST,  # A shift by whole pixels needs no interpolation.
    "TranslateY": p.WARP_NEAREST,
}
_MOVES = {"ShearX": SHEAR_X, "ShearY": SHEAR_Y, "TranslateX": SHIFT_X, "TranslateY": SHIFT_Y, "Rotate": TURN}
_POLICY_BINS = 10


def _tensor_warp_of(step: Any, form: Form) -> tuple[int, tuple[int, ...]]:
    """Which pixel is nearest on a tensor depends on how the machine's BLAS rounds, so no kernel could match it."""
    if interpolation_of(step) != "bilinear" or given_fill(step, form.image.container) is not None:
        raise Unfusable("on a tensor, which AugMix always uses, it is fused with bilinear interpolation and no fill")
    return p.WARP_ON_BLACK, (0, 0, 0)


class _Space:
    """A step's operations, by number. The magnitudes are torchvision's own: its float32 rounding decides thresholds."""

    def __init__(self, step: Any, form: Form, bins: int) -> None:
        if form.mask:
            raise Unfusable("torchvision refuses a mask")
        warp, self._fill = warp_of(step, form) if form.image.pil else _tensor_warp_of(step, form)
        self._step, self._bins, self._pil, self._grey = step, bins, form.image.pil, grey_of(form)
        self._amounts = lru_cache(4096)(self._find_amounts)
        self.names = list(step_settings.magnitudes(step, bins, 1, 1))
        if unknown := set(self.names) - {*_CODES, *_MOVES}:
            raise Unfusable(f"{', '.join(unknown)} has no kernel")
        self._codes = np.array([_CODES.get(name, warp) for name in self.names])
        self._places = np.array([_MOVES.get(name, STILL) for name in self.names])

    def _find_amounts(self, height: int, width: int) -> Floats:
        """By operation, by magnitude bin, and by whether it is negated."""
        amounts = np.zeros((len(self.names), self._bins, 2))
        for row, (name, (ramp, signed)) in zip(
            amounts, step_settings.magnitudes(self._step, self._bins, height, width).items()
        ):
            if ramp is not None and ramp.ndim:
                row[:] = ramp.numpy()[:, None]
                row[:, 1] *= -1 if signed else 1
            if name in _BLENDS:
                row += 1.0
            elif name == "Solarize" and is_v2(self._step):
                row[:] = (255.0 * row).astype(np.float64 if self._pil else np.float32)
            elif name == "AutoContrast":
                row[:] = stretch_of(self._step, self._pil)
            elif name.startswith("Translate"):
                row[:] = -np.trunc(row)
            elif name.startswith("Shear"):
                row[:] = np.tan(np.radians(np.degrees(np.arctan(row))))
        return amounts

    def apply(self, ops: OpList, chosen: Integers, applied: Flags | bool = True) -> None:
        """``chosen`` has rows of (operation, magnitude bin, 1 to negate it)."""
        sizes, operations = ops.sizes, chosen[:, 0]
        if (sizes == sizes[0]).all():
            amounts = self._amounts(*sizes[0].tolist())[tuple(chosen.T)]
        else:
            amounts = np.array([self._amounts(*size)[*at] for size, at in zip(sizes.tolist(), chosen.tolist())])
        matrices = moves(self._places[operations], amounts, sizes)
        codes = self._codes[operations] * applied
        ops.add(Effect(codes, amount=amounts, matrix=matrices, grey=self._grey, fill=self._fill))


@rule("RandAugment", "TrivialAugmentWide")
def random_operations(step: Any, form: Form) -> Fused:
    bins, level = step.num_magnitude_bins, getattr(step, "magnitude", None)
    if level is not None and level not in range(-bins, bins):
        raise Unfusable("torchvision refuses this magnitude")
    count = getattr(step, "num_ops", 1)
    return Fused(form, partial(_operate, space=_Space(step, form, bins), count=count, bins=bins, level=level), "random")


def _operate(ops: OpList, draws: Draws, space: _Space, count: int, bins: int, level: int | None) -> None:
    for _ in range(count):
        chosen = choices.operations(draws, len(space.names), bins)
        if level is not None:
            chosen[:, 1] = level
        space.apply(ops, chosen)


@rule("AutoAugment")
def auto_augment(step: Any, form: Form) -> Fused:
    space, policies = _Space(step, form, _POLICY_BINS), step_settings.policies(step)
    if any(
        level is None and name not in ("Invert", "Equalize", "AutoContrast") for name, _, level in sum(policies, ())
    ):
        raise Unfusable("an operation of its policy lacks a magnitude")
    rows = [
        [(space.names.index(name), range(_POLICY_BINS)[level or 0], 0) for name, _, level in each] for each in policies
    ]
    chances = np.array([[chance for _, chance, _ in policy] for policy in policies], np.float64)
    return Fused(form, partial(_follow_policy, space=space, policies=np.array(rows), chances=chances), "random")


def _follow_policy(ops: OpList, draws: Draws, space: _Space, policies: Integers, chances: Floats) -> None:
    picked = draws.below(np.array([len(policies)]))[:, 0]
    for turn in range(policies.shape[1]):
        luck, sign = draws.uniform(2).T
        chosen = policies[picked, turn]
        chosen[:, 2] = sign < 0.5
        space.apply(ops, chosen, luck < chances[picked, turn])


@rule("AugMix")
def aug_mix(step: Any, form: Form) -> Fused:
    bins, alpha = step_settings.magnitude_bins(step), float(step.alpha)
    severity, chains, depth = whole_numbers((step.severity, step.mixture_width, max(step.chain_depth, 0)))
    if not (1 <= severity <= bins and alpha > 0 and chains > 0):
        raise Unfusable("torchvision refuses these settings")
    space = _Space(step, form.with_image(container=torch.Tensor) if form.image.pil else form, bins)
    return Fused(form, partial(_mix, space=space, severity=severity, alpha=alpha, chains=chains, depth=depth), "random")


def _mix(ops: OpList, draws: Draws, space: _Space, severity: int, alpha: float, chains: int, depth: int) -> None:
    shares, weights = choices.mixing_weights(draws, alpha, chains)
    drawn = []
    for depths in choices.chain_depths(draws, chains, depth).T:
        drawn.append(chain := OpList(ops.sizes))
        for turn in range(depth if depth > 0 else 3):
            space.apply(chain, choices.operations(draws, len(space.names), severity), turn < depths)
    ops.add(Mix(tuple(drawn), np.c_[shares[:, 0], weights * shares[:, 1:]], 1.0))
