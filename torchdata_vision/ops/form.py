"""What a sample is between two steps. torchvision treats each form differently, so the rules do too."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import PIL.Image
import torch
from torchvision import tv_tensors

from ..kernels.parameters import Singles
from ..memory.buffers import Layout

MASK_DTYPES = torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32

Fields = tuple[str, ...]  # The names of the values that each step takes as its arguments.
IMAGE, IMAGE_AND_MASK = ("image",), ("image", "mask")


class Stage(IntEnum):
    """Some steps are applied to the finished output, which limits what may follow them."""

    OPEN = 0
    PADDED = 1  # With a value that no level stands for. Crops and flips may follow.
    PATCHED = 2  # Conversions and Normalize may follow.
    ROUNDED = 3  # To 16-bit floats. The same may follow.
    FINISHED = 4


class Interleaved:
    """As a container, it stands for an H×W×C numpy.ndarray of levels, which a step that runs as written takes."""


class ImageField(NamedTuple):
    """Kernels work on levels from 0 to 255 throughout. A float image is ``level * scale + shift``.

    ``scale`` and ``shift`` have three values, even for a grey image.
    """

    channels: int
    container: type = PIL.Image.Image  # Or torch.Tensor, tv_tensors.Image, or a C×H×W numpy.ndarray.
    dtype: torch.dtype = torch.uint8
    scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    def pil(self) -> bool:
        return self.container is PIL.Image.Image

    @property
    def mode(self) -> str:
        """As Pillow names it."""
        return "RGB" if self.channels == 3 else "L"

    @property
    def floating(self) -> bool:
        return self.dtype == torch.float32


class MaskField(NamedTuple):
    """The type in which a mask's ids are handed on."""

    dtype: torch.dtype = torch.int64
    axes: tuple[int, ...] = ()  # (1,) for a mask with a channel, as Mask makes of a PIL image.
    container: type = tv_tensors.Mask
    # Once it has become a tuple of smaller masks: each keeps one pixel in ``stride``, from ``offset`` on.
    reductions: tuple[tuple[int, int], ...] = ()  # (stride, offset)


@dataclass(frozen=True)
class Fill:
    """A number for each channel, in the units that the image had as ``image``. None stands for normal noise."""

    numbers: tuple[float, ...] | None
    image: ImageField
    per_pixel: bool = True  # Or the noise is one number for each channel.


class Finishing(NamedTuple):
    """What is done to the finished pixels."""

    stage: Stage = Stage.OPEN
    mean_image: Singles | None = None
    flat: bool = False
    # Functions of each float32 value and its channel alone, and the type that they leave.
    pointwise: tuple[Callable[[torch.Tensor], torch.Tensor], ...] = ()
    dtype: torch.dtype | None = None
    channels_last: bool = False

    def apply_pointwise(self, values: torch.Tensor) -> torch.Tensor:
        for function in self.pointwise:
            values = function(values)
        return values


class Form(NamedTuple):
    """The types and units of a sample's image and mask, but not their sizes."""

    image: ImageField
    mask: MaskField | None = None
    output: Finishing = Finishing()

    @property
    def fields(self) -> Fields:
        return IMAGE_AND_MASK if self.mask else IMAGE

    @property
    def dtype(self) -> torch.dtype:
        """Of the image as it is handed on."""
        return self.output.dtype or self.image.dtype

    def layouts(self, height: int, width: int) -> list[Layout]:
        """The shape and type of the image's tensor at this size, and then of each mask's."""
        layouts: list[Layout] = [((self.image.channels, height, width), self.dtype)]
        if self.mask:
            strides = [stride for stride, _ in self.mask.reductions] or [1]
            layouts += [((*self.mask.axes, height // step, width // step), self.mask.dtype) for step in strides]
        return layouts

    def with_image(self, **changes: Any) -> "Form":
        return self._replace(image=self.image._replace(**changes))

    def with_mask(self, **changes: Any) -> "Form":
        return self._replace(mask=self.mask and self.mask._replace(**changes))

    def at(self, stage: Stage, **changes: Any) -> "Form":
        return self._replace(output=self.output._replace(stage=stage, **changes))


def form_of(value: Any, fields: Fields) -> Form | None:
    """The form of an image, or of an image and its mask. None if the kernels can't take it."""
    if fields != IMAGE and not (isinstance(value, tuple | list) and len(value) == len(fields)):
        return None
    image = value if fields == IMAGE else value[0]
    if isinstance(image, PIL.Image.Image) and image.mode in ("RGB", "L"):
        container, channels, size = PIL.Image.Image, len(image.mode), (image.height, image.width)
    elif type(image) in (torch.Tensor, tv_tensors.Image) and image.dtype == torch.uint8 and image.ndim == 3:
        container, channels, size = type(image), len(image), image.shape[1:]
    else:
        return None
    if channels not in (1, 3) or 0 in size or not getattr(image, "is_cpu", True):
        return None
    if fields == IMAGE:
        return Form(ImageField(channels, container))
    mask = value[1]
    whole = type(mask) is tv_tensors.Mask and mask.dtype in MASK_DTYPES and not mask.is_floating_point()
    if not (whole and mask.is_cpu and mask.shape in (size, (1, *size))):
        return None
    if mask.dtype == torch.int64 and not -(2**31) <= mask.numpy().min() <= mask.numpy().max() < 2**31:
        return None  # The kernels move four bytes a pixel at most.
    return Form(ImageField(channels, container), MaskField(mask.dtype, tuple(mask.shape[:-2])))
