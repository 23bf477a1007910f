"""An Albumentations pipeline as a torchvision step. The library itself is never imported here."""

import random
from functools import cached_property
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors
from torchvision.transforms import v2

_EXACT_IN_FLOAT32 = 2**24


class Albumentations(v2.Transform):
    """Run ``albumentations.Compose([...])`` on an image, or on an image and its ``Mask``.

    The image is a PIL image or a (C, H, W) tensor. It comes back as a (C, H, W) ``tv_tensors.Image`` of the dtype that
    the pipeline gives, with or without ``ToTensorV2``. The mask keeps its dtype.

    Albumentations has generators of its own, of which every forked worker would get the same copy. Each call seeds
    them from torch's global generator, so the pipeline's ``seed=`` has no effect.
    """

    def __init__(self, compose: Any) -> None:
        super().__init__()
        if not (callable(compose) and hasattr(compose, "set_random_state")):
            raise TypeError(f"compose is a {type(compose).__name__}. Pass a Compose([...]) of Albumentations 2.")
        self.compose = compose

    def forward(self, *inputs: Any) -> Any:
        values = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs
        if not self._takes(values):
            raise TypeError(
                f"Albumentations got {', '.join(type(value).__name__ for value in values)}. It takes a PIL image or a"
                " (C, H, W) tensor, optionally followed by an (H, W) tv_tensors.Mask."
            )
        image, *masks = values
        self._seed()
        if not masks:
            return self._image(self.compose(image=self._pixels(image))["image"])
        result = self.compose(image=self._pixels(image), mask=as_floats(masks[0].numpy()))
        return self._image(result["image"]), self._mask(result["mask"], masks[0].dtype)

    def _takes(self, values: Any) -> bool:
        masks = all(isinstance(mask, tv_tensors.Mask) and mask.ndim == 2 for mask in values[1:])
        return len(values) in (1, 2) and self._is_image(values[0]) and masks

    def _is_image(self, image: Any) -> bool:
        plain = type(image) in (torch.Tensor, tv_tensors.Image)
        return isinstance(image, PIL.Image.Image) or (plain and image.ndim == 3)

    @cached_property
    def _generators(self) -> tuple[np.random.Generator, random.Random]:
        """Kept, since making them for each sample would cost a tenth of a cached epoch."""
        return np.random.Generator(np.random.PCG64(0)), random.Random(0)

    def _seed(self) -> None:
        of_numpy, of_python = self._generators
        of_python.seed(int(torch.empty((), dtype=torch.int64, device="cpu").random_()))
        state = {"state": of_python.getrandbits(128), "inc": of_python.getrandbits(128) | 1}
        of_numpy.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        # Not set_random_seed, which gives every step the same numbers: two flips would always happen together.
        self.compose.set_random_state(of_numpy, of_python)

    def _pixels(self, image: Any) -> NDArray[Any]:
        """A copy, channels last: a step may write into what it is given."""
        return np.array(image) if isinstance(image, PIL.Image.Image) else image.numpy().transpose(1, 2, 0).copy()

    def _image(self, result: Any) -> Any:
        if isinstance(result, np.ndarray):
            result = torch.from_numpy(np.atleast_3d(result).transpose(2, 0, 1).copy())
        return tv_tensors.Image(result)

    def _mask(self, result: Any, dtype: torch.dtype) -> Any:
        ids = torch.from_numpy(result.copy()) if isinstance(result, np.ndarray) else result
        rounded = ids.round() if ids.is_floating_point() and not dtype.is_floating_point else ids
        return tv_tensors.Mask(rounded.to(dtype))

    def extra_repr(self) -> str:
        return ", ".join(type(step).__name__ for step in getattr(self.compose, "transforms", [self.compose]))


class Part(Albumentations):
    """Some or all of a pipeline's steps, as a plan runs them. It also takes an (H, W, C) array.

    ``bare`` returns what the library does. ``from_pil`` says that the pipeline began with a PIL image, whose grey
    pixels have two axes. ``followed`` says that another part takes the result, and copies it.
    """

    def __init__(self, compose: Any, *, bare: bool = False, from_pil: bool = False, followed: bool = False) -> None:
        super().__init__(compose)
        self.bare, self.from_pil, self.followed = bare, from_pil, followed

    def _is_image(self, image: Any) -> bool:
        return isinstance(image, np.ndarray) or super()._is_image(image)

    def _pixels(self, image: Any) -> NDArray[Any]:
        pixels = image if isinstance(image, np.ndarray) else super()._pixels(image)
        return pixels[:, :, 0] if self.from_pil and pixels.shape[2:] == (1,) else pixels

    def _image(self, result: Any) -> Any:
        if self.followed and isinstance(result, np.ndarray):
            return torch.from_numpy(np.require(np.atleast_3d(result), requirements=["C", "W"]).transpose(2, 0, 1))
        return result if self.bare else super()._image(result)

    def _mask(self, result: Any, dtype: torch.dtype) -> Any:
        mask = super()._mask(result, dtype)
        if not self.bare:
            return mask
        return mask.numpy() if isinstance(result, np.ndarray) else mask.as_subclass(torch.Tensor)

    def __repr__(self) -> str:
        return f"Albumentations({self.extra_repr()})"


def is_bare(transform: Any) -> bool:
    """Whether it is one of the library's own pipelines or steps, which take their pictures by keyword."""
    return any(kind.__module__.startswith("albumentations.core.") for kind in type(transform).__mro__)


def adapted(transform: Any) -> Any:
    return Part(transform, bare=True) if is_bare(transform) else transform


def as_floats(ids: NDArray[Any]) -> NDArray[Any]:
    """Some OpenCV functions refuse wide integers, and uint8 can't hold a fill of -1. All of them take float32."""
    exact = ids.dtype.kind == "f" or max(-int(ids.min()), int(ids.max())) <= _EXACT_IN_FLOAT32
    return ids.astype(np.float32 if exact else np.int32)
