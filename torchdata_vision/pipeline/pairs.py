"""An image and its mask for a callable that is not a v2 step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import torch

from ..hooks.masks import keeping_mask_ids
from ..lazy.masks import as_mask


def mask_image(mask: torch.Tensor, palette: Any = None) -> PIL.Image.Image:
    """The ids as a PIL image. Pillow never interpolates one that has a palette, and users' code relies on that."""
    narrow = mask.min() >= 0 and mask.max() <= 255
    ids = PIL.Image.fromarray(mask.numpy().astype(np.uint8 if narrow else np.int32))
    if palette and narrow:
        ids.putpalette(palette)
    return as_mask(ids)


@dataclass(frozen=True, eq=False)
class OnPILImages:
    """Hands the callable two PIL images, as torchvision's data sets do. Without a mask, the second is blank."""

    function: Callable[..., Any]

    def __call__(self, image: PIL.Image.Image, mask: torch.Tensor | PIL.Image.Image | None = None) -> Any:
        with keeping_mask_ids():
            if mask is None:
                return self.function(image, as_mask(PIL.Image.new("L", image.size, 255)))[0]
            return self.function(image, mask_image(mask) if isinstance(mask, torch.Tensor) else mask)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))
