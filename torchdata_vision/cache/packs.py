"""Reading entries from the packs of one recipe, whichever data set's cache holds them."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import numpy as np

from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from . import bands
from .handles import Handle
from .marks import Mark
from .records import PACK, Record, as_rows
from .usage import pack_path

if sys.platform != "win32":
    import resource

_PROBES = 2
_COLD_CHUNKS = 32  # Prefetching goes on for so many chunks after a probe has found a page missing.
_PREFETCHED_BYTES = 1 << 17  # Linux cuts a longer request to the disk's read-ahead, which is this by default.
_RWF_NOWAIT = 8
_preadv2 = getattr(ctypes.CDLL(None), "preadv2", None) if sys.platform == "linux" else None


class Packs:
    """The open packs of one process. Each cache that is read gets the ``lease``, which prevents its eviction."""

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
        """Renew the lease on these caches, or else on all that have been read. A read-only one goes unmarked."""
        for folder in folders or self._used:
            with contextlib.suppress(OSError):
                self._lease.leave(folder)
                os.utime(folder / "about.json")  # Outlasts the mark.

    def read(
        self, entries: Integers, windows: Integers, before: int = 0, memory: str = "rows"
    ) -> tuple[Arena, list[int]]:
        """Read each entry's rows of its window. Return an arena of them, and the positions of the damaged entries.

        ``entries`` are records `as_rows`, and those without a pack are passed over. The arena's first ``before``
        bytes are left free. It is valid until this thread next asks for the scratch buffer named ``memory``.
        """
        spans, frames, nbytes = _locate(entries, windows, before)
        pixels, numbers = arena.scratch(memory, nbytes), entries[:, PACK].tolist()
        failed = _read(spans, list(map(self._open.get, numbers)), pixels)
        # On NFS, only a new descriptor shows what another node has appended.
        return Arena(pixels, frames), [
            at for at in failed if _read(spans[at:][:1], [self._handle(numbers[at])], pixels)
        ]

    def read_whole(self, record: Record) -> Bytes | None:
        """An entry's H×W×C pixels, or None if it is damaged. They are valid until this thread calls this again."""
        held, failed = self.read(as_rows([record]), np.array([(0, 0, record.height, record.width)]), memory="whole")
        return None if failed else held.picture(0)

    def prefetch(self, entries: Integers, windows: Integers) -> None:
        """Have the system fetch what `read` would, all together, unless it seems to be in memory."""
        if sys.platform != "linux":
            return
        spans = _locate(entries, windows, 0)[0]
        wanted = np.stack([entries[:, PACK], spans[:, bands.POSITION], spans[:, bands.LENGTH]], 1)
        wanted = wanted[entries[:, PACK] != 0]
        if not all(self._in_memory(number, first + length // 2) for number, first, length in wanted[:_PROBES].tolist()):
            self._cold = _COLD_CHUNKS
        if self._cold <= 0:
            return
        self._cold -= 1
        for number, first, length in wanted.tolist():
            if handle := self._open.get(number) or self._handle(number):
                last = first + bands.stored_size(length)
                with contextlib.suppress(OSError):
                    for at in range(first, last, _PREFETCHED_BYTES):
                        os.posix_fadvise(handle.fd, at, min(_PREFETCHED_BYTES, last - at), os.POSIX_FADV_WILLNEED)

    def _in_memory(self, number: int, position: int) -> bool:
        """Whether this byte of a pack is known to be in the page cache."""
        # Through the C library, since conda's os.preadv takes no flag.
        if _preadv2 is None or (handle := self._open.get(number)) is None:
            return False
        byte, offset = ctypes.c_char(), ctypes.c_int64(position)
        return bool(_preadv2(handle.fd, (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1), 1, offset, _RWF_NOWAIT) > 0)


def _locate(entries: Integers, windows: Integers, before: int) -> tuple[Integers, Integers, int]:
    spans, frames = np.empty((len(entries), 4), np.int64), np.empty((len(entries), 6), np.int64)
    return spans, frames, bands.locate(entries, windows, before, spans, frames)


def _read(spans: Integers, handles: list[Handle | None], out: Bytes) -> list[int]:
    """Read the spans into ``out``, and list the damaged ones. Holding the handles keeps their descriptors open."""
    fds = np.array([handle.fd if handle else -2 for handle in handles], np.int64)
    return [] if bands.read(spans, fds, out) else np.flatnonzero(fds == -1).tolist()
