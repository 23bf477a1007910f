"""A pipeline as leading and closing steps that are cached or fused, and a middle that runs as written."""

import copy
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from ....ops.form import IMAGE, Fields, Form, Interleaved, Stage
from ....transforms.albumentations import Albumentations, Part, with_steps
from ....transforms.albumentations_windows import leading_crop
from ...rule import SETTINGS, Fused, Unfusable, is_hooked, qualified_name, rule
from ..torchvision.options import per_channel
from .drawn import ACTIONS, Action, action_for
from .leading import SIZES, FixedStep

_COMPOSE = "albumentations.core.composition.Compose"
_NORMALIZE = "albumentations.augmentations.pixel.transforms.Normalize"
_TO_TENSOR = "albumentations.pytorch.transforms.ToTensorV2"
SETTINGS.update(
    SIZES, ACTIONS, (_COMPOSE, _NORMALIZE, _TO_TENSOR, qualified_name(Albumentations), qualified_name(Part))
)


class _Unseeded(Part):
    def _next_seed(self) -> None:
        """It draws nothing, and leaves torch's generator to the steps that do."""


class _Leading(_Unseeded):
    fixed: FixedStep


class _Drawn(Part):
    action: Action


class _Closing(_Unseeded):
    pass


class _ToArrays(v2.Transform):  # type: ignore[misc]
    """Has the kernels lay pixels out as the library takes them."""

    def forward(self, *inputs: Any) -> Any:
        return inputs if len(inputs) > 1 else inputs[0]

    def __repr__(self) -> str:
        return "to arrays"


def split(steps: list[Any], fields: Fields) -> tuple[list[Any], int]:
    """The steps with each pipeline in parts, and how many parts precede the first step's own place.

    Only the two ends of the whole list are split off: elsewhere that would part steps that share one seed.
    """
    parted, inserted = list[Any](), 0
    for position, step in enumerate(steps):
        before, after = list[Any](), [step]
        if type(step) in (Albumentations, Part) and not is_hooked(step) and _is_plain(step.compose):
            before, after = _parts(step, fields != IMAGE, first=position == 0, last=position == len(steps) - 1)
        parted, inserted = [*parted, *before, *after], inserted + len(before)
    return parted, inserted


def _is_plain(compose: Any) -> bool:
    relabels = getattr(compose, "semantic_mask_label_mappings", None)  # AlbumentationsX can, at any step.
    return qualified_name(type(compose)) == _COMPOSE and compose.p >= 1 and not (compose.processors or relabels)


def _parts(whole: Albumentations, masked: bool, first: bool, last: bool) -> tuple[list[Any], list[Any]]:
    bare, steps = getattr(whole, "bare", False), list(whole.compose.transforms)

    def compose(members: list[Any]) -> Any:
        # Running a step edits it, and an edit of one whose settings we watch would outdate the plan.
        members = [copy.copy(each) if qualified_name(type(each)) in SETTINGS else each for each in members]
        return with_steps(whole.compose, members)

    before: list[Any] = []
    while first and steps:
        if fixed := FixedStep.of(steps[0], masked):
            before.append(_Leading(compose([steps.pop(0)]), from_pil=True, followed=True))
            before[-1].fixed = fixed
        elif whole.compose.seed is None and (action := action_for(steps[0], masked)):  # Ops don't follow a seed=.
            before.append(_Drawn(compose([steps.pop(0)]), from_pil=True, followed=True))
            before[-1].action = action
        else:
            break
    closing: list[Any] = []
    for name in _TO_TENSOR, _NORMALIZE:
        gives_tensor = closing or name == _TO_TENSOR or not bare
        if last and gives_tensor and steps and qualified_name(type(steps[-1])) == name and steps[-1].p >= 1:
            closing.insert(0, steps.pop())
    after: list[Any] = [_Closing(compose(closing), bare=bare, from_pil=first)] if closing else []
    if steps or not (first and closing):
        middle = compose(steps)
        takes_lazy_image = not (before or masked) and leading_crop(middle)
        before += [_ToArrays()] if first and not takes_lazy_image else []
        after.insert(0, Part(middle, bare=bare and not closing, from_pil=first, followed=bool(closing)))
        after[0].mask_dtype = whole.mask_dtype
    return before, after


def _as_image(form: Form) -> Form:
    if form.mask and form.mask.axes:
        raise Unfusable("its mask has three axes")
    return form.with_image(container=tv_tensors.Image)


@rule(_Leading)
def leading(step: _Leading, form: Form) -> Fused:
    return Fused(_as_image(form), step.fixed.record, key=step.fixed.key, can_skip_samples=False)


@rule(_Drawn)
def drawn(step: _Drawn, form: Form) -> Fused:
    return Fused(_as_image(form), step.action, "random", can_skip_samples=False)


@rule(_ToArrays)
def to_arrays(step: _ToArrays, form: Form) -> Fused:
    return Fused(_as_image(form).with_image(container=Interleaved).at(Stage.FINISHED))


@rule(_Closing)
def closing(step: _Closing, form: Form) -> Fused:
    form, first = _as_image(form), step.compose.transforms[0]
    if qualified_name(type(first)) == _NORMALIZE:
        form = _normalized(first, form)
    if step.bare:
        form = form.with_image(container=torch.Tensor).with_mask(container=torch.Tensor)
    return Fused(form.at(Stage.FINISHED))


def _normalized(step: Any, form: Form) -> Form:
    if step.normalization != "standard":
        raise Unfusable("it normalises each image by its own statistics")
    mean, scale = (np.array(per_channel(np.ravel(each).tolist(), form)) for each in (step.mean_np, step.denominator))
    channels = slice(form.image.channels)
    levels = np.array([[[0] * 3, [77] * 3, [255] * 3]], np.uint8)[:, :, channels]
    result = step(image=levels)["image"]
    if result.dtype != np.float32 or not np.allclose(result, (levels - mean[channels]) * scale[channels], atol=1e-6):
        raise Unfusable("this version of Albumentations normalises in another way")
    return form.with_image(dtype=torch.float32, scale=tuple(scale.tolist()), shift=tuple((-mean * scale).tolist()))
