"""What ``default_collate`` does with our samples."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torchvision import tv_tensors

from . import buffers, torch_internals

_PLAIN = torch.Tensor, tv_tensors.Image, tv_tensors.Mask


@dataclass(frozen=True)
class Collated:
    """A finished batch. Only DataLoader's own collation is ever given one, and it unwraps it."""

    batch: Any


class Sample(tuple[Any, ...]):
    """A tuple whose tensors ``default_collate`` stacks into recycled memory. A copy is a plain tuple."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class ChannelsLastSample(Sample):
    """One whose images keep that layout when they are stacked. torch would undo it."""

    __slots__ = ()


if not TYPE_CHECKING and not torch_internals.AVAILABLE:
    # torchvision's steps would pass over a subclass that isn't registered, and change nothing.
    Sample = ChannelsLastSample = tuple


def keeping_layout(samples: list[Any]) -> list[Any]:
    return [ChannelsLastSample(each) if type(each) in (tuple, Sample) else each for each in samples]


def is_ordinary(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in _PLAIN and tensor.is_cpu and tensor.layout == torch.strided
    return plain and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)


def stack(tensors: list[torch.Tensor], keep_layout: bool = False) -> torch.Tensor | None:
    """Into recycled memory, unless they are unusual or unlike."""
    first = tensors[0]
    alike = all(is_ordinary(each) and (each.dtype, each.shape) == (first.dtype, first.shape) for each in tensors)
    if not alike or not first.numel():
        return None
    (stacked,) = buffers.allocate([((len(tensors), *first.shape), first.dtype)], outgoing=True)
    if keep_layout and first.ndim == 3 and len(first) > 1 and first.stride(0) == 1:
        stacked = buffers.channels_last(stacked)
        torch.stack([each.permute(1, 2, 0) for each in tensors], out=stacked.permute(0, 2, 3, 1))
    else:
        torch.stack(tensors, out=stacked)
    return stacked


def collate(column: list[Any], rules: torch_internals.Rules | None = None, keep_layout: bool = False) -> Any:
    """``default_collate``, into recycled memory."""
    plain = [tuple(each) if type(each) in (Sample, ChannelsLastSample) else each for each in column]
    return torch_internals.collate_with(plain, rules, partial(stack, keep_layout=keep_layout))


torch_internals.register_collation(Collated, lambda wrapped, _: wrapped[0].batch)
torch_internals.register_collation(Sample, collate)
torch_internals.register_collation(ChannelsLastSample, partial(collate, keep_layout=True))
torch_internals.register_as_tuple(Sample)
torch_internals.register_as_tuple(ChannelsLastSample)
