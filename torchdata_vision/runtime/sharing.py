"""Large arrays reach workers that aren't forked as one shared mapping, not as a pickled copy each."""

import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

_LARGE = 1 << 20
_snapshots: dict[int, tuple[int, NDArray[Any]]] = {}


class _Mapping(mmap.mmap):
    fd: int


class Rebuilt:
    """Unpickles as ``function(*arguments)``."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def starting_child() -> bool:
    return context.get_spawning_popen() is not None and sys.platform != "win32"


def _map(fd: int, nbytes: int, access: int) -> _Mapping:
    mapping = _Mapping(fd, nbytes, access=access)
    mapping.fd = fd
    weakref.finalize(mapping, os.close, fd)
    return mapping


def _owner(array: NDArray[Any]) -> Any:
    """The outermost array over the same memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def shared(array: NDArray[Any]) -> NDArray[Any]:
    """A copy in memory that `for_child` passes on as it is."""
    if array.nbytes < _LARGE or sys.platform == "win32":
        return array
    if hasattr(os, "memfd_create"):  # Unlike /dev/shm, not limited to 64 MB in a container.
        fd = os.memfd_create("torchdata_vision data")
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, array.nbytes)
    copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, _map(fd, array.nbytes, mmap.ACCESS_WRITE))
    copy[...] = array
    return copy


def _snapshot(array: NDArray[Any]) -> NDArray[Any]:
    """One `shared` copy for all children, renewed if the array's owner has edited it since."""
    digest, key = xxhash.xxh3_128_intdigest(np.ascontiguousarray(array).data), id(array)
    if key not in _snapshots:
        weakref.finalize(array, _snapshots.pop, key, None)
    if key not in _snapshots or _snapshots[key][0] != digest:
        _snapshots[key] = digest, shared(array)
    return _snapshots[key][1]


def for_child(array: NDArray[Any]) -> Any:
    """What to pickle for a starting child, whose own writes stay its own, as after a fork."""
    if array.nbytes < _LARGE or array.dtype.kind not in "buif":
        return array
    owner = _owner(array)
    in_file = isinstance(owner, np.memmap) and owner.mode != "c" and os.path.exists(owner.filename or "")
    if not (in_file or isinstance(owner.base, _Mapping)):
        owner = array = _snapshot(array)
    view = array.shape, array.dtype, array.ctypes.data - owner.ctypes.data, array.strides
    if in_file:
        return Rebuilt(_reopen, owner.filename, owner.offset, owner.nbytes, view)
    return Rebuilt(_attach, reduction.DupFd(owner.base.fd), owner.nbytes, view)


def _attach(handle: Any, nbytes: int, view: tuple[Any, ...]) -> NDArray[Any]:
    return np.ndarray(*view[:2], _map(handle.detach(), nbytes, mmap.ACCESS_COPY), *view[2:])


def _reopen(filename: str, offset: int, nbytes: int, view: tuple[Any, ...]) -> NDArray[Any]:
    return np.ndarray(*view[:2], np.memmap(filename, np.uint8, "r", offset, nbytes), *view[2:])
