"""How a starting child maps the very file that a ``np.memmap`` maps, though its name may now lead to another."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

Identity = tuple[int, int]  # Device and inode.


def _descriptors() -> dict[int, str]:
    """For the inode of each open file, a path by which another process can open it on Linux."""
    found = {}
    with contextlib.suppress(OSError):
        for fd in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError):
                found[os.fstat(int(fd)).st_ino] = f"/proc/{os.getpid()}/fd/{fd}"
    return found


def _inode_at(address: int) -> int | None:
    """The inode of the file that this process has mapped at an address. None where the system doesn't say."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, _, _, _, inode, *_ = line.split(maxsplit=5)
            if address < int(span.partition(b"-")[2], 16):
                return int(inode)
    return None


def locate(array: np.memmap[Any, Any]) -> tuple[list[str], Identity] | None:
    """Return paths that lead to the file that the array maps, and that file's identity. None if no path does.

    A mapping keeps a descriptor of its file. Where the system doesn't say which, any open file may be the one.
    """
    inode, held = _inode_at(array.ctypes.data), _descriptors()
    paths, identity = [], None
    for path in array.filename, held.get(inode or 0):
        with contextlib.suppress(OSError):
            status = os.stat(path or "")
            same = status.st_ino == inode if inode else status.st_ino in held
            if same and status.st_size == array.base.size():  # type: ignore[union-attr, operator]
                paths.append(str(path))
                identity = identity or (status.st_dev, status.st_ino)
    return (paths, identity) if identity else None


def reopen(paths: list[str], identity: Identity, offset: int, nbytes: int) -> np.memmap[Any, Any]:
    """Map bytes of the file that `locate` found, read-only, by the first path that still leads to it."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError), open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_dev, status.st_ino) == identity:
                return np.memmap(file, np.uint8, "r", offset, nbytes)
    raise OSError(f"{paths[0]} was replaced or removed while a worker started. Load it again, and make a new loader.")
