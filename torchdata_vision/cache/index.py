"""One cache's records: the recent ones in a log for each writer, and the rest merged into two tables."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from .record_table import PARTS, RecordTable, part_of, write_table
from .records import CONTENT, NAME, RECORD, RECORD_BYTES, Record, Records, passes_checksum

_TABLES = {NAME: "names.table", CONTENT: "contents.table"}
_FEWEST_MERGED = 8192
_LOGGED_SHARE = 64  # Each process holds the logs in memory, so they are merged at this fraction of the tables.
_GENERATION = slice(RECORD.fields["generation"][1], RECORD.fields["checksum"][1])  # type: ignore[index]


def _rank(record: bytes) -> tuple[bytes, bytes]:
    """Two writers may give a key the same generation. Every reader then prefers the same record."""
    return record[_GENERATION][::-1], record


class Index:
    """What this process has read of the index in ``folder``. `get` may run beside anything; the rest needs a lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unpublished: dict[int, bytes] = {}
        self._recent: dict[int, bytes] = {}
        self._tables = [RecordTable(folder / "none")] * 2
        self._read_to: dict[str, int] = {}  # For each log.
        self._version: list[tuple[int, int, int]] = []

    def refresh(self, files: dict[str, os.stat_result]) -> None:
        """Read what is new, given the folder's files."""
        tables = [files[name] for name in _TABLES.values() if name in files]
        version = [(status.st_ino, status.st_size, status.st_mtime_ns) for status in tables]
        logs = {name: status.st_size for name, status in files.items() if name.endswith(".log")}
        recent = self._recent
        if version != self._version or any(logs.get(name, 0) < end for name, end in self._read_to.items()):
            self._tables = [RecordTable(self.folder / name) for name in _TABLES.values()]
            recent, self._read_to, self._version = {}, {}, version
        for name, size in logs.items():
            if size - self._read_to.get(name, 0) >= RECORD_BYTES:
                with contextlib.suppress(OSError):
                    self._read_log(name, recent)
        self._recent = recent

    def _read_log(self, name: str, recent: dict[int, bytes]) -> None:
        with open(self.folder / name, "rb") as log:
            end = log.seek(self._read_to.get(name, 0))
            while len(record := log.read(RECORD_BYTES)) == RECORD_BYTES:
                end += RECORD_BYTES
                if passes_checksum(record):
                    known = recent.setdefault(key := int.from_bytes(record[:8], "little"), record)
                    if known is not record and _rank(record) > _rank(known):
                        recent[key] = record
        self._read_to[name] = end

    def get(self, key: int) -> bytes:
        """The key's encoded record, or zeros if there is none that passes its checksum."""
        return self._recent.get(key) or self._tables[key & 1].get(key)

    def put(self, record: Record, publish: bool = True) -> None:
        """Supersede the key's record: here at once, and for others if it is to be published."""
        generation = Record.decode(self.get(record.key)).generation + 1
        self._recent[record.key] = data = record._replace(generation=generation).encode()
        if publish:
            self._unpublished[record.key] = data

    def take_unpublished(self) -> bytes:
        records, self._unpublished = self._unpublished, {}
        return b"".join(records.values())

    def scan(self, kind: int) -> Iterator[Records]:
        """Each key's record, unless it is withdrawn, in sorted parts. Those from a table are unchecked."""
        recent = np.frombuffer(b"".join(data for key, data in self._recent.items() if key & 1 == kind), RECORD)
        parts = part_of(recent)
        for part in range(PARTS):
            records = np.concatenate([recent[parts == part], self._tables[kind].part(part)], dtype=RECORD)
            records = records[np.unique(records["key"], return_index=True)[1]]
            yield records[records["pack"] != 0]

    @property
    def needs_merging(self) -> bool:
        logged = sum(self._read_to.values()) // RECORD_BYTES
        return logged > max(_FEWEST_MERGED, sum(table.count for table in self._tables) // _LOGGED_SHARE)

    def merge(self, logs: Collection[str], packs: Collection[int]) -> None:
        """Move these logs, which have been read and take no more records, into the tables.

        Records of entries that aren't in one of ``packs`` are dropped.
        """
        for kind, name in _TABLES.items():
            count = self._tables[kind].count + sum(key & 1 == kind for key in self._recent)
            parts = (records[np.isin(records["pack"], list(packs))] for records in self.scan(kind))
            if count:
                write_table(self.folder / name, parts, count)
        for name in logs:
            (self.folder / name).unlink(missing_ok=True)
