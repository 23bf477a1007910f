"""How a DataLoader's request for a batch reaches our data sets, through torch's containers and users' wrappers.

DataLoader prefers a data set's ``__getitems__`` to its ``__getitem__``. That isn't enough: ``ConcatDataset`` has none,
``Subset`` drops the sampler's keys, and a wrapper that forwards attributes would seem to have ours, and be skipped.
So a hook on torch's fetcher calls `fetch`. For a data set that has nothing of ours, it does what torch does.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, StackDataset, Subset

from .._compat import collate_rules, fetchers
from ..hooks.fetching import add_layer
from ..kernels.parameters import Integers
from ..memory.collation import Collated
from ..pipeline.joining import Share, serve_joined
from ..pipeline.pipeline import Pipeline, positions
from ..sampling.keys import KeyedIndex, draw_keys, own_rank
from ..sampling.requests import Request, are_integers, inheriting, with_keys


class BatchDataset(Dataset[Any]):
    """A data set of ours, which makes a batch faster than its samples one at a time."""

    _parent_rank: int | None = None  # In a spawned worker: the rank of the process that started it.
    _must_keep_order = False  # If so, its samples must be made in torch's order, among those of other data sets.

    def _read_batch(self, indices: Sequence[Any], may_collate: bool) -> list[Any]:
        """The samples. With ``may_collate`` it may give one `Collated` instead, made by torch's rules."""
        raise NotImplementedError

    def _fetch(self, indices: Sequence[Any], collate_fn: Callable[[Any], Any]) -> Any:
        """A DataLoader's batch."""
        return _collated(self._read_batch(indices, collate_rules.is_stock(collate_fn)), collate_fn)

    def _batch_pipeline(self) -> Pipeline | None:
        """Its pipeline, or None if samples must be made one at a time."""
        return None

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        """The samples of a batch."""
        return self._read_batch(indices, may_collate=False)


class BatchIterable(IterableDataset[Any]):
    """An iterable data set of ours, which makes the samples of a batch together."""

    def _around_fetch(self, stock_fetch: Callable[[], Any]) -> Any:
        """A DataLoader's batch, which ``stock_fetch`` takes from this data set's iterator and collates."""
        raise NotImplementedError


def _collated(samples: Any, collate_fn: Callable[[Any], Any]) -> Any:
    finished = type(samples) is list and samples and type(samples[0]) is Collated
    return samples[0].batch if finished else collate_fn(samples)


def fetch(stock_fetch: Callable[[Any, Any], Any], fetcher: Any, asked: Any) -> Any:
    """One batch for a DataLoader. ``stock_fetch`` is torch's own way to it."""
    if issubclass(type(fetcher.dataset), BatchIterable):
        return fetcher.dataset._around_fetch(lambda: stock_fetch(fetcher, asked))
    if isinstance(fetcher, _ITERABLE_FETCHER):
        return stock_fetch(fetcher, asked)
    if not fetcher.auto_collation:
        with Request([asked], [asked], place=0):
            return stock_fetch(fetcher, asked)
    if not (_concerns_us(fetcher) or (isinstance(asked, list) and asked and isinstance(asked[0], KeyedIndex))):
        with Request(asked, asked) if isinstance(asked, list) else contextlib.nullcontext():  # A wrapper may hold ours.
            return stock_fetch(fetcher, asked)
    asked = list(asked)  # A batch sampler may give any iterable.
    dataset, indices = fetcher.dataset, asked
    while _is_subset(dataset):
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    request = Request(indices, asked)
    if _reads_our_way(dataset):
        return dataset._fetch(request.keyed_indices(), fetcher.collate_fn)
    if _is_concatenation(dataset) and _concerns_us(fetcher) and are_integers(indices):
        samples = _read_joined(dataset, request, collate_rules.is_stock(fetcher.collate_fn))
    elif reads_batches(dataset):
        with request:
            samples = dataset.__getitems__(indices)
    elif type(dataset) is StackDataset and _skips_a_wrapper(dataset):
        samples = _read_stack(dataset, request)
    else:
        samples = request.one_by_one(dataset)
    return _collated(samples, fetcher.collate_fn)


def _concerns_us(fetcher: Any) -> bool:
    """Whether a data set of ours shows in torch's containers, or behind a wrapper that forwards to it."""
    if (has_ours := vars(fetcher).get("_has_torchdata_vision")) is None:  # A ConcatDataset may have many members.
        has_ours = vars(fetcher)["_has_torchdata_vision"] = _has_ours(fetcher.dataset)
    return has_ours or _skips_a_wrapper(fetcher.dataset)


def _is_torchs(kind: type, name: str, container: type) -> bool:
    """Whether the class's method is the one that torch wrote for that container, neither overridden nor patched."""
    method = getattr(kind, name, None)
    origin = getattr(method, "__module__", None), getattr(method, "__qualname__", None)
    return origin == (container.__module__, f"{container.__name__}.{name}") and not hasattr(method, "__wrapped__")


def _is_subset(dataset: Any) -> bool:
    return _is_torchs(type(dataset), "__getitem__", Subset) and _is_torchs(type(dataset), "__getitems__", Subset)


def _is_concatenation(dataset: Any) -> bool:
    return _is_torchs(type(dataset), "__getitem__", ConcatDataset) and not hasattr(type(dataset), "__getitems__")


def _method_of(dataset: Any) -> tuple[Any, Any]:
    """The function behind its ``__getitems__``, and the object that this is bound to."""
    method = getattr(dataset, "__getitems__", None)
    return getattr(method, "__func__", None), getattr(method, "__self__", None)


def _reads_our_way(dataset: Any) -> bool:
    return issubclass(type(dataset), BatchDataset) and _method_of(dataset)[0] is BatchDataset.__getitems__


def _skips_a_wrapper(dataset: Any) -> bool:
    """Whether calling its ``__getitems__`` would reach one of ours past the ``__getitem__`` of some wrapper."""
    function, owner = _method_of(dataset)
    if owner is not dataset:
        return _leads_to_ours(owner)
    return any(map(_skips_a_wrapper, _members(dataset))) if function is not None else False


def _members(dataset: Any) -> Sequence[Any]:
    """The data sets to which one of torch's containers hands its ``__getitems__`` on."""
    if issubclass(type(dataset), StackDataset):
        return list(dataset.datasets.values() if isinstance(dataset.datasets, dict) else dataset.datasets)
    return [dataset.dataset] if issubclass(type(dataset), Subset) else []


def _leads_to_ours(dataset: Any) -> bool:
    if dataset is None:
        return False
    return isinstance(dataset, BatchDataset) or any(_leads_to_ours(_method_of(each)[1]) for each in _members(dataset))


def reads_batches(dataset: Any) -> bool:
    """Whether its ``__getitems__`` is to be called. torch's Subset has one whether or not there is a use for it."""
    while _is_subset(dataset):
        dataset = dataset.dataset
    return callable(getattr(dataset, "__getitems__", None)) and not _skips_a_wrapper(dataset)


def _has_ours(dataset: Any) -> bool:
    if _is_concatenation(dataset):
        return any(map(_has_ours, dataset.datasets))
    return _has_ours(dataset.dataset) if _is_subset(dataset) else issubclass(type(dataset), BatchDataset)


def pipelines_of(dataset: Any) -> list[Pipeline | None]:
    """That of each data set within torch's containers. None for one whose batches don't come from a pipeline alone."""
    if _is_concatenation(dataset):
        return [pipeline for member in dataset.datasets for pipeline in pipelines_of(member)]
    if _is_subset(dataset):
        return pipelines_of(dataset.dataset)
    return [dataset._batch_pipeline() if _reads_our_way(dataset) else None]


def _parts(dataset: Any, slots: Integers, indices: Integers) -> Iterator[tuple[Any, Integers, Integers]]:
    """Each data set within these containers that has samples in these slots, with its slots and its own indices."""
    if _is_concatenation(dataset):
        indices = positions(indices.tolist(), len(dataset))
        starts, owners = [0, *dataset.cumulative_sizes], np.searchsorted(dataset.cumulative_sizes, indices, "right")
        for owner in np.unique(owners).tolist():
            yield from _parts(dataset.datasets[owner], slots[owners == owner], indices[owners == owner] - starts[owner])
    elif (
        _is_subset(dataset)
        and _has_ours(dataset)
        and are_integers(inner := [dataset.indices[at] for at in indices.tolist()])
    ):
        yield from _parts(dataset.dataset, slots, positions(inner, len(dataset.dataset)))
    else:
        yield dataset, slots, indices


def _read_stack(dataset: StackDataset[Any], request: Request) -> list[Any]:
    """Member by member, as torch does, so that their draws come in the same order."""
    columns = []
    for member in _members(dataset):
        own = Request(request.indices, request.outer)
        if reads_batches(member):
            with own:
                columns.append(member.__getitems__(own.indices))
        else:
            columns.append(own.one_by_one(member))
    names = list(dataset.datasets) if isinstance(dataset.datasets, dict) else None
    return [dict(zip(names, row)) if names else row for row in zip(*columns)]


def _read_joined(dataset: ConcatDataset[Any], request: Request, may_collate: bool) -> list[Any]:
    """If all its parts can, they write into one batch. Draws follow the outer index."""
    count = len(request.indices)
    parts = list(_parts(dataset, np.arange(count), positions(request.indices, len(dataset))))
    pipelines = [part._batch_pipeline() if _reads_our_way(part) else None for part, _, _ in parts]
    shares = [Share(pipeline, slots, own) for pipeline, (_, slots, own) in zip(pipelines, parts) if pipeline]
    if len(shares) == len(parts) and len({share.pipeline.plan.fields for share in shares}) == 1:
        keys, must_seed = draw_keys(with_keys(request.outer), own_rank(parts[0][0]._parent_rank))
        return serve_joined(shares, keys, must_seed, may_collate)
    samples: dict[int, Any] = {}
    for part, slots, own in parts:
        if _reads_our_way(part) and not part._must_keep_order:
            indices = inheriting(own.tolist(), [request.outer[slot] for slot in slots.tolist()])
            samples.update(zip(slots.tolist(), part._read_batch(indices, may_collate=False)))
    rest = [slot for slot in range(count) if slot not in samples]
    others = Request([request.indices[slot] for slot in rest], [request.outer[slot] for slot in rest])
    samples.update(zip(rest, others.one_by_one(dataset)))
    return [samples[slot] for slot in range(count)]


if fetchers.can_be_hooked():
    _, _ITERABLE_FETCHER = fetchers.fetcher_classes()
    add_layer("data sets", fetch)
else:  # Nothing could then keep a wrapper from being skipped.
    BatchDataset.__getitems__ = None  # type: ignore[assignment, method-assign]
