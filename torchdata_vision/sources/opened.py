"""Pictures that users' own code has opened, one at a time."""

import contextlib
import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import xxhash

from ..errors import UnreadableError
from ..kernels.parameters import Integers
from .files import identity_of
from .paths import PathLike
from .stores.blobs import check_size
from .stores.store import ARCHIVE, Store
from .urls import is_url, shown

Openable = PathLike | bytes | bytearray | memoryview | IO[bytes]

_STORE = Store()
_LARGE, _BEGINNING = 256 << 10, 16 << 10  # A smaller file is read in the time that it takes to ask whether to.


@dataclass(slots=True)
class OpenedFile:
    """A file's bytes, as they were when it was opened."""

    data: bytes  # Only its beginning, while it is ``partial``.
    name: str = ""  # For messages, and for the cache.
    filename: str = ""  # As Pillow's images have it.
    status: bytes = b""  # Of a local file. It spares the cache hashing the bytes.
    partial: bool = False

    def identity(self) -> bytes:
        return self.status or xxhash.xxh3_128_digest(self.data)

    def complete(self) -> bool:
        """Read the rest, if any. False if the file has changed or gone since it was opened."""
        if self.partial:
            with contextlib.suppress(FileNotFoundError), open(self.name, "rb", buffering=0) as file:
                data = file.readall()
                if identity_of(self.name, os.fstat(file.fileno())) == self.status:
                    self.data, self.partial = data, False
        return not self.partial


def open_file(source: Openable, suffices: Callable[[OpenedFile], bool] | None = None) -> OpenedFile:
    """Read all of a path, URL, bytes or binary file, or the beginning of a large local one if that ``suffices``."""
    if isinstance(source, bytes | bytearray | memoryview):
        return OpenedFile(bytes(source))
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "read"):
            raise TypeError(f"open_image was given a {type(source).__name__}. Pass a path, URL, bytes or binary file.")
        name = getattr(source, "name", "")
        is_local = type(source) is io.BufferedReader and type(source.raw) is io.FileIO and isinstance(name, str)
        if is_local and (opened := _read_local(source.fileno(), name, "", suffices)):
            return opened
        if getattr(source, "seekable", bool)():
            source.seek(0)  # As Pillow does.
        return OpenedFile(source.read(), name if isinstance(name, str) else "")
    if is_url(name := os.fsdecode(source)):
        return OpenedFile(_STORE.read(name), shown(name), shown(name))
    if ARCHIVE.search(name) and _STORE.leads_elsewhere(member := os.path.abspath(name)):
        return OpenedFile(_STORE.read(member), name, name)
    with open(name, "rb", buffering=0) as file:
        return _read_local(file.fileno(), name, name, suffices) or OpenedFile(file.readall(), name, name)


def _read_local(fd: int, name: str, filename: str, suffices: Callable[[OpenedFile], bool] | None) -> OpenedFile | None:
    """In one system call, which leaves the file's position alone. None for a pipe or the like."""
    check_size(name, (status := os.fstat(fd)).st_size)
    if not (stat.S_ISREG(status.st_mode) and hasattr(os, "pread")):
        return None
    path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
    identity = identity_of(path, status) if suffices else b""
    if suffices and identity and status.st_size >= _LARGE:
        beginning = OpenedFile(os.pread(fd, _BEGINNING, 0), path, filename, identity, partial=True)
        if suffices(beginning):
            return beginning
    data = os.pread(fd, status.st_size + 1, 0)
    return OpenedFile(data, path, filename, identity) if len(data) == status.st_size else None


@dataclass(frozen=True)
class OpenedFiles:
    """A `Source` of such files."""

    files: Sequence[OpenedFile]
    home: str = ""

    def __len__(self) -> int:
        return len(self.files)

    def _at(self, indices: Integers) -> list[OpenedFile]:
        return [self.files[index] for index in indices.tolist()]

    def names(self, indices: Integers) -> list[str]:
        return [file.name or f"<bytes {file.identity().hex()}>" for file in self._at(indices)]

    def identities(self, indices: Integers) -> list[bytes | UnreadableError]:
        return [file.identity() for file in self._at(indices)]

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        gone = "changed after it was opened, and its entry in the cache is gone. Try again."
        return (file.data if file.complete() else UnreadableError.of(file.name, gone) for file in self._at(indices))

    def take(self, indices: Integers) -> "OpenedFiles":
        return OpenedFiles(self._at(indices), self.home)
