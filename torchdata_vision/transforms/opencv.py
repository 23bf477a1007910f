"""Resizing with OpenCV's arithmetic, which has no antialiasing. OpenCV is imported on first use."""

import functools
import importlib.metadata
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from .geometry import Parameters, RandomScale


@functools.cache
def installed() -> str:
    """Its version. A worker that reads from the cache is spared the import."""
    builds = "opencv-python-headless", "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python"
    found = (each.version for name in builds for each in importlib.metadata.distributions(name=name))
    return " or ".join(sorted(set(found))) or "unknown"


def _resize(pixels: NDArray[Any], height: int, width: int, interpolation: str) -> NDArray[Any]:
    import cv2

    resized = cv2.resize(pixels, (width, height), interpolation=getattr(cv2, interpolation))
    return resized.reshape(height, width, *pixels.shape[2:])


def resize_cubic(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    return _resize(pixels, height, width, "INTER_CUBIC")


def _resize_value(value: Any, height: int, width: int, interpolation: str) -> Any:
    if isinstance(value, PIL.Image.Image):
        return PIL.Image.fromarray(_resize(np.asarray(value), height, width, interpolation))
    if isinstance(value, tv_tensors.Mask):
        ids = _resize(value.numpy().astype(np.int32).reshape(value.shape[-2:]), height, width, "INTER_NEAREST")
        return tv_tensors.Mask(ids.reshape(*value.shape[:-2], height, width), dtype=value.dtype)
    resized = torch.from_numpy(_resize(value.permute(1, 2, 0).numpy(), height, width, interpolation))
    return resized.permute(2, 0, 1).as_subclass(type(value))


class CubicResize(v2.Transform):
    """Resize the short side to ``size`` with ``INTER_CUBIC``. The long side is rounded down."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def transform(self, value: Any, params: Parameters) -> Any:
        height, width = sides = functional.get_size(value)
        return _resize_value(value, self.size * height // min(sides), self.size * width // min(sides), "INTER_CUBIC")


class RandomLinearScale(RandomScale):
    """Scale with ``INTER_LINEAR``, and a mask with ``INTER_NEAREST``, which samples corners."""

    def transform(self, value: Any, params: Parameters) -> Any:
        height, width = params["size"]
        return _resize_value(value, height, width, "INTER_LINEAR")
