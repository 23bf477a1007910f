"""Empty files by which processes tell each other what they are doing. They stand in for locks.

A process first leaves its mark and then looks for the others'. Of two that do so at once, at least one sees the
other and gives way. A mark counts only while its maker may be alive, so nobody waits for one who was killed.
"""

import contextlib
import os
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import psutil
from xxhash import xxh32_intdigest

# use: a data set reads this cache. write: a writer may bring a pack and its log up to an amount of bytes.
# tidy: someone merges or compacts this cache. full: the disk took no more, so the folder is to stay within an amount.
# told: one of a data set's workers has warned.
Kind = Literal["use", "write", "tidy", "full", "told"]

RENEWAL_SECONDS = 60
_PATTERN = re.compile(
    rf"({'|'.join(get_args(Kind))})-([0-9a-f]{{8}})-([0-9a-f]{{1,7}})-([0-9a-f]{{8}})-([0-9a-f]+)\.mark"
)


def _host() -> int:
    return xxh32_intdigest(os.fsencode(socket.gethostname()))


def new_token() -> int:
    """Never zero, and from no generator that a user seeds."""
    return int.from_bytes(os.urandom(4)) or 1


class Mark(NamedTuple):
    """A marker file. All that it says is in its name."""

    kind: str
    host: int
    pid: int
    token: int  # Tells apart the marks of one process. A writer's is the number of its pack.
    amount: int = 0

    @classmethod
    def new(cls, kind: Kind, token: int = 0, amount: int = 0) -> "Mark":
        return cls(kind, _host(), os.getpid(), token or new_token(), amount)

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.host:08x}-{self.pid:x}-{self.token:08x}-{self.amount:x}.mark"

    @property
    def maker_is_here(self) -> bool:
        return self.host == _host() and psutil.pid_exists(self.pid)

    def counts_at(self, age: float) -> bool:
        """Whether its maker may still be at work, ``age`` seconds after it was last touched."""
        if self.host == _host() and (self.pid == os.getpid() or not self.maker_is_here):
            return self.pid == os.getpid()
        # A validation set may rest for hours. Of a process on another machine, only the silence can be seen.
        return age < (600 if self.kind in ("write", "tidy") else 24 * 3600 if self.host == _host() else 3600)

    def leave(self, folder: Path) -> None:
        (folder / self.name).touch()

    def remove(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            (folder / self.name).unlink()


def marks_in(folder: Path) -> list[Mark]:
    """The marks that count. The others are removed."""
    marks = []
    for found in filter(None, map(_PATTERN.fullmatch, os.listdir(folder))):
        mark = Mark(found[1], *(int(number, 16) for number in found.groups()[1:]))
        with contextlib.suppress(FileNotFoundError):
            if mark.counts_at(time.time() - (folder / mark.name).stat().st_mtime):
                marks.append(mark)
            else:
                mark.remove(folder)
    return marks


@contextlib.contextmanager
def sole_compactor(folder: Path) -> Iterator[bool]:
    """Mark the cache as being merged or compacted, and yield whether no other process is doing so."""
    mark = Mark.new("tidy")
    mark.leave(folder)
    try:
        yield [each for each in marks_in(folder) if each.kind == "tidy"] == [mark]
    finally:
        mark.remove(folder)
