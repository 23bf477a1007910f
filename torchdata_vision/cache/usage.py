"""The names of a cache's files, and the room that they take. Only the folder is listed; no entry is read."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .marks import Mark, marks_in

VERSION = 2
BLOCK = 4096  # What a file may take beyond its size.
# A record is charged ahead for its place in a table, and a table for the draft that will replace it.
WEIGHTS = {".pack": 1, ".log": 3, ".table": 2, ".json": 1}

_FOLDER = re.compile(r"pixels-v(\d+)-[0-9a-f]{16}")
_NUMBERED = re.compile(r"([0-9a-f]{8})\.(pack|log)")


def cache_paths(root: Path) -> list[Path]:
    """The caches of any version directly under ``root``, and nothing else that lies there."""
    try:
        with os.scandir(root) as listed:
            folders = [each for each in listed if each.is_dir(follow_symlinks=False)]
        return sorted(Path(each) for each in folders if _FOLDER.fullmatch(each.name))
    except OSError:
        return []


def version_of(path: Path) -> int:
    return int(path.name.split("-")[1][1:])


def pack_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08x}.pack"


def log_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08x}.log"


def files_in(folder: Path) -> dict[str, os.stat_result]:
    """The status of each entry of a folder, by name. Empty if the folder can't be listed."""
    files = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):
                files[name] = os.stat(os.path.join(folder, name))
    return files


def numbered(files: dict[str, os.stat_result], suffix: str) -> dict[int, int]:
    """The size of each "pack" or "log", by its number."""
    found = ((_NUMBERED.fullmatch(name), status.st_size) for name, status in files.items())
    return {int(match[1], 16): size for match, size in found if match and match[2] == suffix}


def pack_numbers(root: Path) -> list[int]:
    """The packs of all the caches under ``root``. A record of one cache may point into another's pack."""
    return [number for path in cache_paths(root) for number in numbered(files_in(path), "pack")]


def read_about(path: Path) -> tuple[str, list[str]]:
    """A cache's source and recipe."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        about = json.loads((path / "about.json").read_text())
        return str(about["source"]), list(map(str, about["recipe"]))
    return "unknown", []


@dataclass
class Usage:
    """The marks and the file sizes of one cache, at the moment of `of`."""

    path: Path
    marks: list[Mark]
    files: dict[str, os.stat_result]

    @classmethod
    def of(cls, path: Path) -> "Usage":
        marks = []
        with contextlib.suppress(OSError):
            marks = marks_in(path)  # Before the files, which then show all that was written under a lapsed mark.
        return cls(path, marks, files_in(path))

    def marked(self, kind: str) -> list[Mark]:
        return [mark for mark in self.marks if mark.kind == kind]

    @property
    def idle(self) -> bool:
        """Whether it is known that nobody uses it. Another version may say so in ways that we can't read."""
        return version_of(self.path) == VERSION and not self.marked("use")

    @property
    def last_used(self) -> float:
        return max((status.st_mtime for status in self.files.values()), default=0)

    @cached_property
    def packs(self) -> dict[int, int]:
        return numbered(self.files, "pack")

    def charge(self, number: int) -> int:
        """The bytes that the pack and the log with this number count against the limit."""
        return sum(self._charge(f"{number:08x}{suffix}") for suffix in (".pack", ".log"))

    def _charge(self, name: str) -> int:
        weight = WEIGHTS.get(os.path.splitext(name)[1], 0) if version_of(self.path) == VERSION else 1
        return weight * self.files[name].st_size + BLOCK if weight and name in self.files else 0

    @cached_property
    def stored(self) -> int:
        return sum(map(self._charge, self.files))

    @property
    def claimed(self) -> int:
        """The bytes that count against the limit: those stored, and those that writers may still add."""
        return self.stored + sum(max(mark.amount - self.charge(mark.token), 0) for mark in self.marked("write"))
