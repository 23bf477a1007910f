"""A digest of an object's content, to tell later in the same process whether it was edited."""

import mmap
import pickle
import types
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.data import Dataset

from . import own_generators

# Beyond these it is the pictures themselves, and reading them every epoch would cost more than loading does.
_MOST_BYTES = 256 << 20
_MOST_PIXEL_BYTES = 16 << 20
_MOST_OBJECTS = 20_000
_BY_IDENTITY = type, types.ModuleType, types.BuiltinFunctionType, Dataset, np.memmap, mmap.mmap, *own_generators.KINDS


class Digest:
    """Equal for equal content. What is too large, or can't be pickled, changes if it or an item of it is replaced."""

    def __init__(self, value: Any) -> None:
        self._hash, self._bytes = xxhash.xxh3_128(), 0
        pickler = _Pickler(self)
        try:
            pickler.dump(value)
            self._result: Any = self._hash.digest()
        except Exception:  # Anything that a user's __getstate__ raises, and our own limits.
            items = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
            pickler.held = [value, *items]
            self._result = xxhash.xxh3_128_digest(np.fromiter(map(id, pickler.held), np.uint64).data)
        self._held = value, pickler.held  # So that no other object takes their ids.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Digest) and self._result == other._result

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._bytes += view.nbytes
        if self._bytes > _MOST_BYTES:
            raise OverflowError
        self._hash.update(view)


class _Pickler(pickle.Pickler):
    """What it writes is never loaded."""

    def __init__(self, file: Digest) -> None:
        super().__init__(file, 5)
        self.held: list[Any] = []
        self._objects = 0

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        self._objects += 1
        if self._objects > _MOST_OBJECTS:
            raise OverflowError
        try:
            content = _content(value)
        except Exception:  # Locks, open files and shared values each refuse in their own way.
            content = None
        if isinstance(content, tuple):
            return content
        self.held.append(value)
        return tuple, (id(value),)


def _content(value: Any) -> Any:
    """A reduction as pickle wants it, or None where identity must do."""
    if isinstance(value, _BY_IDENTITY):
        return None
    if isinstance(value, np.ndarray | torch.Tensor) and value.nbytes > (
        _MOST_PIXEL_BYTES if value.ndim > 2 else _MOST_BYTES
    ):
        return None
    if isinstance(value, torch.Tensor):  # The workers see edits of a shared one as it is.
        return None if value.is_shared() else (tuple, (value.detach().numpy(),))
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        settings = [each for each in named if isinstance(each, int | float | str)]
        return tuple, (value.__code__,), (cells, settings, value.__defaults__, value.__kwdefaults__)
    return value.__reduce_ex__(5)
