"""Shared memory that has no name, and that any process can pass on by its descriptor."""

import contextlib
import ctypes
import io
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from multiprocessing import AuthenticationError, reduction
from typing import Any

import numpy as np

from ..kernels.parameters import Bytes

ALIGNMENT = 64
_CHUNK = 1 << 20  # Small copies share a region of this size.
_MOST_COPIES = 64  # Regions that a process makes for copies, at two descriptors each.
_MFD_CLOEXEC = 1


def memory_file(name: str) -> int:
    """Linux's ``memfd_create``, which conda's and uv's Pythons may lack. It isn't limited by ``/dev/shm``."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    if (fd := int(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def nameless_file(name: str) -> int:
    if sys.platform == "linux":
        return memory_file(name)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Region:
    """``memory`` maps ``file`` from ``offset`` on. Any lock on ``file`` goes wherever the region is sent."""

    __slots__ = "__weakref__", "file", "memory", "offset"

    def __init__(self, file: io.FileIO, offset: int, memory: Bytes) -> None:
        self.file, self.offset, self.memory = file, offset, memory

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled once however many tensors use it, which matters: spawn refuses a descriptor passed twice."""
        return _attach, (reduction.DupFd(self.file.fileno()), self.offset, len(self.memory))


def _map(fd: int, offset: int, nbytes: int) -> Region:
    with contextlib.ExitStack() as failure:
        file = failure.enter_context(io.FileIO(fd, "r+"))
        if os.fstat(fd).st_size < nbytes:
            file.truncate(nbytes)
        memory = np.frombuffer(mmap.mmap(fd, nbytes, offset=offset), np.uint8)
        weakref.finalize(memory, failure.pop_all().close).atexit = False
    return Region(file, offset, memory)


_attached: weakref.WeakValueDictionary[tuple[int, int], Region] = weakref.WeakValueDictionary()


def _attach(handle: Any, offset: int, nbytes: int) -> Region | None:
    """None if the sender is out of reach. A batch that is sent in many pieces is mapped once."""
    try:
        fd = handle.detach()
    except (ConnectionError, FileNotFoundError, EOFError, AuthenticationError):
        return None
    key = os.fstat(fd).st_ino, offset
    if region := _attached.get(key):
        os.close(fd)
    else:
        region = _attached[key] = _map(fd, offset, nbytes)
    return region


class _Copies:
    """Room that is handed out once. The kernel frees a region when no process has a part of it."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._alive: weakref.WeakSet[Region] = weakref.WeakSet()
        self._open: Callable[[], Region | None] = lambda: None
        self._used = 0

    def take(self, nbytes: int) -> tuple[Region, int] | None:
        with self._mutex:
            region, start = self._open(), self._used
            alone = nbytes > _CHUNK // 8  # Or a kept label would keep it.
            if alone or region is None or start + nbytes > _CHUNK:
                if len(self._alive) >= _MOST_COPIES or sys.platform == "win32":
                    return None
                region, start = _map(nameless_file("torchdata_vision copies"), 0, nbytes if alone else _CHUNK), 0
                self._alive.add(region)
                if alone:
                    return region, 0
                self._open = weakref.ref(region)
            self._used = start + nbytes + -nbytes % ALIGNMENT
            return region, start


_copies = _Copies()


def room_for_copy(nbytes: int) -> tuple[Region, int] | None:
    """A region and a place in it; None if this process keeps too many, or can have no more."""
    try:
        return _copies.take(nbytes)
    except OSError:
        return None


def _after_fork() -> None:
    global _copies
    _copies = _Copies()  # The rest of the open region is the parent's to hand out.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
