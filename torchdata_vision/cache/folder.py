"""A cache's folder: its name, its limit, and writing within that limit. docs/cache.md gives the layout."""

import contextlib
import glob
import json
import os
import re
import shutil
import struct
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import xxhash

from ..machine import usable_memory
from ..sources.paths import PathLike

if sys.platform != "win32":
    import fcntl

VERSION = 1  # Of the folder and of its entries.

_NAME = re.compile(r"pixels-v\d+-[0-9a-f]{16}")
_USAGE = struct.Struct("<qd")  # Bytes in use, and when they were last counted.
_RECOUNT_SECONDS = 600  # A full cache is counted again this often, in case someone has deleted entries.
_LOCK_SECONDS = 2  # A job that was suspended while it held the lock mustn't stop the others.
_PAUSE_SECONDS = 10
_BLOCK = 4096
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def default_root() -> Path:
    return platformdirs.user_cache_path("torchdata_vision", appauthor=False)


def parse_limit(limit: float | str | None) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, str):
        if found := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", limit.strip().lower()):
            return int(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2] or ""])
    elif not isinstance(limit, bool) and 0 <= limit < float("inf"):
        return int(limit)
    raise ValueError(f'cache_limit is {limit!r}. Pass a number of bytes, or text such as "20GB" or "512MiB".')


def on_disk(nbytes: int) -> int:
    return -(-nbytes // _BLOCK) * _BLOCK


def _entry_sizes(folder: Path) -> Iterator[int]:
    for entry in glob.iglob("??/*", root_dir=folder):  # Unlike Path.glob, it survives a folder's deletion.
        with contextlib.suppress(FileNotFoundError):
            yield on_disk(os.path.getsize(os.path.join(folder, entry)))


def _wait_for_lock(fd: int) -> None:
    deadline, pause = time.monotonic() + _LOCK_SECONDS, 5e-5
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(pause)
        pause = min(2 * pause, 2e-3)
    raise TimeoutError


class CacheFolder:
    """The entries made from the files under ``source`` by one ``recipe``."""

    def __init__(self, root: Path, source: str, recipe: list[str], limit: int | None) -> None:
        self._about = json.dumps({"version": VERSION, "source": source, "recipe": recipe}, indent=1)
        self.salt = xxhash.xxh3_64_intdigest(self._about.encode())
        self.path, self._limit = root / f"pixels-v{VERSION}-{self.salt:016x}", limit
        self._prefix = f"{self.path}{os.sep}"
        self._refused, self._refused_until, self._paused_until = 0, 0.0, 0.0
        self._warned = False

    def locate(self, source: str, as_mask: bool) -> tuple[str, int]:
        """The file of a source's entry, and the salt that ties the entry to that name and this recipe."""
        digest = xxhash.xxh3_128_intdigest(os.fsencode(source), self.salt ^ as_mask)
        name = f"{digest:032x}"
        return f"{self._prefix}{name[:2]}/{name[2:]}", digest & 0xFFFFFFFFFFFFFFFF

    def limit(self, used: int | None = None) -> int:
        if self._limit is None:
            existing = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
            free = shutil.disk_usage(existing).free + (sum(_entry_sizes(self.path)) if used is None else used)
            self._limit = min(usable_memory(), free) // 2
        return self._limit

    @property
    def full(self) -> bool:
        return time.monotonic() < max(self._refused_until, self._paused_until)

    def may_hold(self, file: str, nbytes: int) -> bool:
        """False for a while after a failed write, and for a new entry no smaller than one that didn't fit."""
        if time.monotonic() < self._paused_until:
            return False
        return nbytes < self._refused or not self.full or os.path.exists(file)

    def store(self, file: str, header: bytes, pixels: memoryview) -> None:
        """Write an entry if it fits. A failure costs a warning."""
        try:
            if (fd := self._reserve(file, len(header) + len(pixels))) is None:
                self._refused, self._refused_until = len(pixels), time.monotonic() + _PAUSE_SECONDS
                return
            with open(fd, "wb") as entry:
                entry.seek(len(header))
                entry.write(pixels)
                entry.seek(0)
                entry.write(header)  # Last, so that readers seldom start on an unfinished entry.
        except TimeoutError:
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        except OSError as error:
            self._paused_until = time.monotonic() + 1  # Short: the folder may only have been deleted just then.
            if not self._warned:
                self._warned = True
                message = f"Can't write to the cache {self.path}: {error.strerror}. Images that it lacks are decoded"
                warnings.warn(f"{message} each time. Make room, or pass another folder as cache=.", stacklevel=1)

    def _reserve(self, file: str, nbytes: int) -> int | None:
        """Open an entry at its final size, counted before it exists, so that a kill can't overshoot the limit."""
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with self._locked_usage() as usage:
            record = os.pread(usage, _USAGE.size + 8, 0)
            sound = record[_USAGE.size :] == xxhash.xxh3_64_digest(record[: _USAGE.size])
            used, counted = _USAGE.unpack_from(record) if sound else (0, 0.0)
            previous = on_disk(os.path.getsize(file)) if os.path.exists(file) else 0
            growth = max(on_disk(nbytes) - previous, 0)
            if not sound or (used + growth > self.limit(used) and abs(time.time() - counted) > _RECOUNT_SECONDS):
                (self.path / "about.json").write_text(self._about)
                used, counted = sum(_entry_sizes(self.path)), time.time()
            fits = not growth or used + growth <= self.limit(used)
            record = _USAGE.pack(used + growth * fits, counted)
            os.pwrite(usage, record + xxhash.xxh3_64_digest(record), 0)
            if not fits:
                return None
            fd = os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.ftruncate(fd, nbytes)
            except OSError:
                os.close(fd)
                raise
            return fd

    @contextlib.contextmanager
    def _locked_usage(self) -> Iterator[int]:
        with open(os.open(self.path / "usage", os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as usage:
            _wait_for_lock(usage.fileno())
            try:
                yield usage.fileno()
            finally:
                fcntl.flock(usage, fcntl.LOCK_UN)  # Closing wouldn't do if another thread forked meanwhile.


@dataclass(frozen=True)
class CacheSummary:
    path: Path
    source: str
    recipe: list[str]
    entries: int
    nbytes: int


def list_caches(root: PathLike | None = None) -> list[CacheSummary]:
    """The caches of any version directly under ``root``, and nothing else that lies there."""
    found = []
    for path in sorted(Path(root or default_root()).expanduser().glob("pixels-v*")):
        if _NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink():
            source, recipe, sizes = "unknown", [], list(_entry_sizes(path))
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                about = json.loads((path / "about.json").read_text())
                source, recipe = about["source"], about["recipe"]
            found.append(CacheSummary(path, source, recipe, len(sizes), sum(sizes)))
    return found
