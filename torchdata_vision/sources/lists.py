"""Read list files: an image on each row, with its labels or its mask. docs/input-files.md has the rules."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .list_columns import Column, Table
from .list_labels import Labels, LabelType
from .list_rows import ListText
from .paths import PackedPaths, PathLike

__all__ = ["Column", "ImageList", "LabelType", "MaskList", "read_image_list", "read_mask_list"]

_PROBES = 16


@dataclass(frozen=True)
class ImageList:
    """Images and their labels.

    Attributes:
        targets: int64 ``(N,)`` class ids, all -1 without labels; float32 ``(N,)`` scores;
            or ``(N, K)`` of either type for K label columns.
        classes: The given or discovered class names, else None.
        lines: int32 ``(N,)``, each row's line in the file, counted from 1.
    """

    paths: PackedPaths
    targets: np.ndarray
    classes: list[str] | None
    lines: np.ndarray


@dataclass(frozen=True)
class MaskList:
    """Images and their masks, which are None in a list of images alone. ``lines`` is as in ``ImageList``."""

    paths: PackedPaths
    masks: PackedPaths | None
    lines: np.ndarray


def read_image_list(
    list_file: PathLike,
    root: PathLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    path_column: Column | None = None,
    label_column: Column | Sequence[Column] | None = None,
    label_type: LabelType | None = None,
    suffix: str = "",
    encoding: str = "utf-8",
) -> ImageList:
    """Read rows of an image and its labels. An option left at None is worked out from the file.

    Raises:
        ValueError: The list is malformed or ambiguous, or none of the few images probed exists.
    """
    text = ListText(list_file, root, suffix, encoding)
    labels = Labels(text, classes, label_type)
    table = Table(text, delimiter, header, paths=1)
    path = table.path_column() if path_column is None else table.select(path_column, "path_column")
    # Once the labels are known to be names, "a.jpg golden retriever" has one label and not two.
    named = label_type == "str" or (labels.classes is not None and " " in "".join(labels.classes))
    join_rest = named and label_column is None and table.ends_in_words(path)
    if label_column is None:
        columns = [1] if join_rest else table.label_columns(path)
    else:
        chosen = [label_column] if isinstance(label_column, str | int | np.integer) else label_column
        columns = [table.select(column, "label_column") for column in chosen]

    def names() -> Iterator[str]:
        for line, cells in table.rows([path], join_rest=join_rest):
            labels.add(line, cells, columns)
            yield cells[path]

    paths = _pack(text, names(), labels.lines)
    targets = labels.targets()
    return ImageList(paths, targets, labels.classes, np.array(labels.lines, np.int32))


def read_mask_list(
    list_file: PathLike,
    root: PathLike | None = None,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> MaskList:
    """Read rows of an image and its mask, or of an image alone. Raises as ``read_image_list`` does."""
    text = ListText(list_file, root, "", encoding)
    table = Table(text, delimiter, header, paths=2)
    columns, lines = table.image_and_mask_columns(), array("i")

    def names() -> Iterator[str]:
        for line, cells in table.rows(columns):
            lines.append(line)
            yield cells[columns[0]]

    paths, masks = _pack(text, names(), lines), None
    if len(columns) == 2:
        # A second pass, where keeping the masks' names from the first would take an object a row.
        masks = _pack(text, (cells[columns[1]] for _, cells in table.rows([])), lines)
    return MaskList(paths, masks, np.array(lines, np.int32))


def _pack(text: ListText, cells: Iterable[str], lines: Sequence[int]) -> PackedPaths:
    """Pack the paths, and refuse a wrong root. A missing file among present ones is reported when read."""
    paths = PackedPaths(map(text.path, cells), text.root)
    probes = np.unique(np.linspace(0, len(paths) - 1, _PROBES, dtype=int))
    if not any(os.path.isfile(paths[at]) for at in probes):
        raise text.error(
            lines[0],
            f"{paths[0]} does not exist, nor does any other file tried. "
            f"Paths are relative to {text.root}; pass root= to change that.",
        )
    return paths
