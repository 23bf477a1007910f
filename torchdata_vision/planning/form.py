"""What a sample is between two steps. torchvision treats each form differently, so the rules do too."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import PIL.Image
import torch
from torchvision import tv_tensors

from ..kernels.parameters import Singles

MASK_DTYPES = torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32


class Stage(IntEnum):
    """Some steps are applied to the finished output, which limits what may follow them."""

    OPEN = 0
    PADDED = 1  # With a value that no level stands for. Crops and flips may follow.
    PATCHED = 2  # Conversions and Normalize may follow.
    FINISHED = 3


@dataclass(frozen=True)
class Form:
    """Kernels work on levels from 0 to 255 throughout. A float image is ``level * scale + shift``."""

    channels: int
    container: type = PIL.Image.Image  # Or torch.Tensor, or tv_tensors.Image.
    dtype: torch.dtype = torch.uint8
    scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)
    mean_image: Singles | None = field(default=None, compare=False)
    flat: bool = False
    mask_dtype: torch.dtype | None = None  # None where there is no mask.
    mask_axes: tuple[int, ...] = ()  # (1,) for a mask with a channel, as Mask makes of a PIL image.
    mask_container: type = tv_tensors.Mask
    mask_reduced: bool = False  # The mask has become a tuple of masks.
    stage: Stage = Stage.OPEN

    @property
    def pil(self) -> bool:
        return self.container is PIL.Image.Image

    @property
    def floating(self) -> bool:
        return self.dtype == torch.float32

    @property
    def masked(self) -> bool:
        return self.mask_dtype is not None


def form_of(value: Any, paired: bool) -> Form | None:
    """The form of an image, or of an image and its mask. None if the kernels can't take it."""
    if paired and not (isinstance(value, tuple | list) and len(value) == 2):
        return None
    image = value[0] if paired else value
    if isinstance(image, PIL.Image.Image) and image.mode in ("RGB", "L"):
        container, channels, size = PIL.Image.Image, len(image.mode), (image.height, image.width)
    elif type(image) in (torch.Tensor, tv_tensors.Image) and image.dtype == torch.uint8 and image.ndim == 3:
        container, channels, size = type(image), len(image), image.shape[1:]
    else:
        return None
    if channels not in (1, 3) or 0 in size or not getattr(image, "is_cpu", True):
        return None
    if not paired:
        return Form(channels, container)
    mask = value[1]
    whole = type(mask) is tv_tensors.Mask and mask.dtype in MASK_DTYPES and not mask.is_floating_point()
    if not (whole and mask.is_cpu and mask.shape in (size, (1, *size))):
        return None
    if mask.dtype == torch.int64 and not -(2**31) <= mask.numpy().min() <= mask.numpy().max() < 2**31:
        return None  # The kernels move four bytes a pixel at most.
    return Form(channels, container, mask_dtype=mask.dtype, mask_axes=tuple(mask.shape[:-2]))
