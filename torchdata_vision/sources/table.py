"""A data set's samples, a column for each field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.parameters import Integers
from ..memory import sharing
from . import labels
from .source import Source
from .urls import shown, without_query


def state_to_pickle(owner: Any) -> dict[str, Any]:
    """An object's attributes. For a starting worker, arrays are shared and a list of class ids stays compact."""

    def for_child(value: Any) -> Any:
        if type(value) is list and set(map(type, value)) == {int}:
            return sharing.Rebuilt(labels.int_list, np.array(value))
        return sharing.for_child(value) if isinstance(value, np.ndarray) else value

    starting = sharing.starting_child()
    return {name: for_child(value) if starting else value for name, value in vars(owner).items()}


@dataclass
class Table:
    """Sample ``i`` is image ``i`` with label ``i`` or mask ``i``."""

    images: Source
    labels: Any = None  # Any sequence. Without it, each label is -1.
    masks: Source | None = None
    list_file: str = ""
    lines: Integers | None = None  # Each sample's line in the list file, or its row in a JSON array.

    __getstate__ = state_to_pickle

    def __len__(self) -> int:
        return len(self.images)

    def check(self) -> None:
        """Raise unless the columns are equally long. Users assign them one at a time, so this waits for a read."""
        for column in self.labels, self.masks:
            if column is not None and len(column) != len(self.images):
                raise ValueError(f"There are {len(self):,} images and {len(column):,} targets. Give one for each.")

    def labels_at(self, indices: Integers) -> list[Any]:
        return [-1] * len(indices) if self.labels is None else labels.served(self.labels, indices)

    def where(self, index: int) -> str:
        """A sample as messages name it, with its place in the list file if there is one."""
        if self.lines is None:
            return f"Sample {index}"
        unit = "row" if without_query(self.list_file).lower().endswith(".json") else "line"
        return f"Sample {index} ({shown(self.list_file)}, {unit} {self.lines[index]})"

    def take(self, indices: Integers) -> "Table":
        return Table(
            self.images.take(indices),
            None if self.labels is None else labels.take(self.labels, indices),
            None if self.masks is None else self.masks.take(indices),
            self.list_file,
            None if self.lines is None else self.lines[indices],
        )
