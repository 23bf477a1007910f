"""The caches of the selected data."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..cache.budget import default_root
from ..cache.listing import CacheSummary, list_caches, summarise
from ..datasets.base import pipeline_of
from ..datasets.files import ImageFiles
from .selection import Selection


def fill_cache(selection: Selection, download: bool) -> dict[str, Any]:
    dataset = selection.split.open(**({"download": download} if selection.takes("download") else {}))
    summary = _fill(dataset, selection) if isinstance(dataset, ImageFiles) else None
    return selection.about(dataset) | {"cache": summary and asdict(summary) | {"path": str(summary.path)}}


def _fill(dataset: ImageFiles, selection: Selection) -> CacheSummary | None:
    folder = pipeline_of(dataset).cache
    if folder is None:
        if not selection.split.dataset.get("cache"):  # Otherwise this system has none, which has been said.
            warnings.warn("The cache is off. To fill it, add 'cache: true' under the config's dataset.", stacklevel=1)
        return None
    dataset.prepare()
    return summarise(folder.path) if folder.path.exists() else None


def caches_of(selection: Selection, folder: Path | None) -> tuple[Path, list[CacheSummary]]:
    """Where the data's caches are kept, and those made from its files by any recipe."""
    dataset, setting = selection.open(transform=None), selection.split.dataset.get("cache")
    folder = folder or (Path(setting) if setting and setting is not True else default_root())
    home = pipeline_of(dataset).table.images.home
    return folder, [each for each in list_caches(folder) if each.source == home]
