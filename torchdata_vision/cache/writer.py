"""Appending to a pack and a log of one's own, within the folder's limit, and with no lock.

A writer claims room with a mark and then measures the folder. It keeps the claim only if all claims fit the limit.
"""

import contextlib
import json
import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from .budget import Budget
from .handles import Handle, append
from .index import Index
from .marks import RENEWAL_SECONDS, Mark, new_token
from .records import RECORD_BYTES
from .usage import BLOCK, VERSION, WEIGHTS, Usage, log_path, numbered, pack_path, read_about

RECORD_CHARGE = RECORD_BYTES * WEIGHTS[".log"]
PACK_BYTES = 2**32 - 1

_SHARE = 64  # A claim takes this fraction of the room at most, so that little lies idle with any one writer.
_CLAIM_BYTES = 2**28
_INDEX_SHARE = 100  # Entries leave this fraction of the limit to records, for the same pictures in other places.
_ATTEMPTS = 4


def _end_claim(claim: Mark, folder: Path) -> None:
    if os.getpid() == claim.pid:  # A forked worker's copy ends nothing.
        claim.remove(folder)


class Writer:
    """Appends one process's entries and records to a cache. Its methods may raise OSError, and aren't thread-safe."""

    def __init__(self, budget: Budget, index: Index, home: str, recipe: list[str]) -> None:
        self._budget, self._index, self._path = budget, index, index.folder
        self._home, self._recipe, self._begun = home, recipe, False
        self._about = json.dumps({"version": VERSION, "source": home, "recipe": recipe}, indent=1)
        self.number = 0  # Of its pack and log.
        self._end_claim: Callable[[], object] = lambda: None
        self._pack: Handle | None = None
        self._left, self._until, self._takes_entries = 0, 0.0, False

    def reserve(self, nbytes: int, records: int, spare: Callable[[Path], bool]) -> bool:
        """Whether there is room for an entry of this size, if any, and for records. ``spare`` vetoes an eviction."""
        needed = nbytes + records * RECORD_CHARGE
        claimed = needed <= self._left and time.monotonic() < self._until and (self._takes_entries or not nbytes)
        if not claimed and not self._claim_room(needed, nbytes > 0, spare):
            return False
        self._left -= needed
        return True

    def _claim_room(self, needed: int, for_entries: bool, spare: Callable[[Path], bool]) -> bool:
        for attempt in range(1, _ATTEMPTS + 1):
            self.release()
            caches = self._budget.measure()
            if not self._begun:
                self._begun = True
                self._budget.delete_old_indexes(caches)
                caches = self._budget.measure()
            own = next((cache for cache in caches if cache.path == self._path), Usage(self._path, [], {}))
            # Among many writers that start together, each attempt may meet a rival for the pack.
            number = self._choose_pack(own, needed, for_entries) if attempt < _ATTEMPTS else new_token()
            new_files = BLOCK * sum(f"{number:08x}.{suffix}" not in own.files for suffix in ("pack", "log"))
            asked, spared = self._budget.limits(caches)
            limit = min(asked, spared) - min(asked, spared) // _INDEX_SHARE * for_entries
            room = limit - sum(cache.claimed for cache in caches) - new_files
            room -= 0 if "about.json" in own.files else len(self._about) + BLOCK
            if room >= needed:
                most = min(room // _SHARE, _CLAIM_BYTES, PACK_BYTES - own.packs.get(number, 0))
                self._left, self._takes_entries = max(needed, most), for_entries
                charged = own.charge(number)
                if self._try_claim(Mark.new("write", number, charged + new_files + self._left), charged, limit):
                    return True
                time.sleep(new_token() % 1000 * 1e-5)  # Both may have given way.
            elif not self._budget.evict(caches, needed - room, spare):
                if spared < asked:
                    self._budget.warn(self._path, "No space left but what is kept for your own files")
                break
        self.release()
        return False

    def _choose_pack(self, own: Usage, needed: int, for_entries: bool) -> int:
        """The number of a pack to append to: a free one if possible, or each epoch's new workers would add files."""
        logs = {} if for_entries else numbered(own.files, "log")  # A deleted pack's number may still be in records.
        left = {*own.packs, *logs} - {mark.token for mark in own.marked("write")}
        usable = [
            number for number in left if own.packs.get(number, 0) + needed <= PACK_BYTES and self._is_writable(number)
        ]
        if self.number in usable:
            return self.number
        return usable[new_token() % len(usable)] if usable else new_token()

    def _is_writable(self, number: int) -> bool:
        files = pack_path(self._path, number), log_path(self._path, number)
        return all(os.access(file, os.W_OK) for file in files if file.exists())  # They may be another user's.

    def _try_claim(self, claim: Mark, charged: int, limit: int) -> bool:
        """Leave the claim, and say whether it stands. Its pack and log held ``charged`` bytes when it was made."""
        self._path.mkdir(parents=True, exist_ok=True)
        self._budget.lease.leave(self._path)
        if read_about(self._path) != (self._home, self._recipe):
            (self._path / "about.json").write_text(self._about)
        self.take(claim)
        caches = self._budget.measure()
        rivals = [mark for cache in caches for mark in cache.marked("write") if mark.token == claim.token]
        grown = sum(cache.charge(claim.token) for cache in caches) > charged  # A rival has come and gone since.
        return rivals == [claim] and not grown and sum(cache.claimed for cache in caches) <= limit

    def take(self, claim: Mark) -> None:
        """Write under this claim from now on. The caller has made sure that it fits the limit."""
        claim.leave(self._path)
        self._end_claim = weakref.finalize(self, _end_claim, claim, self._path)
        self.number, self._until = claim.token, time.monotonic() + RENEWAL_SECONDS

    def release(self) -> None:
        """Publish the pending records, and give up the claim."""
        try:
            self.publish()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Give up the claim, and drop the pending records."""
        self._end_claim()
        self._pack, self._left = None, 0
        self._index.take_unpublished()

    def append(self, entry: bytes | memoryview) -> int:
        """Write an entry at the end of the pack, and return its offset."""
        self._pack = self._pack or Handle(pack_path(self._path, self.number), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        return append(self._pack, entry)

    def publish(self) -> None:
        """Let other processes find what was appended."""
        records, log = self._index.take_unpublished(), log_path(self._path, self.number)
        self._pack = None  # NFS shows other nodes what was written once the file is closed.
        for _ in range(_ATTEMPTS if records else 0):
            append(file := Handle(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), records)
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fd), log.stat()):  # Or a merge took the log away, maybe too early.
                    return
