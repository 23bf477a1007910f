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
        name = self._name(position)
        return name if os.path.isabs(name) else self.root + name

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} paths{f', from {self[0]!r}' if self else ''}>"

    def take(self, indices: ArrayLike) -> Self:
        """The paths at ``indices``, which count from 0."""
        return type(self)(map(self._name, np.asarray(indices).flat), self.root)

    def _name(self, position: int) -> str:
        return str(self.text[self.offsets[position] : self.offsets[position + 1]].data, *_CODEC)
