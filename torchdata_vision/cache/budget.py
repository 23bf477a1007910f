"""The folder that holds the caches, and the one limit that they share."""

import contextlib
import os
import shutil
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path

import platformdirs

from ..machine import usable_memory
from .bands import load_kernels
from .marks import Mark, marks_in
from .usage import Usage, cache_paths, pack_path

_MOST_HEADROOM = 20 * 10**9  # Left on the disk for the user's checkpoints.
_IDLE_INDEXES = 16


def default_root() -> Path:
    return platformdirs.user_cache_path("torchdata_vision", appauthor=False)


def _less_headroom(nbytes: int) -> int:
    return nbytes - min(nbytes // 4, _MOST_HEADROOM)


def _end_use(root: Path, lease: Mark) -> None:
    if os.getpid() == lease.pid:  # A forked worker's copy ends nothing.
        for path in cache_paths(root):
            with contextlib.suppress(OSError):
                for mark in marks_in(path):
                    if (mark.pid, mark.token) == (lease.pid, lease.token):
                        mark.remove(path)


class Budget:
    """Keeps the caches in the folder ``root`` within ``limit`` bytes. Make it with the data set, before any worker.

    Its ``lease`` marks each cache that the data set or its workers read, so that none is evicted while it exists.
    """

    def __init__(self, root: Path, limit: int | None) -> None:
        self.root, self._limit, self._warned = root, limit, False
        self._ceiling: list[int] = []  # Kept here too, in case the disk has no room even for a mark.
        self._own_lease()
        load_kernels()

    def _own_lease(self) -> None:
        self.lease = Mark.new("use")
        weakref.finalize(self, _end_use, self.root, self.lease)

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        if self.lease.pid == os.getpid() or not self.lease.maker_is_here:  # Not in a worker: it may outlive the first.
            self._own_lease()

    def measure(self) -> list[Usage]:
        """The current usage of each cache in the folder."""
        return [Usage.of(path) for path in cache_paths(self.root)]

    def limits(self, caches: list[Usage]) -> tuple[int, int]:
        """The bytes that the folder may take: by the user's limit, and by what the disk can spare."""
        disk = shutil.disk_usage(next(folder for folder in (self.root, *self.root.parents) if folder.exists()))
        available = disk.free + sum(cache.stored for cache in caches)
        if self._limit is None:
            self._limit = min(usable_memory(), available) // 2
        return self._limit, min([_less_headroom(available), *self._ceilings(caches)])

    def _ceilings(self, caches: list[Usage]) -> list[int]:
        return [*self._ceiling, *(mark.amount for cache in caches for mark in cache.marked("full"))]

    def evict(self, caches: list[Usage], needed: int, spare: Callable[[Path], bool]) -> bool:
        """Delete idle caches, oldest first, if that frees ``needed`` bytes. ``spare`` vetoes a deletion."""
        idle = sorted((cache for cache in caches if cache.idle), key=lambda cache: cache.last_used)
        chosen = []
        for cache in idle if sum(cache.claimed for cache in idle) >= needed else ():
            if needed > 0 and not spare(cache.path):
                chosen.append(cache)
                needed -= cache.claimed
        for cache in chosen if needed <= 0 else ():
            shutil.rmtree(cache.path, ignore_errors=True)
        return needed <= 0

    def delete_old_indexes(self, caches: list[Usage]) -> None:
        """Delete all but the latest few idle caches that hold only an index. Each job's copy of the data leaves one."""
        empty = [cache for cache in caches if cache.idle and not cache.packs]
        for cache in sorted(empty, key=lambda cache: cache.last_used)[:-_IDLE_INDEXES]:
            shutil.rmtree(cache.path, ignore_errors=True)

    def give_back(self, path: Path) -> None:
        """After the disk or a quota refused a write to ``path``, shrink the caches and lower the limit to match."""
        caches = self.measure()
        stored = sum(cache.stored for cache in caches)
        ceiling = min(self._ceilings(caches), default=_less_headroom(stored))
        self._ceiling, excess = [ceiling], stored - ceiling
        if not self.evict(caches, excess, lambda _: False):
            for number, size in Usage.of(path).packs.items():
                if excess > 0:
                    with contextlib.suppress(OSError):
                        os.truncate(pack_path(path, number), max(size - excess, 0))
                        excess -= size
        with contextlib.suppress(OSError):
            self.lease._replace(kind="full", amount=ceiling).leave(path)

    def warn(self, path: Path, reason: str | None) -> None:
        """Warn that ``path`` takes no writes: once in all, or once in each worker if they can't leave a mark."""
        told = self.lease._replace(kind="told")
        if self._warned or any(told in cache.marks for cache in self.measure()):
            return
        self._warned = True
        with contextlib.suppress(OSError):
            try:
                (path / told.name).touch(exist_ok=False)
            except FileExistsError:
                return
        message = f"Can't write to the cache {path}: {reason}. Images that it lacks are decoded each time."
        warnings.warn(f"{message} Make room, or pass another folder as cache=.", stacklevel=1)
