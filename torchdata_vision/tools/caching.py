"""The caches of the selected data."""

import os
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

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


def root_of(selection: Selection) -> Path:
    setting = selection.split.dataset.get("cache")
    return Path(setting).expanduser() if setting and setting is not True else default_root()


def drop_from_memory(root: Path) -> bool:
    """Have the next reads of the caches in this folder go to the disk, if there is one and the system has a way."""
    if sys.platform != "linux":
        return False
    in_memory = (each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "tmpfs")
    if root.stat().st_dev in (os.stat(each).st_dev for each in in_memory if os.path.isdir(each)):
        return False
    for pack in root.glob("*/*.pack"):
        with pack.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def caches_of(selection: Selection, folder: Path | None) -> tuple[Path, list[CacheSummary]]:
    """Where the data's caches are kept, and those made from its files by any recipe."""
    dataset, folder = selection.open(transform=None), folder or root_of(selection)
    home = pipeline_of(dataset).table.images.home
    return folder, [each for each in list_caches(folder) if each.source == home]
