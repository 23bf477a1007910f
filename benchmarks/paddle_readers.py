"""PaddlePaddle's five readers in plain NumPy, OpenCV and Pillow, without their bugs.

They are the baseline that a Paddle user has today, and the reference for ``torchdata_vision.paddle``. A function
takes its random parameters as arguments, and gives the evaluation form without them; a data set draws them.
"""

import random

import cv2
import numpy as np
from PIL import Image
from torch.utils.data import Dataset

CIFAR_MEAN = np.array([0.5070751592371323, 0.48654887331495095, 0.4409178433670343], np.float32)
CIFAR_STD = np.array([0.2673342858792401, 0.2564384629170883, 0.27615047132568404], np.float32)
ICNET_MEAN = np.array([103.939, 116.779, 123.68], np.float32)
ICNET_CROP = 720
TRAIN_IDS = np.full(256, 255, np.uint8)
TRAIN_IDS[[7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]] = range(19)


def _crop(pixels, size, place, flip=False):
    """A square at the floored centre, or at ``place``: two numbers in [0, 1) that pick the row and the column."""
    margins = [side - size for side in pixels.shape[:2]]
    if place is None:
        top, left = (margin // 2 for margin in margins)
    else:
        top, left = (int(share * (margin + 1)) for share, margin in zip(place, margins))
    window = pixels[top : top + size, left : left + size]
    return window[:, ::-1] if flip else window


def simple(path, place=None, flip=False, *, resize=256, crop=224):
    """The Flowers reader and the tab-separated list reader."""
    pixels = cv2.imread(str(path))
    height, width = pixels.shape[:2]
    short = min(height, width)
    pixels = cv2.resize(pixels, (resize * width // short, resize * height // short), interpolation=cv2.INTER_CUBIC)
    return _crop(pixels, crop, place, flip).transpose(2, 0, 1).astype(np.float32, order="C").ravel()


def provider(path, place=None, flip=False, *, image_size, crop_size, color=True, swap_channel=None, mean=0):
    """The ResNet list provider. ``mean`` is a number for each channel, or a square CHW image."""
    with Image.open(path) as image:
        image = image.convert("RGB" if color else "L")
    pixels = np.atleast_3d(image.resize((image_size, image_size), Image.Resampling.LANCZOS))
    if swap_channel is not None:
        pixels = pixels[:, :, list(swap_channel)]
    if image_size < crop_size:
        before = (crop_size - image_size) // 2
        pixels = np.pad(pixels, [(before, crop_size - image_size - before)] * 2 + [(0, 0)])
    mean = np.asarray(mean, np.float32)
    if mean.ndim == 3:
        mean = _crop(mean.transpose(1, 2, 0), crop_size, None).transpose(2, 0, 1)
    else:
        mean = mean.reshape(-1, 1, 1)
    return (_crop(pixels, crop_size, place, flip).transpose(2, 0, 1).astype(np.float32, order="C") - mean).ravel()


def cifar(pixels, offsets=None, flip=False, angle=0):
    """The CIFAR reader, on a 32×32×3 image. Offsets run from 0 to 7, and the angle from -15 to 14."""
    if offsets is not None:
        top, left = offsets
        pixels = np.pad(pixels, [(4, 4), (4, 4), (0, 0)])[top : top + 32, left : left + 32]
        pixels = np.asarray(Image.fromarray(pixels[:, ::-1] if flip else pixels).rotate(angle))
    return np.ascontiguousarray(((pixels.astype(np.float32) / 255 - CIFAR_MEAN) / CIFAR_STD).transpose(2, 0, 1))


def icnet(path, mask_path, place=None, flip=False, scale=None):
    """The Cityscapes reader, on a ``labelIds`` mask: the image and a list of float32 labels."""
    pixels = cv2.imread(str(path)).astype(np.float32) - ICNET_MEAN
    label = cv2.LUT(cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE), TRAIN_IDS)
    if place is None:
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)), [label[:, :, None].astype(np.float32)]
    if flip:
        pixels, label = cv2.flip(pixels, 1), cv2.flip(label, 1)
    if scale is not None:
        size = int(label.shape[1] * scale), int(label.shape[0] * scale)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        label = cv2.resize(label, size, interpolation=cv2.INTER_NEAREST)
    below, beside = (max(ICNET_CROP - side, 0) for side in label.shape)
    if below or beside:
        pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=(0, 0, 0))
        label = cv2.copyMakeBorder(label, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=255)
    pixels, label = _crop(pixels, ICNET_CROP, place), _crop(label, ICNET_CROP, place)
    labels = [label[None, ::stride, ::stride].astype(np.float32) for stride in (4, 8, 16)]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)), labels


def icnet_batch(samples):
    """The images, then each label followed by the flat indices of its pixels that count."""
    images, labels = zip(*samples)
    batch = [np.stack(images)]
    for level in map(np.stack, zip(*labels)):
        batch += [level, np.flatnonzero(level < 19).astype(np.int32)]
    return tuple(batch)


def _place():
    return random.random(), random.random()


def _flip():
    return random.random() < 0.5


class _Reader(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.images)


class Simple(_Reader):
    """Paths and labels."""

    def __getitem__(self, index):
        return simple(self.images[index], _place(), _flip()), self.labels[index]


class Provider(_Reader):
    """Paths and labels, squashed to 256 and cropped to 224."""

    mean_value = 103.939, 116.779, 123.68

    def __getitem__(self, index):
        pixels = provider(self.images[index], _place(), _flip(), image_size=256, crop_size=224, mean=self.mean_value)
        return pixels, self.labels[index]


class Cifar(_Reader):
    """N×32×32×3 pixels and labels."""

    def __getitem__(self, index):
        offsets = random.randrange(8), random.randrange(8)
        return cifar(self.images[index], offsets, _flip(), random.randrange(-15, 15)), self.labels[index]


class Icnet(_Reader):
    """Paths of images and of ``labelIds`` masks. A sample is the image and its three labels."""

    def __getitem__(self, index):
        return icnet(self.images[index], self.labels[index], _place(), _flip(), random.uniform(0.5, 2))
