"""A loaded ``datasets.Dataset``, read through its own Arrow view, so that its selection and order hold."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ...errors import MissingError, UnreadableError
from ...kernels.parameters import Integers
from ..files import Files
from ..paths import PackedPaths
from ..stores.store import Store
from .rows import Records
from .shards import Choice, Shard
from .tables import choose_columns, read_labels

_ROWS_AT_ONCE = 64


class DatasetRows(Records):
    def __init__(self, dataset: Any, image: str, store: Store) -> None:
        self._rows, self._column, self._store = dataset.select_columns([image]).with_format("arrow"), image, store
        self._folder, files = os.getcwd(), dataset.cache_files
        self.home = os.path.dirname(files[0]["filename"]) if files else "datasets.Dataset"

    def __len__(self) -> int:
        return len(self._rows)

    def names(self, indices: Integers) -> list[str]:
        return [f"{self.home}[{row}].{self._column}" for row in indices.tolist()]

    def _cells(self, indices: Integers) -> tuple[list[bytes | UnreadableError | None], Files]:
        """Each row's bytes, and the files of the rows that hold only a path. None stands for the next of those."""
        cells = self._rows[indices.tolist()][self._column].to_pylist() if len(indices) else []
        found, paths = list[bytes | UnreadableError | None](), []
        for name, cell in zip(self.names(indices), cells):
            data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if data is None and path:
                paths.append(path)
            elif data is None:
                data = MissingError.of(name, "holds no picture. Leave the row out.")
            found.append(data)
        return found, Files(PackedPaths(paths, self._folder), self._store)

    def identities(self, indices: Integers) -> list[bytes | UnreadableError]:
        """By content: a data set's fingerprint stays the same when its files change."""
        cells, files = self._cells(indices)
        others = iter(files.identities(np.arange(len(files))))
        return [
            xxhash.xxh3_128_digest(cell) if isinstance(cell, bytes) else next(others) if cell is None else cell
            for cell in cells
        ]

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        for at in range(0, len(indices), _ROWS_AT_ONCE):
            cells, files = self._cells(indices[at : at + _ROWS_AT_ONCE])
            others = files.read_many(np.arange(len(files)), threads)
            yield from (next(others) if cell is None else cell for cell in cells)


def _table_of(dataset: Any, columns: list[str]) -> Any:
    """After ``shuffle``, the public way gathers one row at a time, which takes a minute for ten million."""
    stored, chosen = dataset.data.table.select(columns), getattr(dataset, "_indices", None)
    if chosen is not None and all(pa.types.is_primitive(field.type) for field in stored.schema):
        return stored.take(chosen.column(0))
    return dataset.select_columns(columns).with_format("arrow")[:]


def open_dataset(dataset: Any, choice: Choice, store: Store) -> tuple[Records, Records | None, Shard]:
    """Its images, any masks, and its labels as one shard that has no places."""
    if dataset.format["type"] == "custom":
        raise ValueError(
            "The Dataset has a transform of its own, which would not be run. Pass dataset.with_format(None), and the "
            "steps as transform= and target_transform=."
        )
    features = dataset.features
    image, label, classes = choose_columns("The Dataset", features.arrow_schema, choice, features.to_dict())
    table = _table_of(dataset, list(dict.fromkeys(label))) if label else None
    packed, unlabelled = read_labels("The Dataset", table, len(dataset), label, {})
    shard = Shard(image, label, len(dataset), np.zeros(0, np.int64), packed, unlabelled, classes)
    return DatasetRows(dataset, image, store), DatasetRows(dataset, choice.mask, store) if choice.mask else None, shard
