"""Foresees the box of a pipeline's leading random crop, so that only that part of a lazy image is decoded."""

from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from .._compat.modules import qualified_name

Box = tuple[int, int, int, int]  # Left, top, right and bottom.

_COMPOSE = "albumentations.core.composition.Compose"
_CROPS = {f"albumentations.augmentations.crops.transforms.{name}" for name in ("RandomResizedCrop", "RandomCrop")}


def leading_crop(compose: Any) -> Any:
    """The pipeline's first step, if that always runs and reads no pixel outside a box that it draws. Else None."""
    if qualified_name(type(compose)) != _COMPOSE or compose.p < 1 or not compose.transforms:
        return None
    step = compose.transforms[0]
    is_a_crop = qualified_name(type(step)) in _CROPS
    return step if is_a_crop and step.p >= 1 and not getattr(step, "pad_if_needed", False) else None


def foresee(compose: Any, size: tuple[int, int]) -> Box | None:
    """The box that the `leading_crop` will probably draw for a picture of this width and height. It uses up draws."""
    try:
        compose.py_random.random()  # Whether the pipeline runs.
        (step := compose.transforms[0]).should_apply(force_apply=False)
        left, top, right, bottom = step.get_params_dependent_on_data({"shape": size[::-1]}, {})["crop_coords"]
    except Exception:  # A picture that is too small, or another version. The pipeline itself will tell.
        return None
    return left, top, right, bottom


def was_drawn(compose: Any, box: Box) -> bool:
    return bool(getattr(compose.transforms[0], "params", {}).get("crop_coords") == box)


def window_in_place(image: PIL.Image.Image, box: Box) -> NDArray[np.uint8]:
    """An array of the whole image's shape, of which only the box is filled."""
    (left, top, right, bottom), window = box, np.asarray(image.crop(box))
    pixels = np.empty((image.height, image.width, *window.shape[2:]), window.dtype)
    pixels[top:bottom, left:right] = window
    return pixels
