"""The steps inside a transform, for checks of their settings."""

from collections.abc import Iterator
from typing import Any

import torch


def steps_in(transform: Any) -> Iterator[Any]:
    """Yield a transform and each step that it holds, at any depth.

    Steps are found where torchvision and Albumentations keep them: in the attributes ``transforms`` and ``compose``,
    and as child modules. What a function calls is not found.
    """
    waiting, seen = [transform], set()
    while waiting:
        step = waiting.pop()
        if isinstance(step, list | tuple):
            waiting += reversed(step)
        elif step is not None and id(step) not in seen:
            seen.add(id(step))
            yield step
            attributes = getattr(step, "__dict__", {})
            waiting += attributes.get("transforms"), attributes.get("compose")
            if isinstance(step, torch.nn.Module):
                waiting.append(list(step.children()))
