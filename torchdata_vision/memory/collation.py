"""What ``default_collate`` does with our samples."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torchvision import tv_tensors

from .._compat import collate_rules
from . import buffers
from .storages import SMALL

_PLAIN = torch.Tensor, tv_tensors.Image, tv_tensors.Mask
_MOST_COLUMNS = 64  # A longer list holds tokens or the like.


@dataclass(frozen=True)
class Collated:
    """A finished batch, in place of its samples. No code of the user's ever sees one."""

    batch: Any


class Sample(tuple[Any, ...]):
    """A tuple whose tensors ``default_collate`` stacks into recycled memory. A copy is a plain tuple."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class ChannelsLastSample(Sample):
    """One whose images keep that layout when they are stacked. torch would undo it."""

    __slots__ = ()


if not TYPE_CHECKING and not collate_rules.can_be_extended():
    # torchvision's steps would pass over a subclass that isn't registered, and change nothing.
    Sample = ChannelsLastSample = tuple


def keeping_layout(samples: list[Any]) -> list[Any]:
    return [ChannelsLastSample(each) if type(each) in (tuple, Sample) else each for each in samples]


def is_ordinary(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in _PLAIN and tensor.is_cpu and tensor.layout == torch.strided
    return plain and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value if len(value) <= _MOST_COLUMNS else ()
        return [tensor for part in parts for tensor in _tensors_in(part)]
    return [value] if type(value) in _PLAIN and value.is_cpu and not value.is_nested else []


class Columns:
    """Memory for all of a batch's large columns, in one piece. Ten views would otherwise take ten slots of the pool."""

    def __init__(self, samples: list[Any]) -> None:
        count, firsts = len(samples), _tensors_in(samples[:1])
        large = {id(each): ((count, *each.shape), each.dtype) for each in firsts if each.numel() * count > SMALL}
        self._ready = dict(zip(large, buffers.allocate([*large.values()], outgoing=True))) if len(large) > 1 else {}

    def room_for(self, column: list[torch.Tensor]) -> torch.Tensor:
        first, ready = column[0], self._ready.pop(id(column[0]), None)
        if ready is not None and len(ready) == len(column):
            return ready
        return buffers.allocate([((len(column), *first.shape), first.dtype)], outgoing=True)[0]


def stack(columns: Columns, tensors: list[torch.Tensor], keep_layout: bool = False) -> torch.Tensor | None:
    """Into recycled memory, unless they are unusual or unlike."""
    first = tensors[0]
    alike = all(is_ordinary(each) and (each.dtype, each.shape) == (first.dtype, first.shape) for each in tensors)
    if not alike or not first.numel():
        return None
    stacked = columns.room_for(tensors)
    if keep_layout and first.ndim == 3 and len(first) > 1 and first.stride(0) == 1:
        stacked = buffers.channels_last(stacked)
        torch.stack([each.permute(1, 2, 0) for each in tensors], out=stacked.permute(0, 2, 3, 1))
    else:
        torch.stack(tensors, out=stacked)
    return stacked


def collate(column: list[Any], rules: collate_rules.Rules | None = None, keep_layout: bool = False) -> Any:
    """``default_collate``, into recycled memory."""
    plain = [tuple(each) if type(each) in (Sample, ChannelsLastSample) else each for each in column]
    return collate_rules.collate_with(plain, partial(stack, Columns(plain), keep_layout=keep_layout), rules)


if collate_rules.can_be_extended():
    collate_rules.register_tuple(Sample, collate)
    collate_rules.register_tuple(ChannelsLastSample, partial(collate, keep_layout=True))
