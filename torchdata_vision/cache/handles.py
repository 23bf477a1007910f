"""Files that several threads use at once."""

import os
import weakref
from pathlib import Path


class Handle:
    """A descriptor that closes with its last reference, and so never under a thread that still reads from it."""

    def __init__(self, path: Path, flags: int) -> None:
        self.fd = os.open(path, flags, 0o666)
        weakref.finalize(self, os.close, self.fd)


def append(file: Handle, data: bytes | memoryview) -> int:
    """Write at the next multiple of 64 bytes, which passes over anything torn, and say where that is."""
    padding = bytes(-os.lseek(file.fd, 0, os.SEEK_END) % 64)
    rest = memoryview(padding + data if padding else data)
    while rest:  # After a short write, the next one raises the cause.
        rest = rest[os.write(file.fd, rest) :]
    return os.lseek(file.fd, 0, os.SEEK_CUR) - len(data)
