"""One data set's cache: finding entries by name or by content, and adding them."""

import contextlib
import errno
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest as digest

from ..kernels.parameters import Bytes
from . import bands
from .budget import Budget
from .compaction import compact, may_have_dead_entries, merge
from .index import Index
from .marks import RENEWAL_SECONDS, sole_compactor
from .packs import Packs
from .records import Record, Sighting, content_record, orientation_in
from .usage import VERSION, Usage, cache_paths, files_in, numbered
from .writer import PACK_BYTES, Writer

Examples = Callable[[], Iterable[tuple[bytes, int]]]  # The bytes and variants of some of the data set's pictures.

_REFRESH_SECONDS = 10
_PAUSE_SECONDS = 10
_FRUITLESS_HASHES = 32
_MERGE_SECONDS = 1  # Between attempts, for someone else may be at it.
# A miss makes a process reread the index. Where that is slow, as on a network, it gets a twentieth of the time.
_QUICK_SECONDS, _REST_FACTOR = 0.002, 20


class Cache:
    """The stored results of one ``recipe`` (decoding and fixed steps) on the pictures in the folder ``home``.

    Threads may share it, and it may be forked or pickled. A fault of the cache's own files never raises: it causes
    a miss, and one warning.
    """

    def __init__(self, budget: Budget, home: str, recipe: list[str]) -> None:
        self.budget, self._home, self._recipe = budget, home, recipe
        self._salt, place = digest(json.dumps([VERSION, recipe]).encode()), 0
        with contextlib.suppress(OSError, ValueError):
            place = os.stat(home).st_ino  # Nodes that each have a copy at the same path get an index each.
        self._family = f"pixels-v{VERSION}-{self._salt >> 32:08x}"
        self.path = budget.root / f"{self._family}{digest(os.fsencode(home), place) >> 32:08x}"
        self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.budget, self._home, self._recipe)

    def _start(self) -> None:
        self._lock, self._index, self.packs = threading.Lock(), Index(self.path), Packs(self.budget.lease)
        self._writer = Writer(self.budget, self._index, self._home, self._recipe)
        self._indexes = {self.path: self._index}  # Then those of other data, with the same recipe.
        self._examples: list[Record] | None = None
        self._about_path: str | None = None  # Set once about.json exists. If that vanishes, the cache was deleted.
        self._refresh_at = self._catch_up_at = self._renew_at = self._merge_at = self._paused_until = 0.0
        self._refused, self._refused_until, self._no_records_until, self._has_withdrawn = 0, 0.0, 0.0, False
        self._refreshes = [0.0]  # The seconds that the latest refreshes took.
        self._unknown_in_a_row = 0  # The files that were last hashed, and had no entry under any name.
        self._pid = os.getpid()

    @property
    def full(self) -> bool:
        """Whether an entry was refused in the last few seconds, for want of room or because a write failed."""
        return time.monotonic() < max(self._refused_until, self._paused_until)

    def limit(self) -> int:
        """The bytes that all caches in this one's root may take together."""
        return min(self.budget.limits(self.budget.measure()))

    @property
    def exhausted(self) -> bool:
        """Whether a miss brings nothing at present: there is no room for it, and hashing finds no renamed entries."""
        return self._unknown_in_a_row >= _FRUITLESS_HASHES and self.full

    def room(self) -> int:
        """The part of the `limit` that isn't taken by caches of other recipes that can't be evicted."""
        caches = self.budget.measure()
        others = (cache for cache in caches if not (cache.idle or cache.path.name.startswith(self._family)))
        return max(min(self.budget.limits(caches)) - sum(cache.claimed for cache in others), 0)

    def try_writing(self) -> None:
        """Raise the OSError that adding an entry would meet, if any. Nothing is left on the disk."""
        folder = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")

    def are_named(self, names: Sequence[str]) -> list[bool]:
        """Whether each image had an entry when the index was last read. The files aren't looked at."""
        return [Record.decode(self._index.get(self._key(name, 0))).pack != 0 for name in names]

    def _key(self, name: str, variant: int) -> int:
        return digest(name.encode(errors="surrogatepass"), self._salt ^ variant) & ~1

    def find(self, names: Sequence[str], identities: Sequence[bytes], variants: Sequence[int]) -> list[Record | None]:
        """The entry of each picture that has been seen under this name and identity. Begin each chunk with this."""
        if self._pid != os.getpid():
            self._start()
        if self._about_path and not os.access(self._about_path, os.F_OK):
            with self._lock:
                self._writer.abandon()
                self._refresh_at = self._refused_until = self._no_records_until = 0.0
        fresh = time.monotonic() >= self._refresh_at
        if fresh:
            self._refresh()
        found = list(map(self._find, names, identities, variants))
        if not fresh and not all(found) and self.catch_up():
            found = list(map(self._find, names, identities, variants))
        return found

    def _find(self, name: str, identity: bytes, variant: int) -> Record | None:
        record = Record.decode(self._index.get(self._key(name, variant)))
        return record if identity and orientation_in(record, identity) <= 8 and self.packs.holds(record) else None

    def catch_up(self) -> bool:
        """Learn what other processes have added, unless it is too soon to ask again."""
        if due := time.monotonic() >= self._catch_up_at:
            self._refresh()
        return due

    def _refresh(self) -> None:
        self.publish()
        with self._lock:
            began = time.monotonic()
            family = [path for path in cache_paths(self.budget.root) if path.name.startswith(self._family)]
            files = {path: files_in(path) for path in dict.fromkeys([self.path, *family])}
            folders = {number: path for path in files for number in numbered(files[path], "pack")}
            kept = [path for path in files if path == self.path or path in folders.values()]
            indexes = {path: self._indexes.get(path) or Index(path) for path in kept}
            for path, index in indexes.items():
                index.refresh(files[path])
            self._indexes, now = indexes, time.monotonic()
            self.packs.update(folders)
            self._about_path = f"{self.path}/about.json" if "about.json" in files[self.path] else None
            if now >= self._renew_at:
                self._renew_at = now + RENEWAL_SECONDS
                self.packs.mark_used(self.path)
                self.packs.mark_used()
            self._refreshes = [*self._refreshes[-2:], now - began]  # The quickest wasn't interrupted.
            self._refresh_at = now + _REFRESH_SECONDS
            self._catch_up_at = now + (min(self._refreshes) - _QUICK_SECONDS) * _REST_FACTOR

    def recognise(self, seen: Sighting, encoded: bytes) -> Record:
        """The record for these bytes, which were just read from the source. It has a pack if there is an entry."""
        content, key = self._content(seen, encoded), self._key(seen.name, seen.variant)
        held = self._find_content(content)
        self._unknown_in_a_row = 0 if held else self._unknown_in_a_row + 1
        with self._writing():
            if held:
                self._record_name(seen, held)
            elif Record.decode(self._index.get(key)).pack:
                self._withdraw(self._index, key)  # Even if the new picture finds no room, the old one is dead.
        return held or content

    def _content(self, seen: Sighting, encoded: bytes) -> Record:
        return content_record(encoded, self._salt ^ seen.variant ^ seen.revision << 8)

    def _find_content(self, content: Record) -> Record | None:
        for index in self._indexes.values():
            record = Record.decode(index.get(content.key))
            if record.fingerprint == content.fingerprint and self.packs.holds(record):
                return record
        return None

    def _record_name(self, seen: Sighting, entry: Record, reserved: bool = False) -> None:
        fingerprint = digest(seen.identity) ^ seen.orientation if seen.identity else 0
        record = entry._replace(key=self._key(seen.name, seen.variant), fingerprint=fingerprint)
        if Record.decode(self._index.get(record.key))[:-1] != record[:-1] and (reserved or self._reserve_record()):
            self._index.put(record)

    def _withdraw(self, index: Index, key: int) -> None:
        index.put(Record(key, 0), publish=False)  # In this process's memory, which can't fail.
        if index is self._index and self._reserve_record():
            index.put(Record(key, 0))
        if not self._has_withdrawn:  # It may be worth compacting now.
            self._has_withdrawn, self._refused_until = True, min(self._refused_until, self._catch_up_at)

    def discard(self, seen: Sighting, encoded: bytes, damaged: Record) -> None:
        """Forget an entry that failed its check. If it has only moved, `recognise` then finds it."""
        self._refresh()
        key = self._content(seen, encoded).key
        with self._writing():
            for index in self._indexes.values():
                record = Record.decode(index.get(key))
                if (record.pack, record.offset) == (damaged.pack, damaged.offset):
                    self._withdraw(index, key)

    def keep(self, seen: Sighting, content: Record, picture: Bytes, size: tuple[int, int], examples: Examples) -> None:
        """Add an H×W×C picture as the entry of the ``content`` that `recognise` returned, if there is room.

        ``size`` is the file's height and width. ``examples`` tell which idle caches hold this data, and must stay.
        """
        with self._writing():
            if held := self._find_content(content):
                self._record_name(seen, held)
            elif self._reserve_entry(bands.stored_size(picture.nbytes), examples):
                offset, (height, width, channels) = (
                    self._writer.append(bands.encode(picture, content.content_id)),
                    picture.shape,
                )
                entry = Record(*content[:3], self._writer.number, offset, height, width, channels, *size)
                self.packs.add(entry.pack, self.path)
                self._index.put(entry)
                self._record_name(seen, entry, reserved=True)
                self._about_path = f"{self.path}/about.json"

    def _reserve_record(self) -> bool:
        if time.monotonic() < max(self._paused_until, self._no_records_until):
            return False
        if not (reserved := self._writer.reserve(0, 1, self._indexes.__contains__)):
            self._no_records_until = time.monotonic() + _PAUSE_SECONDS
        return reserved

    def _reserve_entry(self, nbytes: int, examples: Examples) -> bool:
        now = time.monotonic()
        if now < self._paused_until or (now < self._refused_until and nbytes >= self._refused) or nbytes >= PACK_BYTES:
            return False
        while not self._writer.reserve(nbytes, 2, lambda path: self._may_serve(path, examples)):
            if not self._compact():
                # Sizes differ, and measuring the folder for each slightly smaller entry would cost more than it gains.
                self._refused, self._refused_until = nbytes // 2, time.monotonic() + _PAUSE_SECONDS
                return False
        return True

    def _may_serve(self, path: Path, examples: Examples) -> bool:
        """Whether an idle cache may hold this data's pictures, from a copy elsewhere. Then it isn't evicted."""
        if path == self.path or path not in self._indexes:
            return path in self._indexes
        if self._examples is None:
            self._examples = [content_record(encoded, self._salt ^ variant) for encoded, variant in examples()]
        return any(Record.decode(self._indexes[path].get(each.key)).pack for each in self._examples)

    def _compact(self) -> bool:
        due, self._has_withdrawn = self._has_withdrawn, False
        if not may_have_dead_entries(Usage.of(self.path), due):
            return False
        with sole_compactor(self.path) as alone:
            if freed := alone and compact(self._index, self._writer):
                self.packs.add(self._writer.number, self.path)
                self._refresh_at = 0.0
        return freed

    def publish(self) -> None:
        """Let other processes find what was added. End each run of additions with this."""
        with self._writing():
            self._writer.publish()
            if self._index.needs_merging and time.monotonic() >= max(self._merge_at, self._paused_until):
                self._merge_at = time.monotonic() + _MERGE_SECONDS
                with sole_compactor(self.path) as alone:
                    self._index.refresh(files_in(self.path))
                    if alone and self._index.needs_merging:
                        merge(self._index)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError as error:
                self._writer.abandon()
                deleted = isinstance(error, FileNotFoundError)  # The folder can be made again at once.
                self._paused_until = time.monotonic() + (1 if deleted else _PAUSE_SECONDS)
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self.budget.give_back(self.path)
                self.budget.warn(self.path, error.strerror)
