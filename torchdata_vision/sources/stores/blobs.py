"""A large file, local or remote, that holds many pictures and is read in ranges."""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import PIL.Image
import xxhash

from ...errors import UnreadableError, blame
from ..urls import is_url, shown, unsigned
from .remote import Remote
from .replies import Version, changed

_LARGEST = 2 << 30  # A video among the pictures isn't read. It rises with Pillow's limit on pixels.
_LOCAL_BLOCK, _REMOTE_BLOCK = 16 << 10, 4 << 20


def check_size(name: str, size: int) -> None:
    if (pixels := PIL.Image.MAX_IMAGE_PIXELS) and size > (limit := max(_LARGEST, 16 * pixels)):
        problem = f"is too large: over {limit:,} bytes. If it is sound, raise PIL.Image.MAX_IMAGE_PIXELS."
        raise UnreadableError.of(name, problem)


def _local_version(status: os.stat_result) -> Version:
    """Without the inode's own time, so that a chmod or a new hard link doesn't end a run."""
    return Version(status.st_size, str(status.st_mtime_ns))


@dataclass(frozen=True)
class Blob:
    """An archive, shard or table as it was when it was opened. Offsets into it mean nothing once it changes."""

    location: str = field(repr=False)  # An absolute path, or a URL with any secrets.
    size: int
    version: Version
    identity: bytes  # Differs between files and between versions. Random if the store names no version.
    remote: Remote | None = field(default=None, compare=False)
    held: tuple[int, bytes] = field(default=(0, b""), repr=False)  # An offset, and the bytes that were fetched there.

    @classmethod
    def at(cls, location: str, remote: Remote) -> "Blob":
        if is_url(location):
            if (version := remote.stat(location)).size is None:
                raise UnreadableError.of(shown(location), "is not a file of a known size. Name the files themselves.")
            identity = xxhash.xxh3_128_digest(os.fsencode(f"{unsigned(location)} {version.stamp}"))
            return cls(location, version.size, version, identity if version.stamp else os.urandom(16), remote)
        try:
            status = os.stat(location)
        except OSError as error:
            raise blame(location, error) from error
        version = _local_version(status)
        described = f"{location} {version.stamp} {status.st_ino} {status.st_ctime_ns}"
        return cls(location, status.st_size, version, xxhash.xxh3_128_digest(os.fsencode(described)))

    @functools.cached_property
    def name(self) -> str:
        """For messages and the cache. It holds no secret."""
        return shown(unsigned(self.location))

    @property
    def checks_reads(self) -> bool:
        """Whether every read raises by itself if the file has changed."""
        return self.remote is None or self.remote.checks_ranges(self.location)

    def check_unchanged(self) -> None:
        """Ask the disk or the store, and raise `MachineError` if the file is not as it was."""
        if Blob.at(self.location, self.remote or Remote()).version.contradicts(self.version):
            raise changed(self.name)

    def holding(self, start: int, end: int) -> "Blob":
        """Fetch this range, and return a copy of the blob that serves reads within it from memory."""
        return replace(self, held=(start, self.read(start, end)))

    def holds(self, start: int, end: int) -> bool:
        return self.held[0] <= start <= end <= self.held[0] + len(self.held[1])

    def read(self, start: int, end: int) -> bytes:
        with self.reading(start, end) as read:
            return read(start, end)

    @contextlib.contextmanager
    def reading(self, start: int, end: int) -> Iterator[Callable[[int, int], bytes]]:
        """A function that gives parts of this range, all for one request or one opening of the file."""
        if start == end or self.holds(start, end):
            yield functools.partial(_part, *self.held)
        elif self.remote:
            yield functools.partial(_part, start, self.remote.read_range(self.location, start, end, self.version))
        else:
            try:
                with open(self.location, "rb", buffering=0) as file:
                    yield functools.partial(_read_range, file)
                    if _local_version(os.fstat(file.fileno())) != self.version:
                        raise changed(self.name)
            except OSError as error:
                raise blame(self.location, error) from error


def _part(offset: int, data: bytes, start: int, end: int) -> bytes:
    return data[start - offset : end - offset]


def _read_range(file: io.FileIO, start: int, end: int) -> bytes:
    file.seek(start)
    data = file.read(end - start)
    while len(data) < end - start and (more := file.read(end - start - len(data))):
        data += more
    return data


class BlobFile:
    """A blob as a file object, for parsers. Whatever size a header claims, no read is larger than ``most``."""

    closed = False

    def __init__(self, blob: Blob, most: int = _LARGEST, ahead: bool = True) -> None:
        self._blob, self._most, self._at = blob, most, 0
        self._ahead = ahead * (_REMOTE_BLOCK if blob.remote else _LOCAL_BLOCK)

    def read(self, size: int = -1) -> bytes:
        start = min(self._at, self._blob.size)
        end = self._blob.size if size < 0 else min(start + size, self._blob.size)
        if end - start > self._most:
            raise ValueError(f"a header or label claims {end - start:,} bytes, and the limit is {self._most:,}")
        if not self._blob.holds(start, end):
            self._blob = self._blob.holding(start, min(max(end, start + self._ahead), self._blob.size))
        self._at += end - start
        return _part(*self._blob.held, start, end)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._blob.size)[whence]) < 0:
            raise OSError("an offset lies before the start of the file")
        self._at = at
        return at

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        pass
