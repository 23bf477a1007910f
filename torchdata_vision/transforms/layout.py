"""Steps that arrange a tensor, or a mask, as a model expects it."""

from collections.abc import Sequence
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from .geometry import Parameters


class ReduceMask(v2.Transform):
    """Turn a mask into a tuple with one mask for each stride: the centre, or corner, of every whole cell."""

    _transformed_types = (tv_tensors.Mask,)

    def __init__(self, strides: Sequence[int], *, centres: bool = True) -> None:
        super().__init__()
        if not strides or min(strides) < 1:
            raise ValueError(f"strides is {strides}. Pass whole numbers from 1 up, such as (4, 8, 16).")
        self.strides, self.centres = tuple(strides), centres

    def transform(self, value: Any, params: Parameters) -> Any:
        def reduced(stride: int) -> Any:
            height, width = (side // stride for side in value.shape[-2:])
            offset = stride // 2 if self.centres else 0
            return tv_tensors.Mask(value[..., offset::stride, offset::stride][..., :height, :width].contiguous())

        return tuple(map(reduced, self.strides))


class _ImageStep(v2.Transform):
    _transformed_types = (lambda value: type(value) in (torch.Tensor, tv_tensors.Image),)


class ReorderChannels(_ImageStep):
    """Output channel c is input channel ``order[c]``: (2, 1, 0) turns RGB into BGR."""

    def __init__(self, order: Sequence[int]) -> None:
        super().__init__()
        self.order = tuple(order)

    def transform(self, value: Any, params: Parameters) -> Any:
        if max(self.order) >= value.shape[-3]:
            raise ValueError(f'The channel order {self.order} needs a colour image. Leave image_mode as "RGB".')
        return value[..., list(self.order), :, :].as_subclass(type(value))


class SubtractMeanImage(_ImageStep):
    """Subtract a float32 ``mean`` that has the image's shape."""

    def __init__(self, mean: torch.Tensor) -> None:
        super().__init__()
        self.mean = mean

    def transform(self, value: Any, params: Parameters) -> Any:
        return (value - self.mean).as_subclass(type(value))


class Flatten(_ImageStep):
    """Turn an image of ``shape`` (channels, height, width) into one dimension."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.shape = shape

    def transform(self, value: Any, params: Parameters) -> Any:
        return value.flatten()
