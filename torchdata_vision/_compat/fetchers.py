"""The objects through which a DataLoader, or each of its workers, asks a data set for a batch.

torch is imported only when a function is called: the switch may load this module while torch's own import ends.
"""

import importlib
from typing import Any

from .assumptions import assumption


def _module(name: str) -> Any:
    return importlib.import_module(f"torch.utils.data.{name}")


def fetcher_classes() -> tuple[Any, Any]:
    """For map-style and iterable data sets. Each has ``dataset``, ``auto_collation``, ``collate_fn`` and ``fetch``."""
    return _module("_utils.fetch")._MapDatasetFetcher, _module("_utils.fetch")._IterableDatasetFetcher


def iterator_class() -> Any:
    """The base of every loader's iterator. Its ``__init__`` runs before any worker starts."""
    return _module("dataloader")._BaseDataLoaderIter


@assumption("torch", "reading a whole batch at once")
def can_be_hooked() -> bool:
    """DataLoader makes such fetchers, whose ``fetch`` does no more than read the samples and collate them."""
    kinds = _module("dataloader")._DatasetKind
    fetchers = [kinds.create_fetcher(kind, "abc", True, "".join, False) for kind in (kinds.Map, kinds.Iterable)]
    parts = {(each.dataset, each.auto_collation, each.collate_fn("xy")) for each in fetchers}
    known = tuple(map(type, fetchers)) == fetcher_classes() and parts == {("abc", True, "xy")} and iterator_class()
    return bool(known and [each.fetch([2, 0]) for each in fetchers] == ["ca", "ab"])
