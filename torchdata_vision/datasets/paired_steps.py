"""Checks for steps that would spoil a mask without any error."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from ..transforms.albumentations import is_bare
from ..transforms.nested import steps_in

_FLIPS = "RandomHorizontalFlip", "RandomVerticalFlip"
_WARPS = "RandomRotation", "RandomAffine", "RandomPerspective", "ElasticTransform"
_RANDOM_MOVES = tuple(
    getattr(module, name)
    for name in (
        *(*_FLIPS, *_WARPS, "RandomCrop", "RandomResizedCrop", "RandomZoomOut", "RandomResize", "ScaleJitter"),
        *("RandomShortestSize", "AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"),
    )
    for module in (v1, v2)
    if hasattr(module, name)
)
_FIXED_IN_ALBUMENTATIONS = "Resize", "SmallestMaxSize", "LongestMaxSize", "CenterCrop", "Crop", "PadIfNeeded", "Pad"
_FILLING = tuple(getattr(v2, name) for name in (*_WARPS, "Pad", "RandomCrop", "RandomZoomOut"))
_RESIZING = (
    *(v2.Resize, v2.RandomResize, v2.RandomShortestSize, v2.ScaleJitter, v2.RandomResizedCrop),
    *(v2.CenterCrop, v2.RandomCrop, v2.Pad, v2.RandomZoomOut, v2.RandomRotation),
)
_DRAWS = 8  # Of the random sizes that may reach a crop.
_CONSTANT_BORDER = 0  # OpenCV's BORDER_CONSTANT.


def moves_masks(step: Any) -> bool:
    """Whether it is one of Albumentations' steps that change a mask along with its image."""
    return is_bare(step) and any(kind.__name__ == "DualTransform" for kind in type(step).__mro__)


def random_move_in(transform: Any) -> Any:
    """The first step of torchvision or Albumentations in ``transform`` that moves pixels at random, or None."""

    def moves_at_random(step: Any) -> bool:
        name, chance = type(step).__name__, getattr(step, "p", None)
        if moves_masks(step):
            return chance != 0 and not (name in _FIXED_IN_ALBUMENTATIONS and chance == 1)
        return isinstance(step, _RANDOM_MOVES) and chance != 0 and not (name in _FLIPS and chance == 1)

    return next(filter(moves_at_random, steps_in(transform)), None)


def zero_padding_in(transform: Any) -> Any:
    """The first step of v2 or Albumentations in ``transform`` that can fill new pixels of a mask with 0, or None."""

    def pads_with_zero(step: Any) -> bool:
        if moves_masks(step):
            pads = getattr(step, "border_mode", None) == _CONSTANT_BORDER and getattr(step, "pad_if_needed", True)
            return pads and _is_zero(getattr(step, "fill_mask", 1))
        if not isinstance(step, _FILLING) or getattr(step, "padding_mode", "constant") != "constant":
            return False
        if isinstance(step, v2.RandomCrop) and not (step.pad_if_needed or any(step.padding or ())):
            return False
        if isinstance(step.fill, dict):  # A fill that names masks is meant.
            return tv_tensors.Mask not in step.fill and _is_zero(step.fill.get("others"))
        return _is_zero(step.fill)

    return next(filter(pads_with_zero, _steps_that_run(transform)), None)


def oversized_crop_in(transform: Any, sizes: Iterable[tuple[int, int]]) -> Any:
    """The first ``v2.CenterCrop`` that would pad a mask of one of these (height, width), or None.

    A blank mask goes through torchvision's steps that change its size. The user's own steps are never run, so the
    search ends at the first. ``sizes`` is read only if there is such a crop.
    """
    steps = list(_steps_that_run(transform))
    while steps and not isinstance(steps[-1], v2.CenterCrop):
        steps.pop()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for size in sorted(set(sizes)) * _DRAWS if steps else ():
            mask = tv_tensors.Mask(torch.zeros(size, dtype=torch.uint8))
            for step in steps:
                if isinstance(step, v2.CenterCrop) and (step.size[0] > mask.shape[0] or step.size[1] > mask.shape[1]):
                    return step
                if type(step) in _RESIZING:
                    mask = step(mask)
                elif _hides_size(step):
                    break
    return None


def _hides_size(step: Any) -> bool:
    """Whether the size of a mask is unknown after this step, even with the steps in it followed in order."""
    if isinstance(step, v2.RandomChoice | v2.RandomOrder):
        return any(isinstance(inner, _RESIZING) or _hides_size(inner) for inner in list(steps_in(step))[1:])
    is_known = type(step).__module__.startswith("torchvision.") and not isinstance(step, v2.Lambda)
    return not is_known and len(list(steps_in(step))) == 1


def _steps_that_run(transform: Any) -> Iterator[Any]:
    """Yield `steps_in` a transform, less those that have ``p=0`` or lie only within one that has."""
    steps = list(steps_in(transform))
    if any(type(step).__name__ == "OneOrOther" for step in steps):  # It runs one of its two whatever any p is.
        yield from steps
        return
    idle = [step for step in steps if isinstance(chance := getattr(step, "p", None), int | float) and chance == 0]
    skipped = {id(inner) for inner in steps_in(idle)}
    for step in steps:  # One object may be listed both in an idle step and in one that runs.
        if id(step) not in skipped and isinstance(held := getattr(step, "transforms", None), list | tuple):
            skipped -= {id(inner) for inner in held} - set(map(id, idle))
    yield from (step for step in steps if id(step) not in skipped)


def _is_zero(fill: Any) -> bool:
    return not (any(fill) if isinstance(fill, list | tuple) else fill)
