"""The two steps that nearly every recipe has, with torchvision's very draws in half of its time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
import torchvision
from torch.overrides import TorchFunctionMode
from torchvision.transforms import v2

from .._compat import step_settings
from .._compat.assumptions import assumption
from ..planning.choices import TRIES

_FILTERS = {"nearest": 0, "bilinear": 2, "bicubic": 3}


def _resized_crop(step: Any, image: PIL.Image.Image) -> Any:
    resample = _FILTERS.get(getattr(step.interpolation, "value", step.interpolation))
    if resample is None or len(step.size) != 2 or step.antialias is False:
        return step(image)
    (width, height), number, log_ratio = image.size, torch.empty(1), step_settings.log_ratio(step)
    for _ in range(TRIES):
        area = height * width * number.uniform_(*step.scale).item()
        ratio = number.uniform_(*log_ratio).exp_().item()
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < high <= height:
            top, left = torch.randint(height - high + 1, ()).item(), torch.randint(width - wide + 1, ()).item()
            break
    else:  # The largest central box whose ratio is in range.
        wide = round(height * max(step.ratio)) if width / height > max(step.ratio) else width
        high = round(width / min(step.ratio)) if width / height < min(step.ratio) else height
        top, left = (height - high) // 2, (width - wide) // 2
    return image.crop((left, top, left + wide, top + high)).resize((step.size[1], step.size[0]), resample)


def _flip(step: Any, image: PIL.Image.Image) -> Any:
    if step.p != 0.5:  # torch rounds any other to the type of its draw before it compares them.
        return step(image)
    return image if torch.rand(()).item() >= 0.5 else image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)


QUICK: dict[type, Callable[[Any, PIL.Image.Image], Any]] = {
    v2.RandomResizedCrop: _resized_crop,
    v2.RandomHorizontalFlip: _flip,
}


class _DrawingApart(TorchFunctionMode):
    """Within it, this thread draws from a generator of its own. Others may be using the global one."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = func in (torch.rand, torch.randint, torch.Tensor.uniform_)
        return func(*args, **(kwargs or {}), **({"generator": self.generator} if draws else {}))


@assumption(f"torchvision {torchvision.__version__}", "the quick form of RandomResizedCrop and RandomHorizontalFlip")
def are_torchvisions() -> bool:
    """They give the installed steps' pictures, and leave the generator where those do."""
    image = PIL.Image.fromarray((np.arange(17 * 29).reshape(17, 29) ** 2 % 251).astype(np.uint8))
    steps = [v2.RandomResizedCrop((5, 7)), v2.RandomHorizontalFlip()] * 4 + [v2.RandomResizedCrop(5, scale=(2, 3))]
    results = []
    for quick in False, True:
        with _DrawingApart() as apart:
            pictures = [QUICK[type(step)](step, image) if quick else step(image) for step in steps]
        results.append([[each.tobytes() for each in pictures], apart.generator.get_state().tolist()])
    return results[0] == results[1]
