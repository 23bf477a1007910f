"""The hooks that have a pipeline's closing ``Normalize`` and ``ToTensorV2`` write straight into the batch.

The library still calls each step, so it draws the numbers that it always does.
"""

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._compat import tensor_objects
from .._compat.assumptions import assumption
from ..lazy import value_tables
from ..lazy.contents import Contents
from ..lazy.jobs import Picture
from ..lazy.recording import Recording, is_left_to_pillow
from ..lazy.tensors import lazy_tensor, view_of
from ..lazy.trace import Trace
from .hook import Hook
from .recorded import is_recording


@dataclass
class _Closing:
    """The last two steps of the pipeline that is running, and the lazy tensor that passes from one to the other."""

    normalize: Any = None
    to_tensor: Any = None
    tensor: torch.Tensor | None = None


_closing: ContextVar[_Closing | None] = ContextVar("closing", default=None)


def _closing_steps(library: Any, compose: Any) -> _Closing | None:
    steps = list(getattr(compose, "transforms", ())[-2:])
    kinds = [
        type(step) if step.p >= 1 and "apply" not in vars(step) and not step.replay_mode else None for step in steps
    ]
    if kinds != [library.Normalize, library.pytorch.ToTensorV2] or steps[0].normalization != "standard":
        return None
    return None if any(step is steps[0] for step in compose.transforms[:-2]) else _Closing(*steps)


def _composing(library: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(compose: Any, *arguments: Any, **data: Any) -> Any:
        if not is_recording():
            return original(compose, *arguments, **data)
        token = _closing.set(_closing_steps(library, compose) if _gives_the_same_tensor() else None)
        try:
            return original(compose, *arguments, **data)
        finally:
            _closing.reset(token)

    return call


def _applying(original: Callable[..., Any]) -> Callable[..., Any]:
    """``Normalize`` leaves the image as it is, and ``ToTensorV2`` gives the lazy tensor that the two would make."""

    @functools.wraps(original)
    def apply(step: Any, params: Any, *arguments: Any, **data: Any) -> Any:
        closing = _closing.get() or _Closing()
        if step is closing.normalize and (tensor := _normalized(step, data.get("image"))) is not None:
            closing.tensor = tensor
            return original(step, params, *arguments, **data | {"image": None}) | {"image": data["image"]}
        if step is closing.to_tensor and closing.tensor is not None:
            return original(step, params, *arguments, **data | {"image": None}) | {"image": closing.tensor}
        return original(step, params, *arguments, **data)

    return apply


def _normalized(step: Any, image: Any) -> torch.Tensor | None:
    if type(image) is not np.ndarray or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        return None
    if is_left_to_pillow(image.shape[:2]) or not tensor_objects.can_be_lazy():
        return None
    numbers = (tuple(np.ravel(each).tolist()) for each in (step.mean_np, step.denominator))
    if (table := value_tables.levels(3).then(_on_table, step, *numbers)) is None:
        return None
    contents = Contents.of([Picture(Trace.of_array(image.copy(), "RGB"), table)], interleaved=True)
    return lazy_tensor(contents, torch.Tensor, "Albumentations' Normalize and ToTensorV2")


def _on_table(levels: torch.Tensor, step: Any, *settings: Any) -> torch.Tensor:
    """The ``settings`` make the table be worked out again after an edit of the step."""
    return torch.from_numpy(step.apply(levels.permute(1, 2, 0).numpy().copy())).permute(2, 0, 1).contiguous()


@assumption("Albumentations", "the recording of Normalize and ToTensorV2")
def _gives_the_same_tensor() -> bool:
    library = sys.modules["albumentations"]
    compose = library.Compose([library.Normalize(), library.pytorch.ToTensorV2()], seed=0)
    image = (np.arange(230 * 240 * 3) % 251).astype(np.uint8).reshape(230, 240, 3)
    expected = compose(image=image)["image"]
    with Recording():
        ours = compose(image=image)["image"]
    return view_of(ours) is None or (torch.equal(ours, expected) and ours.stride() == expected.stride())


def hooks() -> list[Hook]:
    library = sys.modules["albumentations"]
    steps = library.Normalize, library.pytorch.ToTensorV2
    return [
        Hook(library.Compose, "__call__", functools.partial(_composing, library)),
        *(Hook(kind, "apply_with_params", _applying) for kind in steps if hasattr(kind, "apply_with_params")),
    ]
