"""How labels are held and served."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..kernels.parameters import Integers


def int_list(labels: NDArray[Any]) -> list[int]:
    """A list with one object for each distinct label: reading it in a forked worker copies next to nothing."""
    distinct, places = np.unique(labels, return_inverse=True)
    return list(distinct.astype(object)[places])


class Labels(np.ndarray[Any, Any]):
    """Whole numbers that refuse fractions: NumPy would cut a soft label to 0 without a word."""

    def __setitem__(self, where: Any, values: Any) -> None:
        given = np.asarray(values)
        if self.dtype.kind in "bui" and given.dtype.kind == "f" and (given != given.astype(self.dtype)).any():
            raise ValueError(
                f"targets holds {self.dtype}, which would cut these values. "
                "First assign dataset.targets = dataset.targets.astype('float32')."
            )
        super().__setitem__(where, values)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from them is plain."""
        return array[()] if return_scalar else array


def positional(targets: Any) -> Any:
    """Targets that are indexed by position; pandas would use its own row labels."""
    if isinstance(targets, Mapping | Set | str):
        raise TypeError(f"targets is a {type(targets).__name__}. Pass a sequence, in the order of the images.")
    return targets.to_numpy() if hasattr(targets, "to_numpy") else targets


def pack(targets: Any) -> Any:
    """Class ids as a list, as in torchvision; other numbers as an array; anything else as a list."""
    targets = positional(targets)
    if not isinstance(targets, np.ndarray | torch.Tensor):
        targets = list(targets)
        if targets and isinstance(targets[0], tuple | dict):  # default_collate keeps their structure.
            return targets
    try:
        numbers = np.asarray(targets.numpy() if isinstance(targets, torch.Tensor) else targets)
    except (ValueError, TypeError):  # Rows of different lengths.
        return list(targets)
    if numbers.dtype.kind not in "buif":
        return targets.tolist() if isinstance(targets, np.ndarray) else targets
    if numbers.ndim == 1 and numbers.dtype.kind in "ui":
        return int_list(numbers)
    return numbers if numbers.dtype.kind == "f" else numbers.view(Labels)


def has_rows(value: Any, count: int) -> bool:
    """Whether ``value`` is a list, dict, array, tensor or table of that length."""
    shape = (len(value),) if isinstance(value, list | dict) else getattr(value, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (count,)


def take(targets: Any, indices: Integers) -> Any:
    """The targets at ``indices``, in the same kind of container."""
    if isinstance(targets, np.ndarray | torch.Tensor):
        return targets[indices]
    return [targets[index] for index in indices.tolist()]


def served(targets: Any, indices: Integers) -> list[Any]:
    """A class id is an int and a row of numbers is a tensor, so that both collate as a loss expects."""
    taken = take(targets, indices)
    if isinstance(taken, list):
        return taken
    numbers = np.asarray(taken.numpy() if isinstance(taken, torch.Tensor) else taken)
    if numbers.ndim > 1 and numbers.dtype.kind in "buif":
        return [torch.from_numpy(row.copy()) for row in numbers]
    return list(numbers if numbers.dtype.kind == "f" else numbers.tolist())


class Numbering:
    """Keeps ``class_to_idx`` a plain dict, which any checkpoint can hold, and finds edits that relabel nothing."""

    def __init__(self, classes: Sequence[str] = (), numbers: Mapping[str, int] | None = None) -> None:
        self._classes, self._numbers = list(classes), dict(numbers or {})
        self.shown = dict(self._numbers)

    def follow(self, classes: Sequence[str]) -> None:
        if list(classes) != self._classes:
            edited = self.shown != self._numbers
            self._classes, self._numbers = list(classes), {name: number for number, name in enumerate(classes)}
            self.shown = self.shown if edited else dict(self._numbers)

    def check(self, classes: Sequence[str]) -> None:
        self.follow(classes)
        if self.shown != self._numbers:
            raise ValueError(
                "class_to_idx was edited, and no longer numbers classes in order. That relabels nothing: "
                "to rename, assign classes; to relabel, assign targets too."
            )
