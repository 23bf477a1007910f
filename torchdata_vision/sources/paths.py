"""Sequences of paths."""

import itertools
import os
import re
import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .table import state_to_pickle
from .urls import absolute, is_url, joined, shown, without_query

PathLike = str | os.PathLike[str]
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_CHUNK = 65536  # Names that exist as Python objects at one time.


def local_root(root: PathLike) -> Path:
    if is_url(root):
        raise ValueError(f"This data set needs a local root, not {shown(str(root))}. mirror= takes a URL to copy from.")
    return Path(root).expanduser()


class Paths(Sequence[str]):
    """Read-only. Relative names are joined to ``root``, which is absolute or a URL: ``chdir`` changes nothing."""

    root: str

    @abstractmethod
    def names(self, indices: ArrayLike) -> list[str]:
        """The paths at ``indices``, which count from 0, as they were given."""

    def at(self, indices: ArrayLike) -> list[str]:
        root = self.root
        return [name if os.path.isabs(name) or is_url(name) else root + name for name in self.names(indices)]

    def take(self, indices: ArrayLike) -> "PackedPaths":
        positions = np.asarray(indices)
        chunks = (self.names(positions[at : at + _CHUNK]) for at in range(0, len(positions), _CHUNK))
        return PackedPaths(itertools.chain.from_iterable(chunks), self.root)

    @property
    def home(self) -> str:
        """A folder that stands for these paths, whatever their order: the one that holds them all."""
        return self.take(np.arange(len(self))).home

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        position = range(len(self))[index]
        return self.at(np.array(position, np.int64)) if isinstance(position, range) else self.at([position])[0]

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} paths{f', from {shown(self[0])!r}' if self else ''}>"


class PackedPaths(Paths):
    """Held in two arrays, so that reading them in a forked worker copies no page."""

    __getstate__ = state_to_pickle

    def __init__(self, names: Iterable[PathLike], root: PathLike = ".") -> None:
        self.root = f"{absolute(root)}/" if is_url(root) else os.path.join(absolute(root), "")
        text, lengths, remaining = bytearray(), [np.zeros(1, np.int64)], iter(names)
        while chunk := [os.fspath(name).encode(*_CODEC) for name in itertools.islice(remaining, _CHUNK)]:
            text += b"".join(chunk)
            lengths.append(np.fromiter(map(len, chunk), np.int64, len(chunk)))
        self.text = np.frombuffer(text, np.uint8)
        self.offsets = np.concatenate(lengths).cumsum()

    @classmethod
    def of(cls, paths: Iterable[PathLike]) -> "PackedPaths":
        if isinstance(paths, str | os.PathLike):
            raise TypeError(f"Expected a sequence of paths, but got the one path {paths}. Put it in a list.")
        return paths if isinstance(paths, PackedPaths) else cls(paths)

    @classmethod
    def from_arrays(cls, text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> "PackedPaths":
        paths = cls([])
        paths.text, paths.offsets = text, offsets
        return paths

    @classmethod
    def joining(cls, parts: Sequence["PackedPaths"]) -> "PackedPaths":
        text = np.concatenate([np.zeros(0, np.uint8), *(part.text for part in parts)])
        offsets = np.concatenate([np.zeros(1, np.int64), *(np.diff(part.offsets) for part in parts)])
        return cls.from_arrays(text, offsets.cumsum(out=offsets))

    @property
    def has_urls(self) -> bool:
        return is_url(self.root) or re.search(b"://", self.text.data) is not None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def names(self, indices: ArrayLike) -> list[str]:
        positions, text = np.asarray(indices), self.text.data
        bounds = zip(self.offsets[positions].tolist(), self.offsets[positions + 1].tolist())
        return [str(text[begin:end], *_CODEC) for begin, end in bounds]

    @property
    def home(self) -> str:
        if not self:
            return shown(self.root)
        shortest = int(np.diff(self.offsets).min())
        shared = 0  # Bytes with which every name begins.
        while shared < shortest and not np.ptp(self.text[self.offsets[:-1] + shared]):
            shared += 1
        start = without_query(os.fsdecode(self.text[:shared].tobytes()))
        if is_url(start) and start.count("/") < 3:  # Part of a host, or of a password.
            return f"{start.partition('://')[0]}://"
        return shown(joined(self.root, os.path.dirname(start) or "."))
