"""The labels of records, held in arrays: reading them in a forked worker copies no page."""

import contextlib
import json
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.parameters import Integers
from ..labels import Labels, served
from ..paths import PackedPaths
from ..table import state_to_pickle


class PackedColumn(NamedTuple):
    """One shard's column: numbers with no offsets, or the JSON of each value."""

    values: NDArray[Any]
    offsets: Integers = np.zeros(0, np.int64)


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"{type(value).__name__} is neither a number nor text")
    return value.tolist()


def _as_json(values: Sequence[Any]) -> PackedColumn:
    texts = PackedPaths(map(json.JSONEncoder(default=_as_list).encode, values))
    return PackedColumn(texts.text, texts.offsets)


def pack_values(values: list[Any]) -> PackedColumn:
    """Raises TypeError for a value that is not made of numbers and text."""
    if values and not isinstance(values[0], str | dict):
        with contextlib.suppress(ValueError):  # Rows of different lengths.
            if (numbers := np.array(values)).dtype.kind in "buif":
                return PackedColumn(numbers)
    return _as_json(values)


class Column(Sequence[Any]):
    """Labels that are not plain numbers."""

    __getstate__ = state_to_pickle

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index if isinstance(index, slice) else operator.index(index)]
        return list(map(self._at, rows)) if isinstance(rows, range) else self._at(rows)

    def _at(self, row: int) -> Any:
        raise NotImplementedError


class _Values(Column):
    def __init__(self, texts: PackedPaths) -> None:
        self._texts = texts

    def __len__(self) -> int:
        return len(self._texts)

    def _at(self, row: int) -> Any:
        return json.loads(self._texts.names([row])[0] or "null")


class _Tuples(Column):
    def __init__(self, first: Any, *rest: Any) -> None:
        self._first, self._rest = first, _Tuples(*rest) if rest else None  # As attributes, spawned workers share them.

    def __len__(self) -> int:
        return len(self._first)

    def _at(self, row: int) -> tuple[Any, ...]:
        (value,) = served(self._first, np.array([row]))
        return (value,) if self._rest is None else (value, *self._rest[row])


def _joined(parts: Sequence[PackedColumn], unlabelled: Integers) -> Any:
    """One column of all the shards. The ``unlabelled`` rows, which are never served, hold -1 or None."""
    parts, before = [part for part in parts if len(part.values)], unlabelled - np.arange(len(unlabelled))
    if not any(len(part.offsets) for part in parts) and len({part.values.shape[1:] for part in parts}) == 1:
        numbers = np.concatenate([part.values for part in parts])
        if len(before):
            numbers = np.insert(numbers.astype(np.promote_types(numbers.dtype, np.int8)), before, -1, axis=0)
        return numbers if numbers.dtype.kind == "f" else numbers.view(Labels)
    in_json = (part if len(part.offsets) else _as_json(part.values.tolist()) for part in parts)
    texts = PackedPaths.joining([PackedPaths.from_arrays(*part) for part in in_json])
    return _Values(PackedPaths.from_arrays(texts.text, np.insert(texts.offsets, before, texts.offsets[before])))


def targets_of(shards: Sequence[list[PackedColumn]], unlabelled: Integers, several: bool) -> Any:
    """One target a sample, from each shard's columns: a tuple if there are ``several``, and None without any."""
    columns = [_joined(parts, unlabelled) for parts in zip(*shards)]
    return None if not columns else _Tuples(*columns) if several else columns[0]
