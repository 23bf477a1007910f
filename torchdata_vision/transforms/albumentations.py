"""An Albumentations pipeline as a torchvision step. The library itself is never imported here."""

import inspect
import random
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import DTypeLike, NDArray
from torchvision import tv_tensors
from torchvision.transforms import v2

from . import albumentations_windows as windows
from .albumentations_seeds import next_seed, share_counter, start_counting
from .albumentations_targets import Target
from .nested import steps_in

_ID_TYPES: tuple[Any, ...] = np.uint8, np.uint16, np.int16, np.int32, np.int64  # OpenCV often refuses the widest.


class Albumentations(v2.Transform):
    """Run a pipeline of Albumentations among torchvision v2's steps. A data set also takes the pipeline by itself.

    It takes a PIL image or a (C, H, W) tensor. That comes back as a (C, H, W) ``tv_tensors.Image`` of the dtype that
    the pipeline gives, with or without ``ToTensorV2``.

    The image may be followed by a ``Mask``, or by a dict that holds ``BoundingBoxes``, ``KeyPoints`` or a ``Mask``, as
    `CocoDetection` gives it. A mask comes back in its own dtype. The pipeline gets an int64 mask in the narrowest type
    that holds its ids and every ``fill_mask``, which is usually uint8.

    Args:
        compose: An ``albumentations.Compose``. Each call has new draws, in every worker and epoch. They follow its
            ``seed=``, or else torch's.
    """

    mask_dtype: DTypeLike = np.uint8  # The type in which an int64 mask is handed over, if it fits.

    def __init__(self, compose: Any) -> None:
        super().__init__()
        if not (callable(compose) and hasattr(compose, "set_random_state")):
            raise TypeError(f"compose is a {type(compose).__name__}. Pass a Compose([...]) of Albumentations 2.")
        self.compose = compose
        start_counting(compose)

    def forward(self, *inputs: Any) -> Any:
        values = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs
        if not self._takes(values):
            raise TypeError(
                f"Albumentations got {', '.join(type(value).__name__ for value in values)}. It takes a PIL image or a"
                " (C, H, W) tensor, optionally followed by an (H, W) tv_tensors.Mask or a dict of targets."
            )
        image, *others = values
        if not others:
            return self._image(self._run(image, dict)["image"])
        if isinstance(mask := others[0], tv_tensors.Mask):
            result = self._run(image, lambda: {"mask": self._ids(mask.numpy())})
            return self._image(result["image"]), self._mask(result["mask"], mask.dtype)
        target = Target(others[0], self.compose)
        made = (result := self._run(image, target.for_library))["image"]
        height, width = made.shape[:2] if isinstance(made, np.ndarray) else made.shape[-2:]
        return self._image(made), target.from_library(result, (height, width))

    def _run(self, image: Any, keywords: Callable[[], dict[str, Any]]) -> Any:
        """The pipeline's result. Of a PIL image, a leading random crop is given only the pixels that it will take."""
        seed = self._next_seed()
        if seed is not None and isinstance(image, PIL.Image.Image) and windows.leading_crop(self.compose):
            self._start_from(seed)
            if box := windows.foresee(self.compose, image.size):
                self._start_from(seed)
                result = self.compose(image=windows.window_in_place(image, box), **keywords())
                if windows.was_drawn(self.compose, box):
                    return result
        if seed is not None:
            self._start_from(seed)
        return self.compose(image=self._pixels(image), **keywords())

    def _takes(self, values: Any) -> bool:
        others = all(
            isinstance(each, Mapping) or (isinstance(each, tv_tensors.Mask) and each.ndim == 2) for each in values[1:]
        )
        return len(values) in (1, 2) and self._is_image(values[0]) and others

    def _is_image(self, image: Any) -> bool:
        plain = type(image) in (torch.Tensor, tv_tensors.Image)
        return isinstance(image, PIL.Image.Image) or (plain and image.ndim == 3)

    @cached_property
    def _generators(self) -> tuple[np.random.Generator, random.Random]:
        """Kept, since making them for each sample would cost a tenth of a cached epoch."""
        return np.random.Generator(np.random.PCG64(0)), random.Random(0)

    def _next_seed(self) -> int | None:
        return next_seed(self.compose)

    def _start_from(self, seed: int) -> None:
        of_numpy, of_python = self._generators
        of_python.seed(seed)
        state = {"state": of_python.getrandbits(128), "inc": of_python.getrandbits(128) | 1}
        of_numpy.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        # Not set_random_seed, which gives every step the same numbers: two flips would always happen together.
        self.compose.set_random_state(of_numpy, of_python)

    def _pixels(self, image: Any) -> NDArray[Any]:
        """A copy, channels last: a step may write into what it is given."""
        return np.array(image) if isinstance(image, PIL.Image.Image) else image.numpy().transpose(1, 2, 0).copy()

    def _ids(self, mask: NDArray[Any]) -> NDArray[Any]:
        """A copy in the stored type, or in a wider one where an id or a step's ``fill_mask`` needs that."""
        if mask.dtype.kind == "f":
            return mask.copy()
        fills = (getattr(step, "fill_mask", None) for step in steps_in(self.compose))
        values = [value for fill in fills for value in (fill if isinstance(fill, tuple | list) else [fill])]
        needed = [int(mask.min()), int(mask.max()), *(int(value) for value in values if value is not None)]
        stored = np.dtype(self.mask_dtype if mask.dtype in (np.int64, bool) else mask.dtype)
        if stored.kind == "f":
            return mask.astype(stored)
        limits: list[Any] = [np.iinfo(dtype) for dtype in (stored, *_ID_TYPES)]
        return mask.astype(next(each.dtype for each in limits if each.min <= min(needed) and max(needed) <= each.max))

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
    """A bare pipeline as a step that takes its pictures by position. Any other transform is returned as it is."""
    return Part(transform, bare=True) if is_bare(transform) else transform


def prepare_seeds(transform: Any) -> None:
    """Let the ``seed=`` of each pipeline in ``transform`` cover the workers that start from now on."""
    for step in filter(is_bare, steps_in(transform)):
        start_counting(step)


def with_steps(compose: Any, steps: list[Any]) -> Any:
    """A new ``Compose`` of ``steps``, with the options and the sequence of seeds of ``compose``.

    A copy with other ``transforms`` won't do: AlbumentationsX runs the steps that its constructor was given.
    """
    # mask_interpolation was written into the steps when the whole was made, and they may have been edited since.
    names = inspect.signature(type(compose)).parameters.keys() - {"transforms", "mask_interpolation"}
    options = {name: getattr(compose, name) for name in names if hasattr(compose, name)}
    if "telemetry" in options:
        options["telemetry"] = False  # Or each worker would report its parts to the library's makers.
    part = type(compose)(steps, **options)
    share_counter(compose, part)
    return part
