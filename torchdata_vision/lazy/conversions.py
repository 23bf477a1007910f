"""``to_tensor``, ``normalize`` and their kin on a PIL image or a lazy tensor.

A function that has the name of one of torchvision's takes its arguments, and gives None where that must run itself.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from .._compat import tensor_objects
from ..transforms.delivery import Delivery
from . import tensor_calls, value_tables
from .contents import Contents
from .images import trace_of, trace_of_any
from .jobs import Picture
from .recording import current, is_left_to_pillow
from .tensors import LazyTensor, lazy_tensor, view_of
from .value_tables import ValueTable

_NUMBERS = {int, float, np.float64}


class TensorSpec(NamedTuple):
    """What tensor is made of a PIL image."""

    table: ValueTable
    interleaved: bool  # As in `Contents`.
    container: type


def _scaled(levels: torch.Tensor) -> torch.Tensor:
    return levels.to(torch.get_default_dtype()).div(255)


def tensor_spec(mode: str, scaled: bool, container: type = torch.Tensor) -> TensorSpec | None:
    """For ``to_tensor``, which is ``scaled``, or for ``pil_to_tensor``, which keeps the pixels' order in memory."""
    table = value_tables.levels(len(mode)) if mode in ("RGB", "L") else None
    table = table.then(_scaled) if table and scaled else table
    return TensorSpec(table, not scaled, container) if table else None


def to_lazy_tensor(image: PIL.Image.Image, spec: TensorSpec | None) -> LazyTensor | None:
    """The image as a lazy tensor, during a recording."""
    if not (spec and current.get() and all(image.size) and tensor_objects.can_be_lazy()):
        return None
    if not trace_of(image) and is_left_to_pillow(image.size):
        return None
    contents = Contents.of([Picture(trace_of_any(image), spec.table)], spec.interleaved)
    return lazy_tensor(contents, spec.container, "the conversion to a tensor")


def _from_image(image: Any, scaled: bool, container: type = torch.Tensor) -> LazyTensor | None:
    is_image = isinstance(image, PIL.Image.Image)
    return to_lazy_tensor(image, tensor_spec(image.mode, scaled, container)) if is_image else None


def to_tensor(pic: Any) -> LazyTensor | None:
    return _from_image(pic, scaled=True)


def pil_to_tensor(pic: Any) -> LazyTensor | None:
    return _from_image(pic, scaled=False)


def to_image(inpt: Any) -> Any:
    return inpt.as_subclass(tv_tensors.Image) if view_of(inpt) else _from_image(inpt, False, tv_tensors.Image)


def _to_dtype(image: Any, dtype: torch.dtype, function: Any, *arguments: Hashable) -> Any:
    if (view := view_of(image)) is None or view.contents.layout[1] == dtype:
        return view and image
    return tensor_calls.derive(image, "to_dtype", tensor_calls.converting(function, dtype, *arguments), type(image))


def to_dtype(image: Any, dtype: torch.dtype = torch.float32, scale: bool = False) -> Any:
    return _to_dtype(image, dtype, v2.to_dtype_image, scale)


def convert_image_dtype(image: Any, dtype: torch.dtype = torch.float32) -> Any:
    return _to_dtype(image, dtype, v1.convert_image_dtype)


def statistics(mean: Any, std: Any) -> tuple[Hashable, ...] | None:
    """``Normalize``'s arguments as keys, if each is a plain number for each channel."""
    both = [each.tolist() if type(each) is torch.Tensor and not each.requires_grad else each for each in (mean, std)]
    plain = all(isinstance(each, list | tuple) and set(map(type, each)) <= _NUMBERS for each in both)
    return tuple(map(tuple, both)) if plain else None


def normalize(image: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    if view_of(image) is None or (arguments := statistics(mean, std)) is None:
        return None
    change = tensor_calls.converting(v2.normalize_image, *arguments)
    if inplace:
        return image if tensor_calls.edit(image, "normalize", change) else None
    return tensor_calls.derive(image, "normalize", change, type(image))


def deliver(step: Delivery, image: Any) -> Any:
    """What a data set's ``dtype=`` and ``memory_format=`` make of one image."""
    if not (current.get() and view_of(image)) or image.ndim != 3 or (step.dtype and not image.is_floating_point()):
        return None
    change = tensor_calls.converting(torch.Tensor.to, step.dtype or image.dtype)
    result = tensor_calls.derive(image, repr(step), change, type(image), step.channels_last or None)
    if view := view_of(result):
        view.contents.keeps_strides = step.channels_last
    return result
