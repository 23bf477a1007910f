"""Watches torch's ``DataLoader`` deliver batches, which a sampler can't see: workers take its indices far ahead."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, dataloader

from .assumptions import assumption


class Observer(Protocol):
    """Hears of each ``next()`` on a loader's iterator, in the process that iterates."""

    def needs_restart(self) -> bool:
        """Asked first. If True, prefetched batches are discarded and the sampler is iterated anew."""

    def record_progress(self, *, exhausted: bool) -> None:
        """Told afterwards that a batch was delivered, or that there are no more."""


@assumption(f"torch {torch.__version__}", "following a set_epoch() that comes after iter(loader)")
def can_observe() -> bool:
    base, with_workers = dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
    loader = DataLoader(range(3), generator=torch.Generator(), collate_fn=list)  # type: ignore[arg-type, var-annotated]
    with torch.device("cpu"):
        iterator = iter(loader)
    first = next(iterator)
    _restart(iterator)
    inherited = type(iterator).__next__ is with_workers.__next__ is base.__next__
    return inherited and iterator._index_sampler is loader.batch_sampler and next(iterator) == first


def _restart(iterator: Any) -> None:
    # As persistent workers begin an epoch. It takes a loader, for one attribute that the iterator has too.
    iterator._reset(iterator)


_find_observer: Callable[[Any], Observer | None] | None = None
_original_next: Callable[[Any], Any] = next


def observe(find_observer: Callable[[Any], Observer | None]) -> None:
    """From now on, report to the observer that ``find_observer`` gives for a loader's batch sampler, or sampler.

    A loader for which it gives None runs as before. So do all if `can_observe` is false. Only the first call counts.
    """
    global _find_observer, _original_next
    if _find_observer or not can_observe():
        return
    original = dataloader._BaseDataLoaderIter.__next__

    @functools.wraps(original)
    def observed_next(self: Any) -> Any:
        return observed(self, lambda: original(self))

    _find_observer, _original_next = find_observer, original
    dataloader._BaseDataLoaderIter.__next__ = observed_next  # type: ignore[method-assign]


def next_unobserved(iterator: Any) -> Any:
    """A loader's next batch, for a caller that reads ahead, and later delivers it through `observed`."""
    return _original_next(iterator)


def observed(iterator: Any, deliver: Callable[[], Any]) -> Any:
    """What ``deliver`` gives, which counts as the next batch of this iterator."""
    observer = _find_observer and _find_observer(getattr(iterator, "_index_sampler", None))
    if not observer:
        return deliver()
    if observer.needs_restart():
        _restart(iterator)
    try:
        batch = deliver()
    except StopIteration:
        observer.record_progress(exhausted=True)
        raise
    observer.record_progress(exhausted=False)
    return batch
