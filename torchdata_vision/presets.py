"""Standard recipes. Each is a plain ``v2.Compose`` that gives normalised float32 RGB, channels first."""

from collections.abc import Sequence

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from .sources.published.cityscapes import IGNORE_INDEX
from .transforms.geometry import RandomScale
from .transforms.layout import ReduceMask

__all__ = ["cifar", "cityscapes", "random_resized_crop", "resize_crop"]

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CIFAR = (
    (0.5070751592371323, 0.48654887331495095, 0.4409178433670343),
    (0.2673342858792401, 0.2564384629170883, 0.27615047132568404),
)


def _normalised(statistics: tuple[Sequence[float], Sequence[float]], *steps: v2.Transform) -> v2.Compose:
    ending = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(*statistics), v2.ToPureTensor()
    return v2.Compose([*steps, *ending])


def resize_crop(train: bool, resize: int = 256, crop: int = 224) -> v2.Compose:
    """Resize the short side, crop a square, and normalise with ImageNet's mean and deviation.

    Args:
        train: True crops and flips at random, and False crops the centre.
        resize: The length of the short side, in pixels.
        crop: The side of the square, in pixels.
    """
    cropping = [v2.RandomCrop(crop), v2.RandomHorizontalFlip()] if train else [v2.CenterCrop(crop)]
    return _normalised(_IMAGENET, v2.Resize(resize), *cropping)


def random_resized_crop(size: int = 224) -> v2.Compose:
    """The usual recipe for training on ImageNet: ``RandomResizedCrop``, a flip, and ImageNet's normalisation.

    Args:
        size: The side of the result, in pixels.
    """
    return _normalised(_IMAGENET, v2.RandomResizedCrop(size), v2.RandomHorizontalFlip())


def cifar(train: bool) -> v2.Compose:
    """The recipe for CIFAR-100, which normalises with that data set's mean and deviation.

    Args:
        train: True first pads by 4 pixels, crops 32, flips, and rotates by up to 15 degrees.
    """
    steps = [v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), v2.RandomRotation(15)] if train else []
    return _normalised(_CIFAR, *steps)


def cityscapes(
    train: bool,
    crop_size: int | tuple[int, int] = 720,
    scale: tuple[float, float] | None = (0.5, 2.0),
    flip: bool = True,
    strides: Sequence[int] | None = (4, 8, 16),
) -> v2.Compose:
    """The recipe for an image and its mask, which normalises with ImageNet's mean and deviation.

    Args:
        train: True flips, scales, pads and crops, and reduces the mask. Padding is black, and 255 in the mask. False
            gives the full image and mask, whatever the other arguments are.
        crop_size: The side of the crop, or its height and width.
        scale: The least and the greatest factor by which the image is scaled. None keeps its size.
        flip: Whether half of the images are mirrored.
        strides: The factors by which the mask is reduced, each of which gives a mask. They are sampled at the centres
            of their cells, to line up with the image. None gives one whole mask.
    """
    steps = []
    if train:
        steps += [v2.RandomHorizontalFlip()] if flip else []
        steps += [RandomScale(scale)] if scale else []
        steps += [v2.RandomCrop(crop_size, pad_if_needed=True, fill={tv_tensors.Mask: IGNORE_INDEX, "others": 0})]
        steps += [ReduceMask(strides)] if strides is not None else []
    return _normalised(_IMAGENET, *steps)
