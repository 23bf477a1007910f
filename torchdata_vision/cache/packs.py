"""Reading entries from the packs of one recipe, whichever data set's cache holds them."""

import contextlib
import ctypes
import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from . import bands
from .bands import BAND, STRIDE
from .handles import Handle
from .marks import Mark
from .records import Record
from .survey import pack_path

if sys.platform != "win32":
    import resource

Span = tuple[Record, int, int]  # An entry, and the range of its bytes that is needed.

_PROBES = 2
_COLD_CHUNKS = 32  # Announcing goes on for so many chunks after a probe has found a page missing.
_ANNOUNCED_BYTES = 1 << 17  # Linux cuts a longer announcement to the disk's read-ahead, which is this by default.
_RWF_NOWAIT = 8
_preadv2 = getattr(ctypes.CDLL(None), "preadv2", None) if sys.platform == "linux" else None


class Packs:
    def __init__(self, lease: Mark) -> None:
        self._lease, self._cold = lease, 0
        self._folders: dict[int, Path] = {}
        self._open: dict[int, Handle] = {}
        self._used: set[Path] = set()
        self._most_open = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**32 // 4, 1024)

    def update(self, folders: dict[int, Path]) -> None:
        """Say which packs there are, and where. A deleted one holds its room until it is closed."""
        self._folders, self._open = folders, {key: each for key, each in self._open.copy().items() if key in folders}
        self._used &= set(folders.values())

    def add(self, number: int, folder: Path) -> None:
        self._folders[number] = folder

    def holds(self, record: Record) -> bool:
        return record.pack in self._open or self._handle(record.pack) is not None

    def _handle(self, number: int) -> Handle | None:
        if (folder := self._folders.get(number)) is None:
            return None
        try:
            handle = Handle(pack_path(folder, number), os.O_RDONLY)
        except OSError:
            return None
        if len(self._open) < self._most_open:
            self._open[number] = handle
        if folder not in self._used:
            self._used = self._used | {folder}
            self.mark_used(folder)
        return handle

    def mark_used(self, *folders: Path) -> None:
        """These caches, or else all that have been read. A read-only one can do without."""
        for folder in folders or self._used:
            with contextlib.suppress(OSError):
                self._lease.leave(folder)
                os.utime(folder / "about.json")  # Outlasts the mark.

    def read(self, record: Record, begin: int, end: int, out: memoryview) -> bool:
        """Fill ``out`` with an entry's bytes, and say whether they are sound. The range is of whole bands."""
        position, seed = record.offset + begin // BAND * STRIDE, record.seal + begin // BAND
        if (handle := self._open.get(record.pack)) and bands.read(handle.fd, position, seed, out[: end - begin]):
            return True
        handle = self._handle(record.pack)  # On NFS, only a new descriptor shows what another node has appended.
        return handle is not None and bands.read(handle.fd, position, seed, out[: end - begin])

    def announce(self, spans: Iterable[Span]) -> None:
        """Have the system fetch these together, unless they seem to be in memory."""
        if sys.platform != "linux":
            return
        probes = list(itertools.islice(spans := iter(spans), _PROBES))
        if not all(map(self._in_memory, probes)):
            self._cold = _COLD_CHUNKS
        if self._cold <= 0:
            return
        self._cold -= 1
        for record, begin, end in itertools.chain(probes, spans):
            if handle := self._open.get(record.pack) or self._handle(record.pack):
                first = record.offset + begin // BAND * STRIDE
                last = first + bands.stored_size(end - begin)
                with contextlib.suppress(OSError):
                    for at in range(first, last, _ANNOUNCED_BYTES):
                        os.posix_fadvise(handle.fd, at, min(_ANNOUNCED_BYTES, last - at), os.POSIX_FADV_WILLNEED)

    def _in_memory(self, span: Span) -> bool:
        """False also where the system can't tell. It asks the C library, since conda's ``os.preadv`` takes no flag."""
        record, begin, end = span
        if _preadv2 is None or (handle := self._open.get(record.pack)) is None:
            return False
        byte, middle = ctypes.c_char(), ctypes.c_int64(record.offset + (begin + end) // 2)
        return bool(_preadv2(handle.fd, (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1), 1, middle, _RWF_NOWAIT) > 0)


def whole_bands(record: Record, top: int, rows: int) -> Span:
    """What must be read to have these rows."""
    row = record.width * record.channels
    return record, top * row // BAND * BAND, min(-(-(top + rows) * row // BAND) * BAND, record.height * row)
