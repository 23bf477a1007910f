"""Leaves the conversion of a batch's lazy tensors to the device."""

from dataclasses import replace
from typing import Any

import torch

from ..memory.narrowed import Narrowed, narrow_leaves
from .jobs import Picture
from .tensors import lazy_tensor, view_of


def narrowed(batch: Any) -> Any:
    """The batch with a `Narrowed` for each lazy tensor that can be one. Call it while the batch is being recorded."""
    return narrow_leaves(_narrowed, batch)


def _narrowed(leaf: Any) -> Narrowed | None:
    view = view_of(leaf)
    if not (view and (pictures := view.pictures())) or view.window or view.contents.repeats_a_channel:
        return None
    conversion, *others = (picture.conversion(channels_last=False) for picture in pictures)
    if not conversion.can_wait or any(other.arithmetic != conversion.arithmetic for other in others):
        return None
    levels: list[Picture | torch.Tensor] = [picture.as_levels() for picture in pictures]
    contents = replace(view.contents, pictures=levels, layout=(view.shape[-3:], torch.uint8), tensors=[])
    tensor = lazy_tensor(contents, leaf.stands_for, "the conversion on the device", view.leading)
    return conversion.deferred(tensor).patched([picture.rectangles(conversion) for picture in pictures])
