"""``Compose`` on one PIL image or lazy tensor, with less of torchvision's overhead and the same draws.

Once the kernels make the pixels, most of a sample's time goes to the steps' own Python. v2 looks through its input
anew in each step, and each closing step would make a tensor for the next one to replace.
"""

from collections.abc import Callable, Sequence
from typing import Any

import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from ..planning.rule import is_hooked, is_v2
from . import conversions, stock_draws
from .contents import Contents
from .conversions import TensorSpec
from .images import image_of, info_as_now, trace_of, trace_of_any
from .jobs import Picture
from .masks import MaskImage
from .recording import current, is_small
from .tensors import lazy_tensor, picture_of, view_of

# For a lone image, the ``forward`` of these comes down to ``make_params`` and ``transform``.
_PLAIN = {v2.Resize, v2.CenterCrop, v2.RandomCrop, v2.Pad, v2.RandomRotation, v2.RandomAffine, v2.ColorJitter}
# For these, the kernels save more than it costs to copy a real image's pixels.
_COSTLY = {
    getattr(version, name)
    for version in (v1, v2)
    for name in ("Resize", "RandomResizedCrop", "ColorJitter", "AutoAugment", "RandAugment", "TrivialAugmentWide")
}
# Steps that make a tensor of a PIL image: whether they scale its levels to 1, and the type of the result.
_TO_TENSOR = {
    v1.ToTensor: (True, torch.Tensor),
    v2.ToTensor: (True, torch.Tensor),
    v1.PILToTensor: (False, torch.Tensor),
    v2.PILToTensor: (False, torch.Tensor),
    v2.ToImage: (False, tv_tensors.Image),
}

ToTensor = Callable[[PIL.Image.Image, TensorSpec], Any]  # Makes the tensor, or gives None to leave it to the steps.


def run_steps(steps: Sequence[Any], value: Any, to_tensor: ToTensor = conversions.to_lazy_tensor) -> Any:
    """What calling each step on the result of the one before gives."""
    position = 0
    while position < len(steps):
        step, taken = steps[position], 1
        if type(step) in _COSTLY and current.get() and not is_hooked(step):
            value = lazy_if_large(value)
        if not (isinstance(value, PIL.Image.Image) or (view_of(value) and is_v2(step))):
            value = step(value)
        elif stock_draws.is_quick(step):
            value = stock_draws.QUICK[type(step)](step, value)
        elif type(step) in _PLAIN and not is_hooked(step):
            value = step.transform(value, step.make_params([value]))
        else:
            value, taken = _converted(steps[position:], value, to_tensor) or (step(value), 1)
        position += taken
    return value


def is_large_picture(value: Any) -> bool:
    """Whether it is an RGB or grey PIL image, and no mask, for which the kernels are faster than Pillow."""
    is_picture = isinstance(value, PIL.Image.Image) and not isinstance(value, MaskImage)
    return is_picture and value.mode in ("RGB", "L") and not is_small(value.size)


def lazy_if_large(value: Any) -> Any:
    """A lazy copy of a real `is_large_picture`. Anything else comes back as it is."""
    if trace_of(value) or not is_large_picture(value):
        return value
    return image_of(trace_of_any(value), info_as_now(value))


def _converted(steps: Sequence[Any], value: Any, to_tensor: ToTensor) -> tuple[Any, int] | None:
    """What the leading steps make of the value if they only convert it, and how many of them do."""
    if view := view_of(value):
        picture = picture_of(value)
        if not (picture and picture.table.dtype == torch.uint8 and not picture.is_patched and current.get()):
            return None
        spec, taken = _after_all(TensorSpec(picture.table, view.contents.interleaved, value.stands_for), steps)
        if spec.table is picture.table:  # The result may be the very tensor.
            return None
        contents = Contents.of([Picture(picture.trace, spec.table)], spec.interleaved)
        return lazy_tensor(contents, spec.container, "the conversion to floats"), taken
    kind = _TO_TENSOR.get(type(steps[0]))
    if kind is None or is_hooked(steps[0]) or (first := conversions.tensor_spec(value.mode, *kind)) is None:
        return None
    spec, taken = _after_all(first, steps[1:])
    return None if (tensor := to_tensor(value, spec)) is None else (tensor, 1 + taken)


def _after_all(spec: TensorSpec, steps: Sequence[Any]) -> tuple[TensorSpec, int]:
    for taken, step in enumerate(steps):
        if (following := _after(spec, step)) is None:
            return spec, taken
        spec = following
    return spec, len(steps)


def _after(spec: TensorSpec, step: Any) -> TensorSpec | None:
    kind, table = type(step), None
    if kind is v2.ToPureTensor and not is_hooked(step):
        return spec._replace(container=torch.Tensor)
    if kind is v2.ToDtype and type(step.dtype) is torch.dtype:
        table = spec.table.then(v2.functional.to_dtype_image, step.dtype, step.scale)
    elif kind is v2.Normalize or (kind is v1.Normalize and spec.container is torch.Tensor):
        statistics = conversions.statistics(step.mean, step.std)
        table = spec.table.then(v2.functional.normalize_image, *statistics) if statistics else None
    return TensorSpec(table, spec.interleaved, spec.container) if table and not is_hooked(step) else None
