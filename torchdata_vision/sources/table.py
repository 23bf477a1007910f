"""A data set's samples, a column for each field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.parameters import Integers
from ..memory import sharing
from . import labels
from .source import Source
from .urls import shown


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
    images: Source
    labels: Any = None  # Any sequence. Without it, each label is -1.
    masks: Source | None = None
    list_file: str = ""
    lines: Integers | None = None  # Each sample's, in the list file.

    __getstate__ = state_to_pickle

    def __len__(self) -> int:
        return len(self.images)

    def check(self) -> None:
        """Users assign the columns one at a time, so they may disagree until they are read."""
        for column in self.labels, self.masks:
            if column is not None and len(column) != len(self.images):
                raise ValueError(f"There are {len(self):,} images and {len(column):,} targets. Give one for each.")

    def labels_at(self, indices: Integers) -> list[Any]:
        return [-1] * len(indices) if self.labels is None else labels.served(self.labels, indices)

    def where(self, index: int) -> str:
        return f"Sample {index}" + (
            "" if self.lines is None else f" ({shown(self.list_file)}, line {self.lines[index]})"
        )

    def take(self, indices: Integers) -> "Table":
        return Table(
            self.images.take(indices),
            None if self.labels is None else labels.take(self.labels, indices),
            None if self.masks is None else self.masks.take(indices),
            self.list_file,
            None if self.lines is None else self.lines[indices],
        )
