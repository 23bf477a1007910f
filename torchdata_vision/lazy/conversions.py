"""``to_tensor``, ``normalize`` and their kin on a PIL image or a lazy tensor.

The planner's rule for the step that does the same says what tensor results. A function that has the name of one of
torchvision's takes its arguments, and gives None where that must run itself.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from .._compat import tensor_objects
from ..ops.form import Form, ImageField
from ..ops.tensors import Convert, converting
from ..planning import rules  # noqa: F401
from ..planning.rule import Unfusable, fuse_step
from ..transforms.delivery import Delivery
from .images import trace_of_any
from .recording import current
from .tensors import Contents, LazyTensor, contents_of, lazy_tensor

_NUMBERS = {int, float, np.float64}
_OF_PIL_IMAGES = {mode: Convert(Form(ImageField(len(mode)))) for mode in ("RGB", "L")}


class TensorSpec(NamedTuple):
    """What tensor is made of a PIL image."""

    conversion: Convert
    interleaved: bool  # As in `Contents`.
    container: type


def then(before: Convert, step: type, *arguments: Any) -> Convert | None:
    """A conversion followed by ``step(*arguments)``, unless the kernels don't reproduce that."""
    return _then(before, torch.get_default_dtype(), step, *arguments)


@functools.lru_cache(256, typed=True)
def _then(before: Convert, default_dtype: torch.dtype, step: type, *arguments: Any) -> Convert | None:
    try:
        return converting(fuse_step(step(*arguments), before.form).form)
    except (Unfusable, TypeError, ValueError):
        return None


def normalized(before: Convert, mean: Any, std: Any) -> Convert | None:
    """`then` for ``Normalize``, with a plain number for each channel."""
    both = [each.tolist() if type(each) is torch.Tensor and not each.requires_grad else each for each in (mean, std)]
    if not all(isinstance(each, list | tuple) and set(map(type, each)) <= _NUMBERS for each in both):
        return None
    return then(before, v2.Normalize, *map(tuple, both))


def tensor_spec(mode: str, step: type, container: type = torch.Tensor) -> TensorSpec | None:
    """For a step such as v1's ``ToTensor``. Only ``PILToTensor`` keeps the pixels' order in memory."""
    conversion = then(_OF_PIL_IMAGES[mode], step) if mode in _OF_PIL_IMAGES else None
    return TensorSpec(conversion, step is v1.PILToTensor, container) if conversion else None


def to_lazy_tensor(image: PIL.Image.Image, spec: TensorSpec | None) -> LazyTensor | None:
    """The image as a lazy tensor, during a recording."""
    if not (spec and (recording := current.get()) and all(image.size) and tensor_objects.can_be_lazy()):
        return None
    recording.note_recorded("the conversion to a tensor")
    return lazy_tensor(Contents(trace_of_any(image), spec.conversion, spec.interleaved), spec.container)


def _from_image(image: Any, step: type, container: type = torch.Tensor) -> LazyTensor | None:
    return (
        to_lazy_tensor(image, tensor_spec(image.mode, step, container)) if isinstance(image, PIL.Image.Image) else None
    )


def _from_tensor(tensor: Any, call: str, inplace: bool, convert: Callable[[Convert], Convert | None]) -> Any:
    recording, contents = current.get(), contents_of(tensor)
    if not (recording and contents and (conversion := convert(contents.conversion))):
        return None
    recording.note_recorded(call)
    if inplace:
        contents.conversion = conversion
        return tensor
    return lazy_tensor(Contents(contents.trace, conversion, contents.interleaved), type(tensor))


def to_tensor(pic: Any) -> LazyTensor | None:
    return _from_image(pic, v1.ToTensor)


def pil_to_tensor(pic: Any) -> LazyTensor | None:
    return _from_image(pic, v1.PILToTensor)


def to_image(inpt: Any) -> Any:
    if contents_of(inpt):
        return inpt.as_subclass(tv_tensors.Image)
    return _from_image(inpt, v1.PILToTensor, tv_tensors.Image)


def to_dtype(image: Any, dtype: torch.dtype = torch.float32, scale: bool = False) -> Any:
    same = (contents := contents_of(image)) is not None and contents.conversion.form.dtype == dtype
    return _from_tensor(image, "to_dtype", same, lambda before: then(before, v2.ToDtype, dtype, scale))


def convert_image_dtype(image: Any, dtype: torch.dtype = torch.float32) -> Any:
    return to_dtype(image, dtype, scale=True)


def normalize(image: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    return _from_tensor(image, "normalize", inplace, lambda before: normalized(before, mean, std))


def deliver(step: Delivery, image: Any) -> Any:
    """What a data set's ``dtype=`` and ``memory_format=`` make of one image."""
    return _from_tensor(image, repr(step), False, lambda before: then(before, Delivery, step.dtype, step.channels_last))
