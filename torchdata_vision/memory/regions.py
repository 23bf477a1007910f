"""Shared memory that has no name, and that any process can pass on by its descriptor."""

import contextlib
import ctypes
import io
import mmap
import os
import sys
import tempfile
import weakref
from multiprocessing import AuthenticationError, reduction
from typing import Any

import numpy as np

from ..kernels.parameters import Bytes

ALIGNMENT = 64  # In bytes, of each tensor within a region.
_MFD_CLOEXEC = 1


def memory_file(name: str) -> int:
    """Return the descriptor of a new, empty file in memory, which ``/dev/shm`` doesn't limit. Linux only."""
    if hasattr(os, "memfd_create"):  # Conda's and uv's Pythons may lack it.
        return os.memfd_create(name)
    if (fd := int(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def nameless_file(name: str) -> int:
    """Return the descriptor of a new, empty file that ends with its last user. ``name`` only labels it in /proc."""
    if sys.platform == "linux":
        return memory_file(name)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Region:
    """Bytes of shared memory: ``memory`` maps ``file`` from ``offset`` on.

    The file is closed when the last view of ``memory`` is gone. A region that is sent to another process maps the same
    bytes there, and shares any lock on ``file``.
    """

    __slots__ = "__weakref__", "file", "memory", "offset"

    def __init__(self, file: io.FileIO, offset: int, memory: Bytes) -> None:
        self.file, self.offset, self.memory = file, offset, memory

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled once however many tensors use it, which matters: spawn refuses a descriptor passed twice."""
        return _attach, (reduction.DupFd(self.file.fileno()), self.offset, len(self.memory))


def map_region(fd: int, offset: int, nbytes: int) -> Region:
    """Map a part of a file, which grows if it is shorter than ``nbytes``. The region takes over the descriptor."""
    with contextlib.ExitStack() as failure:
        file = failure.enter_context(io.FileIO(fd, "r+"))
        if os.fstat(fd).st_size < nbytes:
            file.truncate(nbytes)
        memory = np.frombuffer(mmap.mmap(fd, nbytes, offset=offset), np.uint8)
        weakref.finalize(memory, failure.pop_all().close).atexit = False
    return Region(file, offset, memory)


_attached: weakref.WeakValueDictionary[tuple[int, int], Region] = weakref.WeakValueDictionary()


def _attach(handle: Any, offset: int, nbytes: int) -> Region | None:
    """Unpickle a region, or give None if the sender is gone. A batch that is sent in many pieces is mapped once."""
    try:
        fd = handle.detach()
    except (ConnectionError, FileNotFoundError, EOFError, AuthenticationError):
        return None
    key = os.fstat(fd).st_ino, offset
    if region := _attached.get(key):
        os.close(fd)
    else:
        region = _attached[key] = map_region(fd, offset, nbytes)
    return region
