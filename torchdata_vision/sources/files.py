"""Pictures that have paths: local files, members of archives, and URLs."""

import functools
import itertools
import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..errors import UnreadableError, blame
from ..kernels.parameters import Integers
from ..threads import in_threads
from .paths import Paths
from .stores.blobs import check_size
from .stores.remote import concurrently
from .stores.store import Store
from .urls import is_url, shown

_FILES_A_TASK = 4  # Handing a task to a thread costs as much as reading one.
_SLOW_READ = 0.5e-3  # Seconds. A photograph in the page cache takes a tenth of that.
_STATUS = struct.Struct("<2Q2q")
_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000  # Of a file system's clock, in nanoseconds, at most.
_EARLIEST = 10**18  # September 2001. File systems that keep no times give 1970 or 1980.
_read_only: dict[int, bool] = {}  # By device.


def _read(store: Store, path: str) -> bytes | UnreadableError:
    try:
        if store.leads_elsewhere(path):
            return store.read(path)
        with open(path, "rb", buffering=0) as file:
            check_size(path, os.fstat(file.fileno()).st_size)
            return file.readall()
    except (OSError, ValueError) as error:
        return blame(shown(path), error)


def _read_local(
    read: Callable[[str], bytes | UnreadableError], paths: Sequence[str], threads: int
) -> Iterator[bytes | UnreadableError]:
    """Threads take over after a slow read. For files in the page cache, they would only contend for the GIL."""
    done, is_slow = 0, False
    while done < len(paths) and not (is_slow and threads > 1):
        start = time.perf_counter()
        data = read(paths[done])
        done, is_slow = done + 1, time.perf_counter() - start > _SLOW_READ
        yield data
    tasks = [paths[at : at + _FILES_A_TASK] for at in range(done, len(paths), _FILES_A_TASK)]
    yield from itertools.chain.from_iterable(in_threads(lambda task: list(map(read, task)), tasks, threads))


def _identify(store: Store, path: str) -> bytes | UnreadableError:
    try:
        if store.leads_elsewhere(path):
            return store.identity(path)
        status = os.stat(path)
    except (OSError, ValueError) as error:
        return blame(shown(path), error)
    return identity_of(path, status) or os.urandom(16)


def identity_of(path: str, status: os.stat_result) -> bytes:
    """Bytes that change whenever this local file may have, from its ``os.stat``.

    They are empty for a file that has only just changed: another write within this tick would leave its times alone.
    """
    changed = status.st_ctime_ns
    if abs(time.time_ns() - changed) < (_TICK if changed % 1_000_000_000 else _COARSE_TICK):
        return b""
    if changed < _EARLIEST or (changed % 1_000_000_000 == 0 and _is_read_only(path, status.st_dev)):
        return b""  # Another build of this disk image may hold a twin, with the same inode and size.
    return _STATUS.pack(status.st_ino, status.st_size, status.st_mtime_ns, changed) + os.fsencode(path)


def _is_read_only(path: str, device: int) -> bool:
    if device not in _read_only:
        _read_only[device] = hasattr(os, "statvfs") and bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    return _read_only[device]


@dataclass(frozen=True)
class Files:
    """The `Source` for pictures that have paths."""

    paths: Paths
    store: Store

    @property
    def home(self) -> str:
        return self.paths.home

    def __len__(self) -> int:
        return len(self.paths)

    def names(self, indices: Integers) -> list[str]:
        return list(map(shown, self.paths.at(indices)))

    def identities(self, indices: Integers) -> list[bytes | UnreadableError]:
        if members := self.store.members(paths := self.paths.at(indices)):
            return members[0].identities(members[1])
        self.store.check_versions(paths)
        return [_identify(self.store, path) for path in paths]

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        paths = self.paths.at(indices)
        if members := self.store.members(paths):
            return members[0].read_many(members[1], threads)
        read = functools.partial(_read, self.store)
        return concurrently(read, paths) if any(map(is_url, paths)) else _read_local(read, paths, threads)

    def take(self, indices: Integers) -> "Files":
        return Files(self.paths.take(indices), self.store)
