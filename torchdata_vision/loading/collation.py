"""What ``default_collate`` does with our samples."""

from dataclasses import dataclass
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


if not TYPE_CHECKING and not torch_internals.AVAILABLE:
    Sample = tuple  # torchvision's steps would pass over a subclass that isn't registered, and change nothing.


def _stack(tensors: list[torch.Tensor]) -> torch.Tensor | None:
    first = tensors[0]
    ordinary = all(
        type(each) in _PLAIN
        and each.is_cpu
        and each.layout == torch.strided
        and not (each.requires_grad or each.is_nested or each.is_quantized)
        and (each.dtype, each.shape) == (first.dtype, first.shape)
        for each in tensors
    )
    if not ordinary or not first.numel():
        return None
    (stacked,) = buffers.allocate([((len(tensors), *first.shape), first.dtype)], outgoing=True)
    torch.stack(tensors, out=stacked)
    return stacked


def collate(column: list[Any], rules: torch_internals.Rules | None = None) -> Any:
    """``default_collate``, into recycled memory."""
    plain = [tuple(each) if type(each) is Sample else each for each in column]
    return torch_internals.collate_with(plain, rules, _stack)


torch_internals.register_collation(Collated, lambda wrapped, _: wrapped[0].batch)
torch_internals.register_collation(Sample, collate)
torch_internals.register_as_tuple(Sample)
