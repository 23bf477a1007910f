"""The object through which a DataLoader, or each of its workers, asks a map-style data set for a batch."""

import importlib
from typing import Any

import torch

from .assumptions import assumption


def fetcher_class() -> Any:
    """Its instances have ``dataset``, ``auto_collation`` and ``collate_fn``, and a method ``fetch(indices)``."""
    return importlib.import_module("torch.utils.data._utils.fetch")._MapDatasetFetcher


@assumption(f"torch {torch.__version__}", "reading a whole batch at once")
def can_be_hooked() -> bool:
    """DataLoader makes such a fetcher, whose ``fetch`` does no more than read the samples and collate them."""
    kinds = importlib.import_module("torch.utils.data.dataloader")._DatasetKind
    fetcher = kinds.create_fetcher(kinds.Map, "abc", True, "".join, False)
    parts = type(fetcher), fetcher.dataset, fetcher.auto_collation, fetcher.collate_fn("xy")
    return bool(parts == (fetcher_class(), "abc", True, "xy") and fetcher.fetch([2, 0]) == "ca")
