"""Summaries of the caches in a folder, for the command line."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..sources.paths import PathLike
from .budget import default_root
from .index import Index
from .records import NAME
from .usage import VERSION, cache_paths, files_in, pack_numbers, read_about, version_of


@dataclass(frozen=True)
class CacheSummary:
    path: Path
    source: str
    recipe: list[str]
    entries: int  # The source's files that have one, here or in another cache.
    nbytes: int


def summarise(path: Path) -> CacheSummary:
    """Describe the cache in this folder. The entries of another version aren't counted."""
    files, index = files_in(path), Index(path)
    if version_of(path) == VERSION:
        index.refresh(files)
    packs = pack_numbers(path.parent)
    entries = sum(int(np.isin(records["pack"], packs).sum()) for records in index.scan(NAME))
    statuses = (status for folder, _, _ in os.walk(path) for status in files_in(Path(folder)).values())
    nbytes = sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode))
    return CacheSummary(path, *read_about(path), entries, nbytes)


def list_caches(root: PathLike | None = None) -> list[CacheSummary]:
    """The caches of any version directly under ``root``, and nothing else that lies there."""
    return list(map(summarise, cache_paths(Path(root or default_root()).expanduser())))
