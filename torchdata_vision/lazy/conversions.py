"""``to_tensor``, ``normalize`` and their kin on a PIL image or a lazy tensor.

The planner's rule for the step that does the same says what tensor results. Each function takes the arguments of
torchvision's, and gives None where that must run itself.
"""

import functools
from collections.abc import Sequence
from typing import Any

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

_OF_PIL_IMAGES = {mode: Convert(Form(ImageField(len(mode)))) for mode in ("RGB", "L")}


@functools.lru_cache(256, typed=True)
def _conversion_after(before: Convert, default_dtype: torch.dtype, step: type, *arguments: Any) -> Convert | None:
    try:
        return converting(fuse_step(step(*arguments), before.form).form)
    except (Unfusable, TypeError, ValueError):
        return None


def _from_image(image: Any, call: str, step: type, container: type = torch.Tensor) -> LazyTensor | None:
    recording = current.get()
    if not (recording and isinstance(image, PIL.Image.Image) and all(image.size) and tensor_objects.can_be_lazy()):
        return None
    before = _OF_PIL_IMAGES.get(image.mode)
    if (conversion := before and _conversion_after(before, torch.get_default_dtype(), step)) is None:
        return None
    recording.note_recorded(call)
    # Only to_tensor reorders the pixels in memory.
    return lazy_tensor(Contents(trace_of_any(image), conversion, interleaved=step is v1.PILToTensor), container)


def _from_tensor(tensor: Any, call: str, inplace: bool, step: type, *arguments: Any) -> LazyTensor | None:
    if not ((recording := current.get()) and (contents := contents_of(tensor))):
        return None
    if (conversion := _conversion_after(contents.conversion, torch.get_default_dtype(), step, *arguments)) is None:
        return None
    recording.note_recorded(call)
    if inplace:
        contents.conversion = conversion
        return tensor  # type: ignore[no-any-return]
    return lazy_tensor(Contents(contents.trace, conversion, contents.interleaved), type(tensor))


def to_tensor(pic: Any) -> LazyTensor | None:
    return _from_image(pic, "to_tensor", v1.ToTensor)


def pil_to_tensor(pic: Any) -> LazyTensor | None:
    return _from_image(pic, "pil_to_tensor", v1.PILToTensor)


def to_image(inpt: Any) -> LazyTensor | None:
    if contents_of(inpt):
        return inpt.as_subclass(tv_tensors.Image)  # type: ignore[no-any-return]
    return _from_image(inpt, "to_image", v1.PILToTensor, tv_tensors.Image)


def to_dtype(image: Any, dtype: torch.dtype = torch.float32, scale: bool = False) -> LazyTensor | None:
    same = (contents := contents_of(image)) is not None and contents.conversion.form.dtype == dtype
    return _from_tensor(image, "to_dtype", same, v2.ToDtype, dtype, scale)


def convert_image_dtype(image: Any, dtype: torch.dtype = torch.float32) -> LazyTensor | None:
    return to_dtype(image, dtype, scale=True)


def normalize(image: Any, mean: Any, std: Any, inplace: bool = False) -> LazyTensor | None:
    if contents_of(image) is None:
        return None
    return _from_tensor(image, "normalize", inplace, v2.Normalize, _numbers(mean), _numbers(std))


def _numbers(values: Sequence[float] | torch.Tensor) -> tuple[float, ...]:
    if isinstance(values, torch.Tensor) and values.ndim == 1 and not values.requires_grad:
        return tuple(values.tolist())
    if isinstance(values, list | tuple) and all(isinstance(each, int | float) for each in values):
        return tuple(values)
    raise TypeError("Only a number for each channel is recorded.")


def deliver(step: Delivery, image: Any) -> LazyTensor | None:
    """What a data set's ``dtype=`` and ``memory_format=`` make of one image."""
    return _from_tensor(image, repr(step), False, Delivery, step.dtype, step.channels_last)
