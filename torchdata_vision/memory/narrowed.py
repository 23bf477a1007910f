"""Tensors that travel in a narrow type, and get their own on the device."""

import math
from collections import UserDict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from . import buffers
from .collation import is_ordinary
from .nests import map_leaves, moves_itself
from .storages import SMALL

# True while a batch is made whose loader will `widen` it before any code of the user's sees it.
is_wanted = ContextVar("narrowing", default=False)

_CPU_PART = 1 << 17  # Values that a CPU converts at once, so that they stay in its cache between the steps.


class Rectangle(NamedTuple):
    """Finished values that are written over one picture of a batch."""

    box: tuple[int, int, int, int]  # Top, left, bottom and right.
    values: NDArray[Any]  # C×H×W, where an axis may have length 1. int16 holds the bits of bfloat16.


class _Patch(NamedTuple):
    """Where a `Rectangle` goes, and the shape of its values."""

    picture: int
    box: tuple[int, int, int, int]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Narrowed:
    """Stands for a tensor of ``dtype``, with the shape, strides and class of ``levels``.

    Attributes:
        levels: Ids, or the levels of pictures whose channels are on the third axis from the end.
        scaling: 2×C×1×1, a factor and what is then added. Or there is a ``table``, or the values are the levels.
        table: C×256, the value of each level.
        patch_values: Those of all ``patches``, flat, so that they travel as one tensor.
    """

    levels: torch.Tensor
    dtype: torch.dtype
    scaling: torch.Tensor | None = None
    table: torch.Tensor | None = None
    patches: Sequence[_Patch] = ()
    patch_values: torch.Tensor | None = None

    def patched(self, rectangles: Sequence[Sequence[Rectangle]]) -> Self:
        """With these rectangles, which has a list for each picture."""
        every = [(place, *rectangle) for place, own in enumerate(rectangles) for rectangle in own]
        if not every:
            return self
        flat = torch.from_numpy(np.concatenate([values for _, _, values in every], axis=None)).view(self.dtype)
        return replace(self, patches=[_Patch(at, box, values.shape) for at, box, values in every], patch_values=flat)

    def moved(self, move: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        """With each of its tensors passed through ``move``."""
        tensors = {name: each for name, each in vars(self).items() if isinstance(each, torch.Tensor)}
        moved: dict[str, Any] = {name: move(each) for name, each in tensors.items()}
        return replace(self, **moved)

    def pin_memory(self) -> Self:
        """DataLoader calls this."""
        return self.moved(torch.Tensor.pin_memory)

    def widen(self) -> torch.Tensor:
        """The tensor that it stands for, in new memory on the device of ``levels``. Its bits are the kernels'."""
        levels = self.levels.as_subclass(torch.Tensor)
        values = _empty_like(levels, self.dtype)
        step = max(len(levels) * _CPU_PART // levels.numel(), 1) if levels.is_cpu and levels.ndim > 3 else len(levels)
        for part, out in zip(levels.split(step), values.split(step)):
            self._convert(part, out)
        if self.patch_values is not None:
            pictures = values.view(-1, *values.shape[-3:])
            blocks = self.patch_values.split([math.prod(patch.shape) for patch in self.patches])
            for (place, (top, left, bottom, right), shape), block in zip(self.patches, blocks):
                pictures[place, :, top:bottom, left:right] = block.view(shape)
        return values.as_subclass(type(self.levels))

    def _convert(self, levels: torch.Tensor, out: torch.Tensor) -> None:
        if self.table is not None:
            starts = torch.arange(0, self.table.numel(), 256, dtype=torch.int32, device=levels.device)
            places = (levels + starts.view(-1, 1, 1)).reshape(-1)
            out.copy_(self.table.view(-1).index_select(0, places).view(levels.shape))
        else:
            out.copy_(levels)
        if self.scaling is not None:
            out.mul_(self.scaling[0]).add_(self.scaling[1])  # A fused multiply-add would round otherwise.


def _empty_like(levels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """``levels`` has no gaps. The CPU has no caching allocator, so its memory is recycled here."""
    if not levels.is_cpu:
        return torch.empty_like(levels, dtype=dtype)
    return buffers.allocate([((levels.numel(),), dtype)], outgoing=False)[0].as_strided(levels.shape, levels.stride())


def narrow_leaves(narrow: Callable[[Any], Narrowed | None], batch: Any) -> Any:
    """The batch with whatever ``narrow`` gives for a leaf. No `Narrowed` is put where the user's code could meet it."""

    def is_leaf(value: Any) -> bool:
        has_own_code = moves_itself(value) or hasattr(type(value), "pin_memory")
        return has_own_code or not isinstance(value, list | tuple | dict | UserDict)

    return map_leaves(lambda leaf: narrow(leaf) or leaf, batch, is_leaf)


def narrowed_ids(leaf: Any) -> Narrowed | None:
    """A large tensor of integers, such as a batch of masks, in the narrowest type that holds them."""
    ids = leaf.levels if isinstance(leaf, Narrowed) else leaf
    if not (isinstance(ids, torch.Tensor) and is_ordinary(ids) and ids.dtype in (torch.int32, torch.int64)):
        return None
    if ids.numel() <= SMALL or not ids.is_contiguous():
        return None
    lowest, highest = map(int, ids.aminmax())
    for dtype in torch.uint8, torch.int16:
        if torch.iinfo(dtype).min <= lowest and highest <= torch.iinfo(dtype).max:
            return Narrowed(ids.to(dtype), leaf.dtype)
    return None
