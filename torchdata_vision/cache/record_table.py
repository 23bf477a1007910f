"""Records in a file that is searched where it lies, so that opening it costs the same at any size.

Records are sorted by key, and spread out so that a key's top bits give its slot or one shortly before it. The
file is read with system calls, not mapped: processes share it through the page cache, and a cut can't raise SIGBUS.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .handles import Handle
from .records import NO_RECORD, RECORD, RECORD_BYTES, Record, Records, passes_checksum

PARTS = 64  # Ranges of keys. Whoever goes through a table holds one at a time.
_REACH = 32  # Slots that are searched. With a quarter empty, one record in ten million lies further, and is lost.
_LOAD = 0.75


def part_of(records: Records) -> Records:
    """For each record, which of the `PARTS` ranges its key lies in."""
    parts: Records = records["key"] // np.uint64(2**64 // PARTS)
    return parts


class RecordTable:
    """Looks up records by key in the file at ``path``. A missing or damaged file is an empty table."""

    def __init__(self, path: Path) -> None:
        self.slots = self.count = 0
        with contextlib.suppress(OSError):
            self._file = Handle(path, os.O_RDONLY)
            if passes_checksum(header := os.pread(self._file.fd, RECORD_BYTES, 0)):
                self.slots, self.count = Record.decode(header)[:2]

    def _read(self, slot: int, count: int) -> bytes:
        try:
            return os.pread(self._file.fd, count * RECORD_BYTES, (slot + 1) * RECORD_BYTES) if self.slots else b""
        except OSError:
            return b""

    def get(self, key: int) -> bytes:
        nearby = self._read((key >> 32) * self.slots >> 32, _REACH)
        at = nearby.find(key.to_bytes(8, "little"))
        record = nearby[at : at + RECORD_BYTES]
        return record if at >= 0 and passes_checksum(record) else NO_RECORD

    def part(self, part: int) -> Records:
        """The records whose keys are in this range, unchecked."""
        data = self._read(part * self.slots // PARTS, self.slots // PARTS + 1 + _REACH)
        records = np.frombuffer(data, RECORD, len(data) // RECORD_BYTES)
        return records.compress((part_of(records) == part) & (records["pack"] != 0))


def write_table(path: Path, parts: Iterable[Records], count: int) -> None:
    """Replace a table at one stroke. ``parts`` are sorted by key, and hold ``count`` records at most."""
    slots, end, written, draft = int(count / _LOAD) + 1, 0, 0, path.with_suffix(".draft")
    try:
        with draft.open("wb") as file:
            file.seek(RECORD_BYTES)
            for records in filter(len, parts):
                homes = ((records["key"] >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)).astype(np.int64)
                ranks = np.arange(len(records))
                places = np.maximum.accumulate(np.maximum(homes - end - ranks, 0)) + ranks
                spread = np.zeros(places[-1] + 1, RECORD)
                spread[places] = records
                file.write(spread.tobytes())
                end, written = end + len(spread), written + len(records)
            file.seek(0)
            file.write(Record(slots, written).encode())
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave an empty table, with the logs already gone.
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
