"""The hooks that keep a mask's ids from being blended by v2's steps."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch

from ..lazy import masks
from .hook import Hook, Hooks

_has_masks = ContextVar("has_masks", default=False)


def _minding_masks(call: Callable[..., Any]) -> Callable[..., Any]:
    def call_step(step: Any, *inputs: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or keywords or not _has_masks.get():
            return call(step, *inputs, **keywords)
        return masks.call_step(call, step, *inputs)

    return call_step


_mask_hooks = Hooks(lambda: [Hook(kind, "forward", _minding_masks) for kind in masks.classes_with_a_forward()])


@contextlib.contextmanager
def keeping_mask_ids() -> Iterator[None]:
    """Within this, v2's steps know a mask that is a PIL image for what it is."""
    token = _has_masks.set(True)
    try:
        with _mask_hooks:
            yield
    finally:
        _has_masks.reset(token)
