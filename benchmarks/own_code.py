"""Data sets and steps of the kinds that people write for themselves. None knows of torchdata_vision."""

import io
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageStat
from torch.utils.data import Dataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional, v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass
class Captioned(Dataset):
    files: Sequence[Any]
    transform: Callable[..., Any]
    open: Callable[[Any], Image.Image]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        image = self.open(self.files[index]).convert("RGB")
        return {"pixels": self.transform(image), "tokens": torch.full((77,), index)}


class FromBytes(Captioned):
    """As a table with a column of encoded images is read."""

    def __getitem__(self, index: int) -> Any:
        return self.transform(self.open(io.BytesIO(self.files[index])).convert("RGB")), index


class Notebook(Captioned):
    def __getitem__(self, index: int) -> Any:
        return self.transform(image=np.array(self.open(self.files[index]).convert("RGB")))["image"], index


class Masked(Captioned):
    def __getitem__(self, index: int) -> Any:
        image, mask = self.files[index]
        return self.transform(self.open(image).convert("RGB"), self.open(mask))


class Boxed(Captioned):
    def __getitem__(self, index: int) -> Any:
        image = self.open(self.files[index]).convert("RGB")
        corners = torch.tensor([[0.1, 0.2, 0.6, 0.9], [0.4, 0.1, 0.9, 0.5], [0.3, 0.4, 0.7, 0.8]])
        boxes = corners * torch.tensor(image.size * 2)
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.size[::-1])
        return self.transform(image, {"boxes": boxes, "labels": torch.arange(3)})


def transposed(samples: list[Any]) -> Any:
    """Detection's collation: images of any size stay apart."""
    return tuple(zip(*samples))


def to_floats() -> list[v2.Transform]:
    return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def recipe(*steps: Any, crop: Any = None, last: Sequence[Any] = ()) -> v2.Compose:
    return v2.Compose([crop or v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *steps, *to_floats(), *last])


def detection(*steps: v2.Transform) -> v2.Compose:
    ending = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()
    return v2.Compose([*steps, v2.RandomHorizontalFlip(), *ending])


class Preset:
    def __init__(self, steps: Callable[..., Any]) -> None:
        self.steps = steps

    def __call__(self, *values: Any) -> Any:
        return self.steps(*values)


class OneTryCrop(v1.RandomResizedCrop):
    """Clips a box that doesn't fit, where torchvision draws another."""

    @staticmethod
    def get_params(image: Any, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
        width, height = functional.get_image_size(image)
        area, shape = width * height * random.uniform(*scale), np.exp(random.uniform(*np.log(ratio)))
        rows, columns = min(round((area / shape) ** 0.5), height), min(round((area * shape) ** 0.5), width)
        return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns


@dataclass
class Paired:
    """Scales, pads, crops and flips an image and its mask, and converts them, all with torchvision's functions."""

    side: int

    def __call__(self, image: Image.Image, mask: Image.Image) -> tuple[torch.Tensor, torch.Tensor]:
        scale = random.uniform(0.5, 2.0)
        size = [int(image.height * scale), int(image.width * scale)]
        pair = functional.resize(image, size), functional.resize(mask, size, v1.InterpolationMode.NEAREST)
        if any(lacking := [max(self.side - length, 0) for length in size[::-1]]):
            pair = [functional.pad(each, [0, 0, *lacking], fill) for each, fill in zip(pair, (0, 255))]
        box = v1.RandomCrop.get_params(pair[0], (self.side, self.side))
        pair = [functional.crop(each, *box) for each in pair]
        image, mask = map(functional.hflip, pair) if random.random() < 0.5 else pair
        return functional.normalize(functional.to_tensor(image), MEAN, STD), torch.from_numpy(np.array(mask))


def central_square(image: Image.Image, side: int = 256) -> Image.Image:
    """Diffusion models' way: halve by boxes, finish with a bicubic filter, and cut the array."""
    while min(image.size) >= 2 * side:
        image = image.resize((image.width // 2, image.height // 2), Image.Resampling.BOX)
    pixels = np.array(image.resize([round(length * side / min(image.size)) for length in image.size]))
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return Image.fromarray(pixels[top : top + side, left : left + side])


def diffusion(first: Any) -> v1.Compose:
    return v1.Compose([first, v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize([0.5] * 3, [0.5] * 3, True)])


def lighten_if_dark(image: Image.Image) -> Image.Image:
    return image.point(lambda level: 2 * level) if max(ImageStat.Stat(image).mean) < 60 else image


def albumentations() -> Any:
    import albumentations as a
    from albumentations.pytorch import ToTensorV2

    return a.Compose([a.RandomResizedCrop((224, 224)), a.HorizontalFlip(), a.Normalize(), ToTensorV2()], seed=0)
