"""Large arrays reach workers that aren't forked as one shared mapping, not as a pickled copy each."""

import contextlib
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from . import mapped_files
from .regions import nameless_file

_LARGE = 1 << 20  # In bytes. Smaller arrays are pickled.
_snapshots: dict[int, NDArray[Any]] = {}  # A shared copy for the id of each array that was sent to a child.


class _Mapping(mmap.mmap):
    """A file that never changes: whoever writes to the mapping gets private pages, as after a fork."""

    fd: int
    digest: int

    @classmethod
    def of(cls, fd: int, digest: int) -> Self:
        mapping = cls(fd, 0, access=mmap.ACCESS_COPY)
        mapping.fd, mapping.digest = fd, digest
        weakref.finalize(mapping, os.close, fd)
        return mapping

    @property
    def unedited(self) -> bool:
        """Whether this process still sees the file's bytes, so that a child may map the file instead."""
        return xxhash.xxh3_128_intdigest(self) == self.digest

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled once however many arrays use it, which matters: spawn refuses a descriptor passed twice."""
        return _attach, (reduction.DupFd(self.fd), self.digest)


def _attach(handle: Any, digest: int) -> _Mapping:
    return _Mapping.of(handle.detach(), digest)


class Rebuilt:
    """Unpickles as ``function(*arguments)``."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def starting_child() -> bool:
    """Whether the pickling in progress is for a process that is being started, and can be given descriptors."""
    return context.get_spawning_popen() is not None and sys.platform != "win32"


def _owner(array: NDArray[Any]) -> Any:
    """The outermost array over the same memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _digest(array: NDArray[Any]) -> int:
    return xxhash.xxh3_128_intdigest(np.ascontiguousarray(array).data)


def shared(array: NDArray[Any]) -> NDArray[Any]:
    """Return a writable, contiguous copy that `for_child` passes on without copying it again.

    Writes to it stay in the process that makes them. The result is ``array`` itself if that is small, or if no
    shared memory can be had.
    """
    if array.nbytes >= _LARGE and sys.platform != "win32":
        with contextlib.suppress(OSError), open(nameless_file("torchdata_vision data"), "r+b") as file:
            contiguous = np.ascontiguousarray(array)
            file.write(contiguous.data)
            file.flush()
            return np.ndarray(array.shape, array.dtype, _Mapping.of(os.dup(file.fileno()), _digest(contiguous)))
    return array


def _snapshot(array: NDArray[Any]) -> NDArray[Any]:
    """One `shared` copy for all children, renewed if the array has been edited since."""
    key = id(array)
    if key in _snapshots and _owner(_snapshots[key]).base.digest == _digest(array):
        return _snapshots[key]
    if (copy := shared(array)) is not array:
        if key not in _snapshots:
            weakref.finalize(array, _snapshots.pop, key, None)
        _snapshots[key] = copy
    return copy


def for_child(array: NDArray[Any]) -> Any:
    """Return what to pickle in place of ``array`` while `starting_child` is true.

    It unpickles as an array with today's values, on memory that all children share. A child's writes stay its own,
    as after a fork, except that the array of a ``np.memmap`` arrives read-only.
    """
    if array.nbytes < _LARGE or array.dtype.kind not in "buif":
        return array
    owner = _owner(array)
    memory: Rebuilt | _Mapping
    mapped = isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.mode != "c"
    if mapped and (file := mapped_files.locate(owner)):
        memory, start = Rebuilt(mapped_files.reopen, *file, owner.offset, owner.nbytes), owner.ctypes.data
    else:
        if not (isinstance(owner.base, _Mapping) and owner.base.unedited):
            if (copy := _snapshot(array)) is array:
                return array
            owner = array = copy
        memory, start = owner.base, np.frombuffer(owner.base, np.uint8).ctypes.data
    return Rebuilt(np.ndarray, array.shape, array.dtype, memory, array.ctypes.data - start, array.strides)
