"""Shared memory for what must not occupy a slot of the pool: labels, and the batches of a loop that keeps them all."""

import os
import sys
import threading
import weakref

from .regions import ALIGNMENT, Region, map_region, nameless_file

_CHUNK = 1 << 20  # Small copies share a region of this size.
_MOST_REGIONS = 64  # In one process, at two descriptors each.


class _Allocator:
    """Hands out each byte once. The kernel frees a region when no process has a part of it."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._alive: weakref.WeakSet[Region] = weakref.WeakSet()
        self._chunk: weakref.ref[Region] | None = None  # The region that small copies are filling.
        self._used = 0

    def reserve(self, nbytes: int) -> tuple[Region, int] | None:
        with self._mutex:
            if nbytes > _CHUNK // 8:  # In a chunk, a kept label would keep it alive.
                region = self._new_region(nbytes)
                return None if region is None else (region, 0)
            region, start = self._chunk() if self._chunk else None, self._used
            if region is None or start + nbytes > _CHUNK:
                if (region := self._new_region(_CHUNK)) is None:
                    return None
                self._chunk, start = weakref.ref(region), 0
            self._used = start + nbytes + -nbytes % ALIGNMENT
            return region, start

    def _new_region(self, nbytes: int) -> Region | None:
        if len(self._alive) >= _MOST_REGIONS or sys.platform == "win32":
            return None
        try:
            region = map_region(nameless_file("torchdata_vision copies"), 0, nbytes)
        except OSError:  # Out of descriptors or address space.
            return None
        self._alive.add(region)
        return region


_allocator = _Allocator()


def reserve(nbytes: int) -> tuple[Region, int] | None:
    """Return a region, and the offset in it of ``nbytes`` that are the caller's for as long as it holds the region.

    None if this process holds too many regions, or can have no more.
    """
    return _allocator.reserve(nbytes)


def _after_fork() -> None:
    global _allocator
    _allocator = _Allocator()  # The rest of the open chunk is the parent's to hand out.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
