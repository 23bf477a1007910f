"""A list of paths that holds no Python object for each."""

import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

PathLike = str | os.PathLike[str]
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class PackedPaths(Sequence[str]):
    """Read-only paths in two arrays, so that reading them in a forked worker copies no page.

    Relative names are joined to ``root``, which is made absolute at once: a later ``chdir`` changes nothing.
    """

    def __init__(self, names: Iterable[PathLike], root: PathLike = ".") -> None:
        self.root = os.path.join(os.path.abspath(root), "")
        text, lengths, remaining = bytearray(), [np.zeros(1, np.int64)], iter(names)
        while chunk := [os.fspath(name).encode(*_CODEC) for name in itertools.islice(remaining, 65536)]:
            text += b"".join(chunk)
            lengths.append(np.fromiter(map(len, chunk), np.int64, len(chunk)))
        self.text = np.frombuffer(text, np.uint8)
        self.offsets = np.concatenate(lengths).cumsum()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[each] for each in position]
        return self.at([position])[0]

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} paths{f', from {self[0]!r}' if self else ''}>"

    @classmethod
    def of(cls, paths: Iterable[PathLike]) -> "PackedPaths":
        if isinstance(paths, str | os.PathLike):
            raise TypeError(f"Expected a sequence of paths, but got the one path {paths}. Put it in a list.")
        return paths if isinstance(paths, PackedPaths) else cls(paths)

    @property
    def home(self) -> str:
        """A folder that stands for these paths, whatever their order: the one that holds them all."""
        if not self:
            return self.root
        shortest = int(np.diff(self.offsets).min())
        shared = 0  # Bytes with which every name begins.
        while shared < shortest and not np.ptp(self.text[self.offsets[:-1] + shared]):
            shared += 1
        return os.path.normpath(os.path.join(self.root, os.path.dirname(os.fsdecode(self.text[:shared].tobytes()))))

    def at(self, indices: ArrayLike) -> list[str]:
        """The paths at ``indices``, which count from 0."""
        positions, text, root = np.asarray(indices), self.text.data, self.root
        bounds = zip(self.offsets[positions].tolist(), self.offsets[positions + 1].tolist())
        names = (str(text[begin:end], *_CODEC) for begin, end in bounds)
        return [name if os.path.isabs(name) else root + name for name in names]

    def take(self, indices: ArrayLike) -> Self:
        """The same as `at`, packed."""
        return type(self)(map(self.name, np.asarray(indices).flat), self.root)

    def name(self, position: int) -> str:
        """A path as it was given."""
        return str(self.text[self.offsets[position] : self.offsets[position + 1]].data, *_CODEC)
