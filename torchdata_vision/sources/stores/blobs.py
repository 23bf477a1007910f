"""A large file, local or remote, that holds many pictures and is read in ranges."""

import os
from dataclasses import dataclass, field

import PIL.Image
import xxhash

from ...errors import MachineError, UnreadableError, blame
from ..urls import is_url, shown
from .remote import Remote, version_in

_LARGEST = 2 << 30  # A video among the pictures isn't read. It rises with Pillow's limit on pixels.
_LOCAL_BLOCK, _REMOTE_BLOCK = 8 << 10, 4 << 20


def check_size(name: str, size: int) -> None:
    if (pixels := PIL.Image.MAX_IMAGE_PIXELS) and size > (limit := max(_LARGEST, 16 * pixels)):
        problem = f"is too large: over {limit:,} bytes. If it is sound, raise PIL.Image.MAX_IMAGE_PIXELS."
        raise UnreadableError.of(name, problem)


def _stamp(status: os.stat_result) -> str:
    """Without the inode's own time, so that a chmod or a new hard link doesn't end a run."""
    return f"{status.st_size} {status.st_mtime_ns}"


@dataclass(frozen=True)
class Blob:
    """The file as it was when it was opened. Offsets into it mean nothing once it changes."""

    location: str = field(repr=False)
    size: int
    stamp: str
    identity: bytes
    remote: Remote | None = None

    @classmethod
    def at(cls, location: str, remote: Remote) -> "Blob":
        if is_url(location):
            info = remote.info(location)
            if info["type"] != "file" or info.get("size") is None:
                raise UnreadableError.of(shown(location), "is not a file of a known size. Name the files themselves.")
            stamp = version_in(info)
            identity = xxhash.xxh3_128_digest(os.fsencode(f"{location} {stamp}")) if stamp else os.urandom(16)
            return cls(location, info["size"], stamp, identity, remote)
        try:
            status = os.stat(location)
        except OSError as error:
            raise blame(location, error) from error
        described = f"{location} {_stamp(status)} {status.st_ino} {status.st_ctime_ns}"
        return cls(location, status.st_size, _stamp(status), xxhash.xxh3_128_digest(os.fsencode(described)))

    @property
    def name(self) -> str:
        return shown(self.location)

    def check_unchanged(self, stamp: str | None = None) -> None:
        if (stamp or Blob.at(self.location, self.remote or Remote()).stamp) != self.stamp:
            raise MachineError(f"{self.name} has changed since the data set was made. Make the data set again.")

    def read(self, start: int, end: int) -> bytes:
        if self.remote:
            return self.remote.read(self.location, start, end) if end > start else b""
        try:
            with open(self.location, "rb", buffering=0) as file:
                file.seek(start)
                data = file.read(end - start)
                while len(data) < end - start and (more := file.read(end - start - len(data))):
                    data += more
                self.check_unchanged(_stamp(os.fstat(file.fileno())))
                return data
        except OSError as error:
            raise blame(self.location, error) from error


class BlobFile:
    """For libraries that parse files. Whatever size a header claims, no read is larger than ``most``."""

    closed = False

    def __init__(self, blob: Blob, most: int = _LARGEST, ahead: bool = True) -> None:
        self._blob, self._most, self._at = blob, most, 0
        self._ahead = ahead * (_REMOTE_BLOCK if blob.remote else _LOCAL_BLOCK)
        self._start, self._held = 0, b""

    def read(self, size: int = -1) -> bytes:
        start = min(self._at, self._blob.size)
        end = self._blob.size if size < 0 else min(start + size, self._blob.size)
        if end - start > self._most:
            raise ValueError(f"a header or label claims {end - start:,} bytes, and the limit is {self._most:,}")
        if not self._start <= start <= end <= self._start + len(self._held):
            self._start = start
            self._held = self._blob.read(start, min(max(end, start + self._ahead), self._blob.size))
        self._at += end - start
        return self._held[start - self._start : end - self._start]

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
