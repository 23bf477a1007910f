"""Merging a cache's logs into its tables, and copying a pack without its dead entries. One process does it for all.

A kill at any point loses some entries at worst.
"""

import contextlib
import os
import time

import numpy as np

from ..kernels.parameters import Integers
from .bands import stored_size
from .index import Index
from .marks import Mark, new_token
from .records import CONTENT, NAME, RECORD, Record, Records, passes_checksum
from .usage import BLOCK, Usage, files_in, log_path, pack_numbers, pack_path
from .writer import RECORD_CHARGE, Writer

_DEAD_SHARE = 16  # A pack is copied to free this fraction of it, or more.
_MOVED_BYTES = 2**24
_REST_SECONDS = 2e-6  # Between two searches that find nothing, for each byte of an index beyond a tiny one.


def merge(index: Index) -> None:
    """Move the records of all logs into the tables."""
    folder, logs = index.folder, []
    for name in os.listdir(folder):
        if name.endswith(".log"):  # Its writer begins a new one.
            logs.append(f"merging-{new_token():08x}.log")
            os.rename(folder / name, folder / logs[-1])
    index.refresh(files_in(folder))
    index.merge(logs, pack_numbers(folder.parent))
    index.refresh(files_in(folder))


def may_have_dead_entries(usage: Usage, has_withdrawn: bool) -> bool:
    """Whether entries may have died since someone last looked for dead ones."""
    index = [status for name, status in usage.files.items() if name.endswith((".log", ".table"))]
    if not (swept := usage.files.get("swept")):
        return bool(usage.packs)
    rested = abs(time.time() - swept.st_mtime) > _REST_SECONDS * (sum(status.st_size for status in index) - 2**14)
    changed = max((status.st_mtime_ns for status in index), default=swept.st_mtime_ns) >= swept.st_mtime_ns
    return rested and (changed or has_withdrawn)


def _sizes(records: Records) -> Integers:
    nbytes: Integers = records["height"].astype(np.int64) * records["width"] * records["channels"]
    return stored_size(nbytes)


def _deadest_pack(index: Index, usage: Usage, named: Records) -> int | None:
    """The pack with the most dead bytes, if it is worth copying.

    An entry is alive if it is the one for its content, and that content's id is among the sorted ids in ``named``.
    """
    alive, ends = dict.fromkeys(usage.packs, 0), dict.fromkeys(usage.packs, 0)
    for records in index.scan(CONTENT):
        sizes, is_named = _sizes(records), _among(records["content_id"], named)
        for number in usage.packs.keys() & set(np.unique(records["pack"]).tolist()):
            inside = (records["pack"] == number) & (records["offset"] + sizes <= usage.packs[number])
            alive[number] += int((sizes + 2 * RECORD_CHARGE)[inside & is_named].sum())
            ends[number] = max(ends[number], int((records["offset"] + sizes)[inside].max(initial=0)))
    busy = {mark.token for mark in usage.marked("write")}  # Their last entries may have no record yet.
    dead = {number: (ends[number] if number in busy else size) - alive[number] for number, size in usage.packs.items()}
    worthwhile = [number for number in dead if dead[number] > usage.packs[number] // _DEAD_SHARE]
    return max(worthwhile, key=dead.__getitem__, default=None)


def _among(content_ids: Records, ordered: Records) -> Records:
    return np.searchsorted(ordered, content_ids, "right") > np.searchsorted(ordered, content_ids)


def _sound(parts: list[Records]) -> list[Record]:
    encoded = (record.tobytes() for record in np.concatenate(parts, dtype=RECORD))
    return [Record.decode(data) for data in encoded if passes_checksum(data)]


def compact(index: Index, writer: Writer) -> bool:
    """Move the live entries of the deadest pack to a new one, and say whether that freed anything."""
    (index.folder / "swept").touch()
    usage = Usage.of(index.folder)
    index.refresh(files_in(index.folder))
    named = np.sort(np.concatenate([records["content_id"].copy() for records in index.scan(NAME)]))
    if (number := _deadest_pack(index, usage, named)) is None:
        for mark in usage.marked("write"):  # The end of a busy pack can't be judged, so it is worth another search.
            with contextlib.suppress(OSError):
                os.utime(log_path(index.folder, mark.token))
        return False
    entries = _sound(
        [each[(each["pack"] == number) & _among(each["content_id"], named)] for each in index.scan(CONTENT)]
    )
    content_ids = np.sort(np.array([entry.content_id for entry in entries], np.uint64))
    records = {entry.content_id: [entry] for entry in sorted(entries, key=lambda entry: -entry.offset)}
    for name in _sound([each[_among(each["content_id"], content_ids)] for each in index.scan(NAME)]):
        records[name.content_id].append(name)
    writer.release()
    writer.take(Mark.new("write", amount=usage.packs[number] + 2 * BLOCK))  # Others keep off the room meanwhile.
    _move(index, writer, number, list(records.values()))
    writer.release()
    merge(index)
    with contextlib.suppress(FileNotFoundError):
        (index.folder / "swept").unlink()  # Another pack may be worth it too.
    return True


def _move(index: Index, writer: Writer, number: int, entries: list[list[Record]]) -> None:
    """Copy entries, last first, to the writer's pack. The old one is cut as it goes, so that the limit holds."""
    path = pack_path(index.folder, number)
    with path.open("r+b", buffering=0) as pack:
        unpublished = 0
        for entry, *names in entries:
            data = os.pread(pack.fileno(), stored_size(entry.nbytes), entry.offset)
            if len(data) == stored_size(entry.nbytes):
                pack.truncate(entry.offset)
                offset = writer.append(data)
                for record in entry, *names:
                    index.put(record._replace(pack=writer.number, offset=offset))
                if (unpublished := unpublished + len(data)) > _MOVED_BYTES:
                    unpublished = 0
                    writer.publish()
        pack.truncate(0)  # Readers may keep it open for a while.
    path.unlink()
