"""Pictures that users' own code has opened, one at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Self

import xxhash

from ..decoding.glance import TAIL_BYTES
from ..errors import UnreadableError, blame
from ..kernels.parameters import Integers
from .files import identity_of
from .paths import PathLike
from .stores.blobs import check_size
from .stores.store import ARCHIVE, Store
from .urls import is_url, shown

Openable = PathLike | bytes | bytearray | memoryview | IO[bytes]

_HEAD_BYTES = 4096
_STORE = Store()


@dataclass(slots=True)
class OpenedFile:
    """With a ``status``, only its two ends have been read. Otherwise ``head`` is all of it."""

    name: str
    head: bytes
    tail: bytes
    status: bytes = b""

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> Self:
        return cls(name, data, data[-TAIL_BYTES:])

    def identity(self) -> bytes:
        return self.status or xxhash.xxh3_128_digest(self.head)

    def read(self) -> bytes | UnreadableError:
        if not self.status:
            return self.head
        try:
            with open(self.name, "rb", buffering=0) as file:
                data, status = file.readall(), os.fstat(file.fileno())
        except OSError as error:
            return blame(self.name, error)
        if identity_of(self.name, status) != self.status:
            return UnreadableError.of(self.name, "changed after it was opened. Give open_image its bytes instead.")
        return data


def open_file(source: Openable, whole: bool) -> OpenedFile:
    """Unless it is wanted ``whole``, most of a local file is left unread: a cache may have its pixels."""
    if isinstance(source, bytes | bytearray | memoryview):
        return OpenedFile.of_bytes("", bytes(source))
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "read"):
            raise TypeError(f"open_image was given a {type(source).__name__}. Pass a path, URL, bytes or binary file.")
        if getattr(source, "seekable", bool)():
            source.seek(0)  # As Pillow does.
        name = getattr(source, "name", "")
        return OpenedFile.of_bytes(name if isinstance(name, str) else "", source.read())
    if is_url(name := os.fsdecode(source)):
        return OpenedFile.of_bytes(shown(name), _STORE.read(name))
    if ARCHIVE.search(name) and _STORE.leads_elsewhere(member := os.path.abspath(name)):
        return OpenedFile.of_bytes(name, _STORE.read(member))
    with open(name, "rb", buffering=0) as file:
        check_size(name, (status := os.fstat(file.fileno())).st_size)
        path = name if whole or os.path.isabs(name) else os.path.join(os.getcwd(), name)
        if whole or status.st_size <= _HEAD_BYTES or not (identity := identity_of(path, status)):
            return OpenedFile.of_bytes(name, file.readall())
        head = file.read(_HEAD_BYTES)
        file.seek(-TAIL_BYTES, os.SEEK_END)
        return OpenedFile(path, head, file.read(TAIL_BYTES), identity)


@dataclass(frozen=True)
class OpenedFiles:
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
        return map(OpenedFile.read, self._at(indices))

    def take(self, indices: Integers) -> "OpenedFiles":
        return OpenedFiles(self._at(indices), self.home)
