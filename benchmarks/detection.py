"""The transforms of detection scripts: torchvision's reference recipes, DETR's, and a mosaic."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from .own_code import MEAN, STD

_FILL = {tv_tensors.Image: (123, 117, 104), Image.Image: (123, 117, 104), "others": 0}
_SHORT_SIDES = list(range(480, 801, 32))


def _detr() -> list[Any]:
    resize = v2.RandomShortestSize(_SHORT_SIDES, max_size=1333)
    through_a_crop = v2.Compose([v2.RandomShortestSize([400, 500, 600]), v2.RandomCrop(384), resize])
    return [v2.RandomChoice([resize, through_a_crop])]


RECIPES: dict[str, Callable[[], list[Any]]] = {
    "hflip": list,
    "lsj": lambda: [v2.ScaleJitter((1024, 1024)), v2.RandomCrop(1024, pad_if_needed=True, fill=_FILL)],
    "multiscale": lambda: [v2.RandomShortestSize(_SHORT_SIDES, max_size=1333)],
    "ssd": lambda: [v2.RandomPhotometricDistort(), v2.RandomZoomOut(_FILL), v2.RandomIoUCrop()],
    "ssdlite": lambda: [v2.RandomIoUCrop()],
    "detr": _detr,
}


def recipe(name: str, tensor_first: bool) -> v2.Compose:
    steps = [*RECIPES[name](), v2.RandomHorizontalFlip()]
    steps = [v2.ToImage(), *steps] if tensor_first else [*steps, v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True), *([v2.Normalize(MEAN, STD)] if name == "detr" else [])]
    return v2.Compose([*steps, v2.SanitizeBoundingBoxes(), v2.ToPureTensor()])


def with_boxes(path: Path) -> tuple[Image.Image, dict[str, Any]]:
    image = Image.open(path).convert("RGB")
    shares = torch.tensor([[0.05, 0.2, 0.5, 0.8], [0.3, 0.3, 0.7, 0.7], [0.6, 0.1, 0.95, 0.5]])
    boxes = tv_tensors.BoundingBoxes(shares * torch.tensor(image.size * 2), format="XYXY", canvas_size=image.size[::-1])
    return image, {"boxes": boxes, "labels": torch.arange(3)}


def padded(images: Sequence[torch.Tensor]) -> torch.Tensor:
    """One tensor, as DETR makes it."""
    batch = torch.zeros(len(images), 3, *(max(image.shape[axis] for image in images) for axis in (1, 2)))
    for place, image in zip(batch, images):
        place[:, : image.shape[1], : image.shape[2]].copy_(image)
    return batch


def mosaic(paths: Sequence[Path], side: int = 640) -> Image.Image:
    """Four pictures that meet at a random point, of which a square shows."""
    canvas = Image.new("RGB", (side, side), (114, 114, 114))
    x, y = random.choices(range(side // 4, side * 3 // 4), k=2)
    for corner, path in enumerate(random.sample(paths, 4)):
        image = Image.open(path).convert("RGB")
        width, height = (round(length * side / max(image.size)) for length in image.size)
        position = x - width * (corner % 2), y - height * (corner // 2)
        canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR), position)
    return canvas
