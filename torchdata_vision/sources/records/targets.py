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


class Encoded(NamedTuple):
    """One shard's column: numbers with no offsets, or the JSON of each value."""

    values: NDArray[Any]
    offsets: Integers = np.zeros(0, np.int64)


def _as_json(values: Sequence[Any]) -> Encoded:
    texts = PackedPaths(map(json.dumps, values))
    return Encoded(texts.text, texts.offsets)


def encode(values: list[Any]) -> Encoded:
    if values and not isinstance(values[0], str | dict):
        with contextlib.suppress(ValueError):  # Rows of different lengths.
            if (numbers := np.array(values)).dtype.kind in "bif":
                return Encoded(numbers)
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
        return json.loads(self._texts.names([row])[0])


class _Tuples(Column):
    def __init__(self, first: Any, *rest: Any) -> None:
        self._first, self._rest = first, _Tuples(*rest) if rest else None  # As attributes, spawned workers share them.

    def __len__(self) -> int:
        return len(self._first)

    def _at(self, row: int) -> tuple[Any, ...]:
        (value,) = served(self._first, np.array([row]))
        return (value,) if self._rest is None else (value, *self._rest[row])


def _joined(parts: Sequence[Encoded]) -> Any:
    if not any(len(part.offsets) for part in parts) and len({part.values.shape[1:] for part in parts}) == 1:
        numbers = np.concatenate([part.values for part in parts])
        return numbers if numbers.dtype.kind == "f" else numbers.view(Labels)
    texts = (part if len(part.offsets) else _as_json(part.values.tolist()) for part in parts)
    return _Values(PackedPaths.joining([PackedPaths.from_arrays(*part) for part in texts]))


def targets_of(shards: Sequence[list[Encoded]], several: bool) -> Any:
    """One target a sample, from each shard's columns."""
    columns = list(map(_joined, zip(*shards)))
    return None if not columns else _Tuples(*columns) if several else columns[0]
