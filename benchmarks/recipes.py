"""Recipes in the form that their authors give them, classes of their own included."""

import random
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1

BICUBIC = v1.InterpolationMode.BICUBIC


def deit(**options: Any) -> Any:
    from timm.data import create_transform

    policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(224, is_training=True, **policy, **options)


def fast_collate(samples: list[Any]) -> Any:
    """What ``timm.data.create_loader`` gives its DataLoader."""
    from timm.data import loader

    return loader.fast_collate(samples)


class Blur:
    def __init__(self, chance: float) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        if random.random() > self.chance:
            return image
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


class Solarize:
    def __init__(self, chance: float) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        return ImageOps.solarize(image) if random.random() < self.chance else image


class DinoViews:
    """Two views of 224 pixels and eight of 96. As in DINO, a plain class holds three ``Compose``s."""

    def __init__(self) -> None:
        jitter = v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)
        colours = v1.Compose([v1.RandomHorizontalFlip(), jitter, v1.RandomGrayscale(0.2)])
        ending = v1.Compose([v1.ToTensor(), v1.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])

        def view(side: int, scale: tuple[float, float], *steps: Any) -> v1.Compose:
            return v1.Compose([v1.RandomResizedCrop(side, scale, interpolation=BICUBIC), colours, *steps, ending])

        self.first = view(224, (0.4, 1.0), Blur(1.0))
        self.second = view(224, (0.4, 1.0), Blur(0.1), Solarize(0.2))
        self.local = view(96, (0.05, 0.4), Blur(0.5))

    def __call__(self, image: Image.Image) -> list[torch.Tensor]:
        return [self.first(image), self.second(image), *(self.local(image) for _ in range(8))]


class Cutout:
    """As CIFAR scripts have it: a NumPy mask with a square hole, by which the finished tensor is multiplied."""

    def __init__(self, side: int) -> None:
        self.side = side

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        height, width = image.size(1), image.size(2)
        row, column, reach = np.random.randint(height), np.random.randint(width), self.side // 2
        top, bottom = np.clip(row - reach, 0, height), np.clip(row + reach, 0, height)
        left, right = np.clip(column - reach, 0, width), np.clip(column + reach, 0, width)
        kept = np.ones((height, width), np.float32)
        kept[top:bottom, left:right] = 0.0
        return image * torch.from_numpy(kept).expand_as(image)


def cifar_auto_augment(*last: Any) -> v1.Compose:
    steps = v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), v1.AutoAugment(v1.AutoAugmentPolicy.CIFAR10)
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize((0.507, 0.487, 0.441), (0.267, 0.256, 0.276)), *last])
