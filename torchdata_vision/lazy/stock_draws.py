"""The few steps that nearly every recipe has, with torchvision's very draws in half of its time."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
import torchvision
from torch.overrides import TorchFunctionMode, has_torch_function
from torchvision import transforms as v1
from torchvision.transforms import functional, v2

from .._compat import step_settings
from .._compat.assumptions import assumption
from ..planning.choices import TRIES
from ..planning.rule import is_hooked

_FILTERS = {"nearest": 0, "bilinear": 2, "bicubic": 3}


@functools.lru_cache(64, typed=True)
def _logarithms(default_dtype: torch.dtype, *ratio: float) -> Any:
    return torch.tensor(ratio).log().tolist()


class _Cells(threading.local):
    """A float and an integer to draw into. Making a tensor costs several times as much as the draw."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.both = tuple(torch.empty(1, dtype=dtype, device="cpu") for dtype in (torch.float32, torch.int64))


_kept = _Cells()


def _cells() -> tuple[torch.Tensor, ...]:
    """New ones where a default type or device decides what torchvision draws."""
    is_usual = torch.get_default_dtype() is torch.float32 and not has_torch_function(both := _kept.both)
    return both if is_usual else (torch.empty(1), torch.empty(1, dtype=torch.int64))


def _draw_box(step: Any, width: int, height: int) -> tuple[int, int, int, int]:
    """A ``RandomResizedCrop``'s top, left, height and width."""
    number, whole = _cells()
    log_ratio = (
        step_settings.log_ratio(step) if isinstance(step, v2.Transform) else _logarithms(number.dtype, *step.ratio)
    )
    for _ in range(TRIES):
        area = height * width * number.uniform_(*step.scale).item()
        ratio = number.uniform_(*log_ratio).exp_().item()
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < high <= height:
            return int(whole.random_(height - high + 1).item()), int(whole.random_(width - wide + 1).item()), high, wide
    # The largest central box whose ratio is in range.
    wide = round(height * max(step.ratio)) if width / height > max(step.ratio) else width
    high = round(width / min(step.ratio)) if width / height < min(step.ratio) else height
    return (height - high) // 2, (width - wide) // 2, high, wide


def _resized_crop(step: Any, image: Any) -> Any:
    if not isinstance(image, PIL.Image.Image):
        box = _draw_box(step, *image.shape[:-3:-1])
        return step.transform(image, dict(zip(("top", "left", "height", "width"), box)))
    resample = _FILTERS.get(getattr(step.interpolation, "value", step.interpolation))
    if resample is None or len(step.size) != 2 or step.antialias is False:
        return step(image)
    top, left, high, wide = _draw_box(step, *image.size)
    return image.crop((left, top, left + wide, top + high)).resize((step.size[1], step.size[0]), resample)


def _v1_crop(step: Any, image: PIL.Image.Image) -> Any:
    if step.pad_if_needed:
        return step(image)
    padded = image if step.padding is None else functional.pad(image, step.padding, step.fill, step.padding_mode)
    (high, wide), (width, height) = step.size, padded.size
    if high > height or wide > width or (high, wide) == (height, width):
        return step(image)
    _, whole = _cells()
    top, left = whole.random_(height - high + 1).item(), whole.random_(width - wide + 1).item()
    return padded.crop((left, top, left + wide, top + high))


def _flip(step: Any, image: Any) -> Any:
    if step.p != 0.5:  # torch rounds any other to the type of its draw before it compares them.
        return step(image)
    if _cells()[0].uniform_().item() >= 0.5:
        return image
    is_pil = isinstance(image, PIL.Image.Image)
    return image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT) if is_pil else step.transform(image, {})


# Each takes a step and a PIL image. Those for v2 also take a lazy tensor.
QUICK: dict[type, Callable[[Any, Any], Any]] = {
    v2.RandomResizedCrop: _resized_crop,
    v2.RandomHorizontalFlip: _flip,
    v1.RandomResizedCrop: _resized_crop,
    v1.RandomHorizontalFlip: _flip,
    v1.RandomCrop: _v1_crop,
}


def _methods(kind: Any) -> tuple[Any, ...]:
    return (
        kind.forward,
        getattr(kind, "get_params", None),
        getattr(kind, "make_params", None),
        getattr(kind, "transform", None),
    )


_METHODS = {kind: _methods(kind) for kind in QUICK}


def is_quick(step: Any) -> bool:
    """Whether `QUICK` may stand in for it: neither it nor its class has been patched, and the self-test passes."""
    kind = type(step)
    return kind in QUICK and _methods(kind) == _METHODS[kind] and not is_hooked(step) and match_torchvision()


class DrawingApart(TorchFunctionMode):
    """Within it, this thread draws from a generator of its own. Others may be using the global one."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = func in (torch.rand, torch.randint, torch.Tensor.uniform_, torch.Tensor.random_)
        return func(*args, **(kwargs or {}), **({"generator": self.generator} if draws else {}))


@assumption(f"torchvision {torchvision.__version__}", "the quick form of RandomResizedCrop and its kin")
def match_torchvision() -> bool:
    """They give the installed steps' pictures, and leave the generator where those do."""
    image = PIL.Image.fromarray((np.arange(17 * 29).reshape(17, 29) ** 2 % 251).astype(np.uint8))
    steps = [v1.RandomCrop((9, 11), 2)]
    for kind in v1, v2:
        steps += [kind.RandomResizedCrop((5, 7)), kind.RandomHorizontalFlip()] * 3 + [kind.RandomResizedCrop(5, (2, 3))]
    results = []
    for quick in False, True:
        with DrawingApart() as apart:
            pictures = [QUICK[type(step)](step, image) if quick else step(image) for step in steps]
        results.append([[each.tobytes() for each in pictures], apart.generator.get_state().tolist()])
    return results[0] == results[1]
