"""A mask as a PIL image, for a callable that takes an image and its mask, and what v2's steps make of it.

To a v2 step, any PIL image is a picture, whose values it may blend, scale or jitter. So a mask that such a step gets
beside its image is shown to it as a ``tv_tensors.Mask``, unless the step would only move its pixels.
"""

import copy
from collections.abc import Callable
from typing import Any

import PIL.Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from .._compat import image_objects
from ..kernels.parameters import Bytes
from .images import LazyImage, info_as_now, lazy_image, trace_of
from .trace import Trace

# Steps that treat a PIL image of ids as they would a Mask, given a plain fill and no interpolation.
_MOVING = (
    *(v2.RandomHorizontalFlip, v2.RandomVerticalFlip, v2.CenterCrop, v2.RandomCrop, v2.Pad),
    *(v2.Resize, v2.RandomResize, v2.RandomResizedCrop, v2.RandomRotation, v2.RandomAffine),
)
_ID_MODES = "1", "L", "P", "I", "I;16"


class MaskImage(PIL.Image.Image):
    """Ids as a PIL image. Its copies, crops, flips and resizes are such images too."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return PIL.Image.Image, (), self.__getstate__()


image_objects.after_each_derived_image(MaskImage, lambda mask, new: as_mask(new) if new.mode == mask.mode else new)


class LazyMask(LazyImage):
    @staticmethod
    def real_of(image: Any, trace: Trace, pixels: Bytes) -> PIL.Image.Image:
        return as_mask(LazyImage.real_of(image, trace, pixels))

    @staticmethod
    def derived_class(image: Any, mode: str) -> type[LazyImage]:
        return LazyMask if mode == image.mode else LazyImage


def as_mask(image: PIL.Image.Image) -> PIL.Image.Image:
    """The same pixels as a `MaskImage`, or as a lazy one."""
    return _retyped(image, MaskImage, LazyMask)


def _retyped(image: PIL.Image.Image, real: type[PIL.Image.Image], lazy: type[LazyImage]) -> PIL.Image.Image:
    if trace := trace_of(image):
        return lazy_image(trace, info_as_now(image), lazy)
    image.load()
    other = real()
    vars(other).update(vars(image))
    return other


def classes_with_a_forward() -> set[type]:
    """v2's classes that define a ``forward`` which works on the inputs, and doesn't just hand them to other steps."""
    steps = [kind for kind in vars(v2).values() if isinstance(kind, type) and issubclass(kind, v2.Transform)]
    bases = {
        base for kind in steps for base in kind.__mro__ if issubclass(base, v2.Transform) and "forward" in vars(base)
    }
    return bases - {v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder}


def call_step(call: Callable[..., Any], step: Any, *inputs: Any) -> Any:
    """``call(step, *inputs)`` for such a ``forward``, with any mask shown in a type that keeps its ids."""
    leaves = _leaves(inputs)
    masks = _masks_among(leaves) if len(leaves) > 1 else []
    if not masks:
        return call(step, *inputs)
    shown = [_shown(leaf, step) if place in masks else leaf for place, leaf in enumerate(leaves)]
    result = call(step, *_with_leaves(inputs, iter(shown)))
    if len(results := _leaves(result)) != len(leaves):
        return result
    for place in masks:
        if isinstance(results[place], PIL.Image.Image):
            results[place] = as_mask(results[place])
    return _with_leaves(result, iter(results))


def _masks_among(leaves: list[Any]) -> list[int]:
    """Their places. A mask that was rebuilt, as with ``fromarray``, is a PIL image of one channel beside a picture."""
    if known := [place for place, leaf in enumerate(leaves) if issubclass(type(leaf), MaskImage | LazyMask)]:
        return known
    if any(isinstance(leaf, tv_tensors.Mask) for leaf in leaves):
        return []
    single = [
        place for place, leaf in enumerate(leaves) if isinstance(leaf, PIL.Image.Image) and leaf.mode in _ID_MODES
    ]
    pictures = [leaf for leaf in leaves if isinstance(leaf, PIL.Image.Image) or getattr(leaf, "ndim", 0) == 3]
    return single if len(pictures) > len(single) else single[1:]  # Among grey images alone, the picture comes first.


def _shown(mask: PIL.Image.Image, step: Any) -> Any:
    mode = getattr(step, "interpolation", "nearest")
    blends = mask.mode != "P" and not str(getattr(mode, "value", mode)).startswith(("nearest", "0"))
    if type(step) not in _MOVING or blends or isinstance(getattr(step, "fill", 0), dict):
        return tv_tensors.Mask(mask)
    return _retyped(mask, PIL.Image.Image, LazyImage)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | list | dict):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(part)]
    return [value]


def _with_leaves(value: Any, leaves: Any) -> Any:
    """A copy of nested tuples, lists and dicts, with the next of these leaves in place of each of its own."""
    if isinstance(value, dict):
        rebuilt = copy.copy(value)
        rebuilt.update({key: _with_leaves(part, leaves) for key, part in value.items()})
        return rebuilt
    if isinstance(value, tuple | list):
        parts = [_with_leaves(part, leaves) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return next(leaves)
