"""Random crops and flips at the head of a pipeline. As ops, they decode only a window, and for a batch at once."""

import copy
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....kernels.parameters import Bytes
from ....ops.geometry import Crop, Flip
from ....ops.library import LibraryCall
from ....ops.op import OpList
from ....sampling.draws import Draws
from ...rule import qualified_name
from .leading import TOO_SMALL, blends_ids, checked, on_ids

Action = Callable[[OpList, Draws], None]


def _flip(axis: int, step: Any, ops: OpList, draws: Draws) -> None:
    ops.add(Flip(axis), draws.chance(step.p))


def _crop(step: Any, ops: OpList, draws: Draws) -> None:
    size = step.height, step.width
    ops.require(ops.sizes >= size, TOO_SMALL)
    ops.add(Crop(draws.below(ops.sizes - size + 1), size))


def _boxes(step: Any, shapes: list[list[int]], seeds: list[int]) -> list[tuple[int, ...]]:
    """The library's own choices: left, top, right and bottom."""
    own, generator = copy.copy(step), random.Random(0)  # Another thread may be using the step.
    own.set_random_state(step.random_generator, generator)
    boxes = []
    for shape, seed in zip(shapes, seeds):
        generator.seed(seed)
        boxes.append(own.get_params_dependent_on_data({"shape": shape}, {})["crop_coords"])
    return boxes


def _resized_crop(step: Any, ops: OpList, draws: Draws) -> None:
    corners = np.array(_boxes(step, ops.sizes.tolist(), draws.seeds().tolist())).reshape(-1, 2, 2)[:, :, ::-1]
    ops.add(Crop(corners[:, 0], corners[:, 1] - corners[:, 0]))
    on_images, on_masks = partial(_resized_image, step), partial(_resized_mask, step)
    ops.add(LibraryCall(type(step).__name__, on_images, on_masks, step.size, step.size))


def _resized_image(step: Any, pixels: Bytes, height: int, width: int) -> Bytes:
    window = pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
    result = step.apply(window, crop_coords=(0, 0, *pixels.shape[1::-1]))
    return checked(step, np.atleast_3d(result), (height, width, pixels.shape[2]))


def _resized_mask(step: Any, pixels: Bytes, height: int, width: int) -> Bytes:
    result = on_ids(partial(step.apply_to_mask, crop_coords=(0, 0, *pixels.shape[1::-1])), pixels)
    return checked(step, result, (height, width, pixels.shape[2]))


ACTIONS: dict[str, Callable[..., None]] = {
    "albumentations.augmentations.geometric.flip.VerticalFlip": partial(_flip, 0),
    "albumentations.augmentations.geometric.flip.HorizontalFlip": partial(_flip, 1),
    "albumentations.augmentations.crops.transforms.RandomCrop": _crop,
    "albumentations.augmentations.crops.transforms.RandomResizedCrop": _resized_crop,
}


def action_for(step: Any, masked: bool) -> Action | None:
    """What adds the step's ops, if it is known and its settings are ordinary."""
    action = ACTIONS.get(qualified_name(type(step)))
    if action in (_crop, _resized_crop) and (step.p < 1 or getattr(step, "pad_if_needed", False)):
        return None
    if action is None or "apply" in vars(step) or (masked and blends_ids(step)):
        return None
    if action is _resized_crop:
        try:
            ((left, top, right, bottom),) = _boxes(step, [[30, 40]], [0])
            for resized in _resized_image, _resized_mask:
                resized(step, np.zeros((bottom - top, right - left, 1), np.uint8), *step.size)
        except Exception:  # Another version. The step itself may well be right.
            return None
    return partial(action, copy.copy(step))
