"""Steps that choose among operations: RandomApply, RandAugment and TrivialAugmentWide."""

import math
from functools import partial
from typing import Any

import numpy as np

from ....kernels import parameters as p
from ... import choices
from ...canvas import Canvas
from ...draws import Draws
from ...form import Form, Stage
from ...rule import Fused, Unfusable, flatten, fuse_step, is_v2, rule
from .color import grey_of
from .geometry import rotation, warp_of

_PLAIN = {"Identity": p.NOTHING, "AutoContrast": p.AUTOCONTRAST, "Equalize": p.EQUALIZE, "Posterize": p.POSTERIZE}
_BLENDS = {"Brightness": p.BRIGHTNESS, "Color": p.SATURATION, "Contrast": p.CONTRAST, "Sharpness": p.SHARPNESS}
_KNOWN = {*_PLAIN, *_BLENDS, "Solarize", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"}


@rule("RandomApply", until=Stage.PATCHED)
def random_apply(step: Any, form: Form) -> Fused:
    members = []
    for member in [each for transform in step.transforms for each in flatten(transform, form.fields)]:
        try:
            members.append(fused := fuse_step(member, form))
        except Unfusable as obstacle:
            raise Unfusable(f"of its {type(member).__name__}: {obstacle}") from obstacle
        if not fused.optional or fused.form.at(form.output.stage) != form:
            raise Unfusable(f"its {type(member).__name__} changes the type, the channels or the units")
        form = fused.form
    return Fused(form, partial(_apply, members=members, probability=float(step.p)), "random")


def _apply(canvas: Canvas, draws: Draws, members: list[Fused], probability: float) -> None:
    everyone = canvas.active
    canvas.active = everyone & draws.chance(probability)
    for member in members:
        member.draw(canvas, draws)
    canvas.active = everyone


def _space(step: Any, height: int, width: int) -> list[tuple[str, list[float], bool]]:
    """torchvision's own table of (operation, magnitudes, signed): its float32 rounding decides thresholds."""
    bins = step.num_magnitude_bins
    if is_v2(step):
        table = {name: (ramp(bins, height, width), sign) for name, (ramp, sign) in step._AUGMENTATION_SPACE.items()}
    else:
        table = step._augmentation_space(*((bins, (height, width)) if hasattr(step, "num_ops") else (bins,)))
    return [
        (name, [0.0] * bins if ramp is None or ramp.ndim == 0 else ramp.tolist(), signed)
        for name, (ramp, signed) in table.items()
    ]


@rule("RandAugment", "TrivialAugmentWide")
def auto_augment(step: Any, form: Form) -> Fused:
    warp, fill = warp_of(step, form)
    names = list(step._AUGMENTATION_SPACE) if is_v2(step) else [name for name, _, _ in _space(step, 1, 1)]
    if not _KNOWN.issuperset(names):
        raise Unfusable(f"{', '.join(set(names) - _KNOWN)} has no kernel")
    return Fused(form, partial(_augment, step=step, count=len(names), form=form, warp=warp, fill=fill), "random")


def _augment(canvas: Canvas, draws: Draws, step: Any, count: int, form: Form, warp: int, fill: tuple[int, ...]) -> None:
    sizes = [(height, width) for height, width in canvas.sizes.tolist()]
    spaces = {size: _space(step, *size) for size in set(sizes)}
    for _ in range(getattr(step, "num_ops", 1)):
        effects = np.zeros(len(sizes), p.EFFECT)
        chosen = choices.operations(draws, count, step.num_magnitude_bins).tolist()
        for effect, size, (operation, level, negated) in zip(effects, sizes, chosen):
            name, magnitudes, signed = spaces[size][operation]
            magnitude = magnitudes[getattr(step, "magnitude", level)] * (-1 if signed and negated else 1)
            if name in _PLAIN:
                effect["code"], effect["amount"] = _PLAIN[name], magnitude
            elif name == "Solarize":
                effect["code"], effect["amount"] = p.SOLARIZE, 255.0 * magnitude if is_v2(step) else magnitude
            elif name in _BLENDS:
                effect["code"], effect["amount"] = _BLENDS[name], 1.0 + magnitude
            else:  # A shift by whole pixels needs no interpolation.
                effect["code"] = p.WARP_NEAREST if "Translate" in name else warp
                effect["matrix"] = _affine(name, magnitude, size)
        canvas.add_effect(
            effects["code"], amount=effects["amount"], matrix=effects["matrix"], grey=grey_of(form), fill=fill
        )


def _affine(name: str, magnitude: float, size: tuple[int, int]) -> Any:
    if name == "Rotate":
        return rotation(np.array(magnitude), np.array(size) / 2)
    if name.startswith("Translate"):
        return 1, 0, -int(magnitude) * (name == "TranslateX"), 0, 1, -int(magnitude) * (name == "TranslateY")
    slope = math.tan(math.radians(math.degrees(math.atan(magnitude))))
    return 1, slope * (name == "ShearX"), 0, slope * (name == "ShearY"), 1, 0
