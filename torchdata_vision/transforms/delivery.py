"""What a source's ``dtype=`` and ``memory_format=`` add to the end of its transform."""

import copy
from collections.abc import MutableMapping
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

HALVES = torch.float16, torch.bfloat16


class Delivery(v2.Transform):
    """Converts the images in a finished sample. Of an image and its mask, ``paired``, only the first is one."""

    def __init__(self, dtype: torch.dtype | None, channels_last: bool, paired: bool = False) -> None:
        super().__init__()
        self.dtype, self.channels_last, self.paired = dtype, channels_last, paired

    def forward(self, value: Any) -> Any:
        found: list[torch.Tensor] = []
        converted = self.converted(value) if isinstance(value, torch.Tensor) else self._within(value, found)
        if not (found or isinstance(value, torch.Tensor)):
            raise self._unfit(f"a {type(value).__name__} with no image tensor")
        return converted

    def _within(self, value: Any, found: list[torch.Tensor]) -> Any:
        if type(value) in (torch.Tensor, tv_tensors.Image) and value.ndim >= 3 and self._may_be_image(value):
            found.append(value)
            return self.converted(value)
        if isinstance(value, MutableMapping):
            converted = copy.copy(value)
            converted.update(
                {key: self._within(value[key], found) for key in value if key == "image" or not self.paired}
            )
            return converted
        if not isinstance(value, tuple | list):
            return value
        count = 1 if self.paired and value and not isinstance(value[0], tuple | list) else len(value)
        members = [*(self._within(member, found) for member in value[:count]), *value[count:]]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)

    def _may_be_image(self, tensor: torch.Tensor) -> bool:
        """Whole numbers beside the images are ids or flags."""
        return tensor.is_floating_point() or tensor.dtype == torch.uint8

    def converted(self, image: torch.Tensor) -> torch.Tensor:
        """One image, in the type and layout that are asked for."""
        if (self.dtype and not image.is_floating_point()) or (self.channels_last and image.ndim != 3):
            raise self._unfit(f"a {image.dtype} tensor of shape {tuple(image.shape)}")
        plain = image.as_subclass(torch.Tensor)
        if self.channels_last:
            plain = plain.permute(1, 2, 0).to(self.dtype or image.dtype).contiguous().permute(2, 0, 1)
        else:
            plain = plain.to(self.dtype)
        return plain.as_subclass(tv_tensors.Image) if isinstance(image, tv_tensors.Image) else plain

    def _unfit(self, result: str) -> TypeError:
        needed = f"a {'float ' * bool(self.dtype)}{'(C, H, W) ' * self.channels_last}tensor"
        return TypeError(
            f"The data set has {self}, which needs each image as {needed}, but its transform gives {result}. "
            "End the transform with ToImage() and ToDtype(torch.float32, scale=True), or leave the keyword out."
        )

    def __repr__(self) -> str:
        keywords = f"dtype={self.dtype}" * bool(self.dtype), "memory_format=torch.channels_last" * self.channels_last
        return ", ".join(filter(None, keywords))
