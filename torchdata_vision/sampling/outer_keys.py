"""Finds a sample's key again behind wrappers that hand on another index, as torch's Subset and ConcatDataset do.

The sampler's index is still an argument of a call that is waiting for this one, so nothing needs to be patched.
"""

import operator
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from torch.utils.data import Subset

from . import generators
from .keys import InnerIndex, KeyedIndex

_READERS = frozenset({"__getitem__", "__getitems__", "_through_subclass", "fetch"})  # The last is DataLoader's.
_SUBSET = Subset.__getitems__.__code__


def with_keys(indices: Sequence[Any]) -> Sequence[Any]:
    """The indices that a data set was asked for, keyed if a `ReproducibleSampler` is behind the request."""
    if not len(indices) or isinstance(indices[0], KeyedIndex):
        return indices
    if generators.are_borrowed() and generators.in_main_thread():  # A step is reading, and draws from its own seed.
        return indices
    outer = _outer_indices(indices)
    return indices if outer is None else list(map(InnerIndex, map(operator.index, indices), outer))


def _outer_indices(indices: Sequence[Any]) -> list[KeyedIndex] | None:
    batch: Any = indices  # The outermost list so far whose places are known to be those of our samples.
    current = None  # Where a Subset reads one by one: its list, and the element that it is at.
    for code, names in _readers():
        if code.co_name != "__getitems__" or len(indices) == 1:  # Else it might be left over from a loop.
            for value in names.values():
                if isinstance(value, KeyedIndex):
                    return [value] * len(indices)
        if code is _SUBSET and "idx" in names:
            batch, current = names.get("indices"), (names.get("indices", ()), names["idx"])
        elif code is _SUBSET and batch is not None:
            batch = names.get("indices")
        elif code.co_name == "__getitems__" and not any(value is batch for value in names.values()):
            batch = None
        elif code.co_name == "fetch" and _is_keyed(names.get("possibly_batched_index")):
            warnings.warn(
                "A wrapper's __getitems__ hands on other indices than it got, so ReproducibleSampler repeats the order"
                " but not the augmentation. Hand on the very same index objects, or use torch's Subset or"
                " ConcatDataset, or define only __getitem__.",
                stacklevel=1,
            )
        if code is _SUBSET and _is_keyed(batch):
            if current is None:
                return list(batch) if len(batch) == len(indices) else None
            # An inner Subset's list may hold an element twice. They are read in order, and a read advances a stream.
            twins = [outer for outer, element in zip(batch, current[0]) if element is current[1]]
            return [min(twins, key=lambda outer: outer.outermost.stream)] * len(indices)
    return None


def _is_keyed(batch: Any) -> bool:
    return isinstance(batch, list | tuple) and bool(batch) and isinstance(batch[0], KeyedIndex)


def _readers() -> Iterator[tuple[CodeType, dict[str, Any]]]:
    """The code and variables of each call above the data set's own that is reading samples, the nearest first."""
    frame: FrameType | None = sys._getframe(3).f_back
    comprehension = None  # Before Python 3.12 it has a frame of its own.
    while frame:
        name = frame.f_code.co_name
        if name in _READERS:
            yield frame.f_code, {**frame.f_locals, **comprehension.f_locals} if comprehension else frame.f_locals
            if name == "fetch" and "possibly_batched_index" in frame.f_code.co_varnames:
                return
        comprehension = frame if name == "<listcomp>" else None
        frame = frame.f_back
