"""Steps that give the same pixels every time. The library runs them, so only their sizes are worked out here."""

import copy
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....kernels.parameters import Bytes, Integers
from ....ops.library import LibraryCall
from ....ops.op import OpList
from ...rule import qualified_name

TOO_SMALL = "less than the crop. Resize first, or pass pad_if_needed=True"

_NEAREST = 0, 6  # OpenCV's INTER_NEAREST and INTER_NEAREST_EXACT.
_NO_SETTINGS = "p", "params", "processors", "seed", "random_generator", "py_random", "invalid_args", "invocation_key"
_ID_DTYPES = {1: "u1", 2: "<u2", 4: "<i4"}  # By a mask's bytes a pixel.


def _given(step: Any, sizes: Integers) -> Integers:
    return np.full_like(sizes, (step.height, step.width))


def _scaled(step: Any, sizes: Integers, side: Callable[..., Integers]) -> Integers:
    scaled: Integers = np.rint(sizes * (int(step.max_size) / side(sizes, 1))[:, None]).astype(np.int64)
    return np.maximum(scaled, 1)


def _padded(step: Any, sizes: Integers) -> Integers:
    least, divisors = (
        (step.min_height or 0, step.min_width or 0),
        (step.pad_height_divisor or 1, step.pad_width_divisor or 1),
    )
    padded: Integers = np.maximum(sizes + -sizes % np.array(divisors), least)
    return padded


SIZES: dict[str, Callable[[Any, Integers], Integers]] = {
    "albumentations.augmentations.geometric.resize.Resize": _given,
    "albumentations.augmentations.geometric.resize.SmallestMaxSize": partial(_scaled, side=np.min),
    "albumentations.augmentations.geometric.resize.LongestMaxSize": partial(_scaled, side=np.max),
    "albumentations.augmentations.geometric.pad.PadIfNeeded": _padded,
    "albumentations.augmentations.crops.transforms.CenterCrop": _given,
}


class FixedStep:
    def __init__(self, step: Any) -> None:
        self._step = copy.copy(step)
        self._generators = np.random.default_rng(0), random.Random(0)
        self._step.set_random_state(*self._generators)
        self._sizes = partial(SIZES[qualified_name(type(step))], step)

    @classmethod
    def of(cls, step: Any, masked: bool) -> "FixedStep | None":
        if qualified_name(type(step)) not in SIZES or "random" in (
            getattr(step, "position", ""),
            getattr(step, "pad_position", ""),
        ):
            return None
        if step.p < 1 or (masked and (blends_ids(step) or getattr(step, "fill_mask", 0) not in range(256))):
            return None
        size = getattr(step, "height", 32) + 5, getattr(step, "width", 32) + 21
        try:
            fixed = cls(step)
            fixed._image(np.zeros((*size, 3), np.uint8), *fixed._sizes(np.array([size]))[0].tolist())
        except Exception:  # Other settings, or another version. The step itself may well be right.
            return None
        return None if fixed._has_drawn() else fixed

    def _has_drawn(self) -> bool:
        of_numpy, of_python = self._generators
        return (of_numpy.random(), of_python.random()) != (np.random.default_rng(0).random(), random.Random(0).random())

    @property
    def key(self) -> str:
        names = sorted(name for name in vars(self._step) if name[0] != "_" and name not in _NO_SETTINGS)
        settings = ", ".join(f"{name}={getattr(self._step, name)}" for name in names)
        library, opencv = (sys.modules[name].__version__ for name in ("albumentations", "cv2"))
        return f"albumentations {library} {type(self._step).__name__}({settings}, OpenCV {opencv})"

    def record(self, ops: OpList) -> None:
        sizes = self._sizes(ops.sizes)
        if not getattr(self._step, "pad_if_needed", True):
            ops.require(ops.sizes >= sizes, TOO_SMALL)
        ops.add(LibraryCall(type(self._step).__name__, self._image, self._mask, sizes, sizes))

    def _image(self, pixels: Bytes, height: int, width: int) -> Bytes:
        result = self._step(image=pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)["image"]
        return checked(self._step, np.atleast_3d(result), (height, width, pixels.shape[2]))

    def _mask(self, pixels: Bytes, height: int, width: int) -> Bytes:
        result = on_ids(lambda ids: self._step(image=np.zeros(ids.shape, np.uint8), mask=ids)["mask"], pixels)
        return checked(self._step, result, (height, width, pixels.shape[2]))


def blends_ids(step: Any) -> bool:
    is_nearest = getattr(step, "mask_interpolation", 0) in _NEAREST
    return not is_nearest or getattr(step, "area_for_downscale", "") == "image_mask"


def on_ids(function: Callable[[Any], Any], pixels: Bytes) -> Bytes:
    """What a function of H×W ids makes of a mask whose channels are its ids' bytes."""
    ids = pixels.view(_ID_DTYPES[pixels.shape[2]])[:, :, 0]
    result: Bytes = function(ids.copy()).astype(ids.dtype)[:, :, None].view(np.uint8)
    return result


def checked(step: Any, result: Bytes, shape: tuple[int, int, int]) -> Bytes:
    """The kernels would read past a smaller one."""
    if result.shape != shape or result.dtype != np.uint8:
        raise RuntimeError(f"{step} gave {result.dtype} of shape {result.shape}, not {shape}. Pass fuse=False.")
    return result
