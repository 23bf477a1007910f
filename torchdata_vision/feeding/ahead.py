"""A DataLoader that keeps one batch ahead of the training loop."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info

from .._compat import collate_rules, loader_iterators
from ..datasets.fetching import pipelines_of
from ..hooks.fetching import Fetch, add_layer
from ..memory import narrowed
from ..sampling.sampler import ReproducibleSampler
from ..threads import background
from .devices import Transfer

_narrowing_dataset = ContextVar[Any]("narrowing_dataset", default=None)

_making = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit the locks of a batch that is half made.
    os.register_at_fork(before=_making.acquire, after_in_parent=_making.release, after_in_child=_making.release)


def _fetch(inner: Fetch, fetcher: Any, indices: Any) -> Any:
    """A data set may read another loader, whose batches its code then sees."""
    token = narrowed.is_wanted.set(is_wanted := fetcher.dataset is _narrowing_dataset.get())
    try:
        batch = inner(fetcher, indices)
    finally:
        narrowed.is_wanted.reset(token)
    return narrowed.narrow_leaves(narrowed.narrowed_ids, batch) if is_wanted else batch


def _start_narrowing_worker(own: Callable[[int], None] | None, number: int) -> None:
    if own is not None:
        own(number)
    add_layer("device", _fetch)
    worker = get_worker_info()
    assert worker
    _narrowing_dataset.set(worker.dataset)


class AheadLoader(DataLoader[Any]):
    """What `make_loader` returns for a ``device``, or for a data set with ``threads`` and no workers.

    Its attributes are those of a plain loader. So one that a framework builds from them gives plain batches.
    """

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, *, device: torch.device | None = None, **options: Any
    ) -> None:
        self.device = device
        super().__init__(dataset, batch_size, **options)

    def __iter__(self) -> Any:
        if self.device is None:
            return _Batches(self, super().__iter__(), None)
        transfer, own = Transfer(self.device), self.worker_init_fn
        self.worker_init_fn = functools.partial(_start_narrowing_worker, own)
        try:
            with transfer.on_the_device():
                return _Batches(self, super().__iter__(), transfer)
        finally:
            self.worker_init_fn = own


class _Batches(Iterator[Any]):
    """One pass. It reads nothing before its first batch is asked for, and an error waits for its batch's turn."""

    def __init__(self, loader: AheadLoader, inner: Any, transfer: Transfer | None) -> None:
        self._loader, self._inner, self._transfer = loader, inner, transfer
        self._uses_a_thread = (
            not loader.num_workers and _draws_only_from_keys(loader) and may_use_a_thread(loader.dataset)
        )
        self._upcoming: Future[Any] | None = None
        self._narrows = loader.device is not None and loader.device.type != "cpu" and not loader.num_workers
        if self._narrows:
            add_layer("device", _fetch)

    def __len__(self) -> int:
        return len(self._inner)

    def __next__(self) -> Any:
        return loader_iterators.observed(self._inner, self._deliver)

    def _deliver(self) -> Any:
        batch = self._read() if self._upcoming is None else self._take_upcoming()
        if self._transfer:
            batch = self._transfer.receive(batch)
        if self._loader.num_workers:
            self._upcoming = self._read_now()
        elif self._uses_a_thread:
            self._upcoming = background().submit(self._read_in_the_background)
        return batch

    def _take_upcoming(self) -> Any:
        upcoming, self._upcoming = self._upcoming, None
        assert upcoming
        try:
            return upcoming.result()
        finally:
            del upcoming  # An error's traceback holds this frame. With a cycle, workers would outlive their loop.

    def _read(self) -> Any:
        token = _narrowing_dataset.set(self._loader.dataset if self._narrows else None)
        try:
            batch = loader_iterators.next_unobserved(self._inner)
        finally:
            _narrowing_dataset.reset(token)
        return self._transfer.send(batch) if self._transfer else batch

    def _read_now(self) -> Future[Any]:
        outcome = Future[Any]()
        try:
            outcome.set_result(self._read())
        except Exception as error:
            # Its frames would keep the workers alive after a break. The worker's own traceback is in its message.
            outcome.set_exception(error.with_traceback(None))
        return outcome

    def _read_in_the_background(self) -> Any:
        with _making:
            return self._read()


def may_use_a_thread(dataset: Any) -> bool:
    """Whether it has ``threads``, and its samples need no code of the user's, which might use the global generators."""
    return all(each and each.settings.threads > 1 and each.is_all_fused for each in pipelines_of(dataset))


def _draws_only_from_keys(loader: AheadLoader) -> bool:
    has_keys = isinstance(loader.sampler, ReproducibleSampler) and loader.batch_size is not None
    return has_keys and collate_rules.is_stock(loader.collate_fn)
