"""Pictures that are local files."""

import itertools
import os
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

import PIL.Image

from ..errors import UnreadableError, blame
from ..kernels.parameters import Integers
from ..threads import in_threads
from .paths import Paths

_LARGEST = 2 << 30  # A video among the pictures isn't read. It rises with Pillow's limit on pixels.
_FILES_A_TASK = 4  # Handing a task to a thread costs as much as reading one.
_STATUS = struct.Struct("<2Q2q")
_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000  # Of a file system's clock, in nanoseconds, at most.


def _read(path: str) -> bytes | UnreadableError:
    try:
        with open(path, "rb", buffering=0) as file:
            size, pixels = os.fstat(file.fileno()).st_size, PIL.Image.MAX_IMAGE_PIXELS
            if pixels and size > (limit := max(_LARGEST, 16 * pixels)):
                problem = f"is too large: over {limit:,} bytes. If it is sound, raise PIL.Image.MAX_IMAGE_PIXELS."
                return UnreadableError.of(path, problem)
            return file.readall()
    except (OSError, ValueError) as error:
        return blame(path, error)


def _identify(path: str) -> bytes | UnreadableError:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        return blame(path, error)
    changed = status.st_ctime_ns
    if abs(time.time_ns() - changed) < (_TICK if changed % 1_000_000_000 else _COARSE_TICK):
        return os.urandom(16)  # Another write within this tick would leave the times as they are.
    return _STATUS.pack(status.st_ino, status.st_size, status.st_mtime_ns, changed) + os.fsencode(path)


@dataclass(frozen=True)
class Files:
    paths: Paths

    @property
    def home(self) -> str:
        return self.paths.home

    def __len__(self) -> int:
        return len(self.paths)

    def names(self, indices: Integers) -> list[str]:
        return self.paths.at(indices)

    def identities(self, indices: Integers) -> list[bytes | UnreadableError]:
        return list(map(_identify, self.paths.at(indices)))

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        paths, step = self.paths.at(indices), 1 if threads == 1 else _FILES_A_TASK
        tasks = in_threads(lambda at: list(map(_read, paths[at : at + step])), range(0, len(paths), step), threads)
        return itertools.chain.from_iterable(tasks)

    def take(self, indices: Integers) -> "Files":
        return Files(self.paths.take(indices))
