"""The recipes of PaddlePaddle's readers, with their own numbers, so a ported model sees what it was trained on.

Each is a plain ``v2.Compose``. docs/from-paddle.md sets every reader call beside its replacement.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torchvision.transforms import InterpolationMode, v2

from . import presets
from .sources.means import read_mean
from .sources.paths import PathLike
from .sources.published import cityscapes
from .transforms.geometry import FlooredCenterCrop, PadTo, RandomWholeRotation
from .transforms.layout import Flatten, ReduceMask, ReorderChannels, SubtractMeanImage
from .transforms.opencv import CubicResize, RandomLinearScale

__all__ = [
    "cifar_transform",
    "collate_cifar",
    "collate_icnet",
    "icnet_transform",
    "provider_transform",
    "simple_transform",
]

_BGR = 2, 1, 0
_ICNET_MEAN, _ICNET_CROP, _ICNET_STRIDES = (103.939, 116.779, 123.68), 720, (4, 8, 16)


def _cropping(train: bool, size: int) -> list[v2.Transform]:
    return [v2.RandomCrop(size), v2.RandomHorizontalFlip()] if train else [FlooredCenterCrop(size)]


def _subtracting(mean: Sequence[float]) -> v2.Normalize:
    return v2.Normalize(mean, [1.0] * len(mean))


def simple_transform(train: bool, resize: int = 256, crop: int = 224) -> v2.Compose:
    """The recipe of the Flowers reader and the tab-separated list. It gives BGR float32 from 0 to 255, CHW flattened.

    Args:
        train: True crops and flips at random. False crops the centre, rounding down.
        resize: The length of the short side. It is resized with OpenCV's cubic filter, without antialiasing.
        crop: The side of the square, in pixels.
    """
    if crop > resize:
        raise ValueError(f"crop is {crop}, larger than resize, {resize}. Pass a smaller crop.")
    ending = v2.PILToTensor(), ReorderChannels(_BGR), v2.ToDtype(torch.float32), Flatten((3, crop, crop))
    return v2.Compose([CubicResize(resize), *_cropping(train, crop), *ending])


def _mean_image(path: PathLike, channels: int, size: int) -> torch.Tensor:
    mean = read_mean(path)
    if len(mean) != channels or mean.shape[1] < size:
        raise ValueError(
            f"{path} holds a mean of shape {mean.shape}, but the crops are {(channels, size, size)}. "
            "Pass a mean with as many channels that is at least as large, or change color or crop_size."
        )
    margin = (mean.shape[1] - size) // 2
    return torch.from_numpy(mean[:, margin : margin + size, margin : margin + size].copy())


def provider_transform(
    train: bool,
    image_size: int,
    crop_size: int,
    *,
    color: bool = True,
    swap_channel: Sequence[int] | None = None,
    mean_value: float | Sequence[float] | None = None,
    mean_meta: PathLike | None = None,
) -> v2.Compose:
    """The ResNet provider's recipe: squash, crop and subtract a mean. It gives float32, CHW flattened.

    The provider ignored EXIF orientation, so pass the data set ``exif=False``. Give at most one of the two means.

    Args:
        train: True crops and flips at random. False crops the centre, rounding down.
        image_size: The side of the square to which the image is squashed, with Lanczos.
        crop_size: The side of the result. A smaller image is centred on zeros.
        color: False gives one grey channel.
        swap_channel: The order of the channels. ``[2, 1, 0]`` gives BGR.
        mean_value: A number to subtract from each channel of the result, or one for all.
        mean_meta: A file that holds a mean image, as ``torchdata-vision stats --mean-image`` writes it or as Paddle
            did. Its centre is subtracted, and it is never mirrored.
    """
    channels = 3 if color else 1
    if mean_value is not None and mean_meta is not None:
        raise ValueError("Both mean_value and mean_meta were given. Pass one of them.")
    if swap_channel is not None and sorted(swap_channel) != list(range(channels)):
        raise ValueError(f"swap_channel is {swap_channel}. Name each of the {channels} channels once, from 0.")
    steps = [] if color else [v2.Grayscale()]
    steps += [v2.Resize((image_size, image_size), InterpolationMode.LANCZOS)]
    steps += [PadTo(crop_size, centred=True)] if image_size < crop_size else []
    steps += [*_cropping(train, crop_size), v2.PILToTensor()]
    steps += [] if swap_channel is None else [ReorderChannels(swap_channel)]
    steps += [v2.ToDtype(torch.float32)]
    if mean_value is not None:
        if np.size(mean_value) not in (1, channels):
            raise ValueError(f"mean_value is {mean_value}. Pass one number for each of the {channels} channels.")
        steps += [_subtracting(np.ravel(mean_value).tolist())]
    if mean_meta is not None:
        steps += [SubtractMeanImage(_mean_image(mean_meta, channels, crop_size))]
    return v2.Compose([*steps, Flatten((channels, crop_size, crop_size))])


def cifar_transform(train: bool) -> v2.Compose:
    """The CIFAR reader's recipe, which normalises as `presets.cifar` does.

    Args:
        train: True first crops at offsets from 0 to 7, flips, and rotates by whole degrees from -15 to 14. The preset
            uses offsets from 0 to 8, and any angle up to 15.
    """
    steps = [v2.RandomCrop(32, padding=[4, 4, 3, 3]), v2.RandomHorizontalFlip(), RandomWholeRotation(-15, 15)]
    return v2.Compose([*(steps if train else []), *presets.cifar(train=False).transforms])


def icnet_transform(train: bool, flip: bool = True, scaling: bool = True) -> v2.Compose:
    """ICNet's recipe. The image is BGR, less the mean (103.939, 116.779, 123.68).

    Args:
        train: True gives crops of 720×720 pixels, padded at the bottom and right with the mean colour, and labels at
            strides 4, 8 and 16. Those are sampled at top left corners, which shifts them against the image. False gives
            the full image and label.
        flip: Whether half of the training images are mirrored.
        scaling: Whether training images are scaled by 0.5 to 2, with OpenCV's linear filter.
    """
    steps = [v2.RandomHorizontalFlip()] if train and flip else []
    steps += [v2.PILToTensor(), ReorderChannels(_BGR), v2.ToDtype(torch.float32), _subtracting(_ICNET_MEAN)]
    if train:
        steps += [RandomLinearScale((0.5, 2.0))] if scaling else []
        steps += [PadTo(_ICNET_CROP), v2.RandomCrop(_ICNET_CROP), ReduceMask(_ICNET_STRIDES, centres=False)]
    return v2.Compose([*steps, v2.ToPureTensor()])


def collate_cifar(samples: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """A ``collate_fn`` that gives images of shape (B, 3, 32, 32) and int64 labels of shape (B, 1).

    Args:
        samples: The batch's samples.
    """
    images, labels = default_collate(samples)
    return images, labels[:, None]


def collate_icnet(samples: list[Any]) -> tuple[torch.Tensor, ...]:
    """A ``collate_fn`` that gives the images, and then a float32 tensor and a mask for each label.

    A mask holds the int32 flat indices, over the whole batch, of the pixels that count. Training labels are (B, 1, H,
    W), and an evaluation label is (B, H, W, 1). Images without labels give ``(images,)``.

    Args:
        samples: The batch's samples.
    """
    images, labels = default_collate(samples)
    if isinstance(labels, list):
        levels = [label[:, None] for label in labels]
    else:
        levels = [labels[..., None]] if labels.ndim > 1 else []
    batch = [images]
    for label in levels:
        batch += [label.float(), (label.flatten() < len(cityscapes.CLASSES)).nonzero()[:, 0].int()]
    return tuple(batch)
