"""Nearest-neighbour positions. Every backend rounds them its own way, so each is asked, with a ramp."""

import functools
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ..kernels.parameters import Integers

_SMALL_OUTPUT = 128  # Up to this height plus width, torch resizes with another kernel, which rounds otherwise.


def positions(backend: str, length: int, resized: int, across: int) -> Integers:
    """The source of each of ``resized`` pixels, where the other axis is resized to ``across``.

    ``backend`` is "pillow", "opencv", or "tensor:", "mask:" or "cropped-mask:" before an interpolation mode.
    """
    small = ":" in backend and resized + across <= _SMALL_OUTPUT
    return _ask(backend, length, resized, 1 if small else max(1, _SMALL_OUTPUT + 1 - resized))


def resized(backend: str, image: PIL.Image.Image, height: int, width: int) -> PIL.Image.Image:
    """The backend's own resize of a whole picture."""
    if backend == "pillow":
        return image.resize((width, height), PIL.Image.Resampling.NEAREST)
    if backend == "opencv":
        rows, columns = positions(backend, image.height, height, width), positions(backend, image.width, width, height)
        return PIL.Image.fromarray(np.asarray(image)[rows][:, columns])
    return functional.to_pil_image(_with_torchvision(backend, functional.pil_to_tensor(image), [height, width]))  # type: ignore[no-any-return]


def _with_torchvision(backend: str, planes: torch.Tensor, size: list[int]) -> Any:
    kind, mode = backend.split(":")
    source = planes if kind == "tensor" else tv_tensors.Mask(planes)
    if kind == "cropped-mask":
        return functional.resized_crop(source, 0, 0, *planes.shape[1:], size, InterpolationMode(mode))
    return functional.resize(source, size, InterpolationMode(mode))


@functools.lru_cache(maxsize=1024)
def _ask(backend: str, length: int, resized: int, rows: int) -> Integers:
    ramp = np.arange(length, dtype=np.float32)[None]
    if backend == "opencv":  # Its formula: a call could start its thread pool.
        return np.asarray(np.minimum(np.floor(np.arange(resized) * (1 / (resized / length))), length - 1), np.int64)
    if backend == "pillow":
        row = PIL.Image.fromarray(ramp).resize((resized, 1), PIL.Image.Resampling.NEAREST)
        return np.asarray(row, np.int64).ravel()
    result = _with_torchvision(backend, torch.from_numpy(ramp[None]), [rows, resized])
    return np.asarray(result.numpy()[0, 0], np.int64)
