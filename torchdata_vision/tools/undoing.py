"""From a recipe's output back to pictures that a person can look at."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torchvision.transforms import v2

from ..planning.rule import flatten
from ..transforms import MultiView
from ..transforms.layout import Flatten, ReorderChannels, SubtractMeanImage
from .classes import IGNORED


class View(NamedTuple):
    image: PIL.Image.Image
    mask: NDArray[Any] | None
    boxes: Sequence[tuple[int, list[float]]] = ()  # Each a label, and left, top, right and bottom in pixels.


def view_with_boxes(image: Any, target: dict[str, Any], steps: Sequence[Any]) -> View:
    """What ``steps`` made of a picture and its objects. Without labels, each object has -1."""
    boxes, masks, ids = target.get("boxes", ()), target.get("masks", ()), None
    labels = list(map(int, target["labels"])) if "labels" in target else [-1] * max(len(boxes), len(masks))
    if len(masks):
        ids = np.full(masks.shape[-2:], IGNORED)
        for label, mask in zip(labels, masks):
            ids[mask.numpy() > 0] = label
    corners = v2.functional.convert_bounding_box_format(boxes, new_format="XYXY").tolist() if len(boxes) else []
    return View(_picture(image, steps), ids, list(zip(labels, corners)))


def views(output: Any, steps: Sequence[Any], paired: bool) -> Iterator[View]:
    """Each view in what ``steps`` made of one sample. Of masks at several strides, the first is taken."""
    for position, step in enumerate(steps):
        if isinstance(step, MultiView):
            for view, own in zip(output, step.transforms):
                yield from views(view, [*steps[:position], *flatten(own), *steps[position + 1 :]], paired)
            return
    images, masks = output if paired else (output, None)
    mask = masks[0] if isinstance(masks, tuple | list) else masks
    for image in images if isinstance(images, tuple | list) else [images]:  # FiveCrop gives several.
        yield View(_picture(image, steps), None if mask is None else np.asarray(mask).reshape(mask.shape[-2:]))


def _picture(image: Any, steps: Sequence[Any]) -> PIL.Image.Image:
    if isinstance(image, PIL.Image.Image):
        return image.convert("RGB")
    values = image.as_subclass(torch.Tensor).float()
    for step in reversed(steps):
        if isinstance(step, Flatten):
            values = values.reshape(step.shape)
        elif isinstance(step, SubtractMeanImage):
            values = values + step.mean
        elif isinstance(step, v2.Normalize):
            values = values * torch.tensor(step.std)[:, None, None] + torch.tensor(step.mean)[:, None, None]
        elif isinstance(step, ReorderChannels):
            values = values[torch.tensor(step.order).argsort()]
    if image.is_floating_point() and any(map(_scales, steps)):
        values = values * 255
    pixels = values.nan_to_num().round().clamp(0, 255).byte().expand(3, -1, -1).permute(1, 2, 0)
    return PIL.Image.fromarray(pixels.contiguous().numpy())


def _scales(step: Any) -> bool:
    """Whether it makes floats that run from 0 to 1."""
    if isinstance(step, v2.ConvertImageDtype) or (isinstance(step, v2.ToDtype) and step.scale):
        return step.dtype is not torch.uint8
    return isinstance(step, v2.ToTensor)
