"""Geometric steps of the presets and the Paddle recipes."""

from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

Parameters = dict[str, Any]


class RandomScale(v2.Transform):
    """Scale by a factor drawn uniformly from ``scale``. A mask is sampled at pixel centres, as the image is."""

    def __init__(self, scale: tuple[float, float]) -> None:
        super().__init__()
        if not 0 < scale[0] <= scale[1]:
            raise ValueError(f"scale is {scale}. Pass (smallest, largest), both above 0.")
        self.scale = tuple(scale)

    def make_params(self, flat_inputs: list[Any]) -> Parameters:
        factor = torch.empty(1).uniform_(*self.scale).item()
        return {"size": [int(side * factor) for side in v2.query_size(flat_inputs)]}

    def transform(self, value: Any, params: Parameters) -> Any:
        if not isinstance(value, tv_tensors.Mask):
            return functional.resize(value, params["size"])
        # As a plain tensor: older torchvision samples a Mask's corners whatever it is asked for.
        plain = value.as_subclass(torch.Tensor)[None]
        return tv_tensors.Mask(functional.resize(plain, params["size"], InterpolationMode.NEAREST_EXACT)[0])


class PadTo(v2.Transform):
    """Pad with zeros up to a square of ``size``: at the bottom and right, or all round if ``centred``."""

    def __init__(self, size: int, *, centred: bool = False, mask_fill: int = 255) -> None:
        super().__init__()
        self.size, self.centred, self.mask_fill = size, centred, mask_fill

    def transform(self, value: Any, params: Parameters) -> Any:
        height, width = (max(self.size - side, 0) for side in functional.get_size(value))
        top, left = (height // 2, width // 2) if self.centred else (0, 0)
        fill = self.mask_fill if isinstance(value, tv_tensors.Mask) else 0
        return functional.pad(value, [left, top, width - left, height - top], fill)


class FlooredCenterCrop(v2.Transform):
    """A central square whose odd margins are rounded down. A smaller image is centred on zeros."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def transform(self, value: Any, params: Parameters) -> Any:
        top, left = (int((side - self.size) / 2) for side in functional.get_size(value))
        return functional.crop(value, top, left, self.size, self.size)


class RandomWholeRotation(v2.Transform):
    """Rotate by a whole number of degrees from ``low`` to ``high - 1``, nearest, on zeros."""

    def __init__(self, low: int, high: int) -> None:
        super().__init__()
        self.low, self.high = low, high

    def make_params(self, flat_inputs: list[Any]) -> Parameters:
        return {"angle": int(torch.randint(self.low, self.high, ()))}

    def transform(self, value: Any, params: Parameters) -> Any:
        return functional.rotate(value, params["angle"])
