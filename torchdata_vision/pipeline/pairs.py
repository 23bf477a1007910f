"""An image and its mask for a callable that is not a v2 step."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from .._compat import torch_internals
from ..kernels.parameters import Bytes
from .pending.images import PendingImage, pending
from .pending.pictures import Picture
from .rendering import MASK_INFO

# Steps that treat a PIL image of ids as they would a Mask, given a plain fill and no interpolation.
_MOVING = (
    v2.RandomHorizontalFlip,
    v2.RandomVerticalFlip,
    v2.CenterCrop,
    v2.RandomCrop,
    v2.Pad,
    v2.Resize,
    v2.RandomResize,
    v2.RandomResizedCrop,
    v2.RandomRotation,
    v2.RandomAffine,
)


class MaskImage(PIL.Image.Image):
    """Ids as a PIL image. To a v2 step that gets it beside its image, and would harm it, it shows itself as a Mask.

    That is how a v2 pipeline inside someone's own object gets what torchvision's wrapper for data sets gives it.
    """

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return PIL.Image.Image, (), self.__getstate__()

    def _new(self, im: Any) -> PIL.Image.Image:
        """Pillow makes each copy, crop and the like through this. They are ids too."""
        image = super()._new(im)
        return _as(MaskImage, image) if image.mode == self.mode else image


class PendingMask(PendingImage):
    stands_for = MaskImage

    def derive(self, picture: Picture, name: str) -> PendingImage:
        image = super().derive(picture, name)
        if image.mode == self.mode:
            image.__class__ = PendingMask
        return image

    def fill(self, pixels: Bytes) -> None:
        super().fill(pixels)
        self.settle()
        self.__class__ = MaskImage  # type: ignore[assignment]


def _as(kind: type[PIL.Image.Image], image: PIL.Image.Image) -> PIL.Image.Image:
    if isinstance(image, PendingImage):
        return pending(image._picture, image.info.copy, PendingMask if kind is MaskImage else PendingImage)
    other = kind()
    vars(other).update(vars(image), info=image.info)
    return other


def _shown(mask: MaskImage) -> Any:
    frame: FrameType | None = sys._getframe(1)
    while frame and "inputs" not in frame.f_code.co_varnames:
        frame = frame.f_back
    step, inputs = (frame.f_locals.get("self"), frame.f_locals.get("inputs")) if frame else (None, None)
    alone = inputs is mask or (isinstance(inputs, tuple) and len(inputs) == 1 and inputs[0] is mask)
    if isinstance(step, v2.Transform) and not alone:
        mode = getattr(step, "interpolation", "nearest")
        blends = mask.mode != "P" and not str(getattr(mode, "value", mode)).startswith(("nearest", "0"))
        if type(step) not in _MOVING or blends or isinstance(getattr(step, "fill", 0), dict):
            return tv_tensors.Mask(mask)
    return _as(PIL.Image.Image, mask)


torch_internals.register_as_leaf(
    MaskImage, _shown, lambda result: _as(MaskImage, result) if isinstance(result, PIL.Image.Image) else result
)


@dataclass(frozen=True, eq=False)
class OnPILImages:
    """Hands the callable two PIL images, as torchvision's data sets do."""

    function: Callable[..., Any]

    def __call__(self, image: PIL.Image.Image, mask: torch.Tensor | PendingMask | None = None) -> Any:
        if mask is None:
            return self.function(image, _as(MaskImage, PIL.Image.new("L", image.size, 255)))[0]
        if isinstance(mask, PendingMask):
            return self.function(image, mask)
        narrow = mask.min() >= 0 and mask.max() <= 255
        ids = PIL.Image.fromarray(mask.numpy().astype(np.uint8 if narrow else np.int32))
        if (palette := image.info.pop(MASK_INFO, {}).get("palette")) and narrow:
            ids.putpalette(palette)  # Pillow never interpolates a palette image, and users' code relies on that.
        return self.function(image, _as(MaskImage, ids))

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))
