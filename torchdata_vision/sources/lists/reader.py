"""Read list files: an image on each row, with its labels or its mask. docs/lists.md has the rules."""

import contextlib
import os
import posixpath
import warnings
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import ListError, MissingError, UnreadableError
from ..paths import PackedPaths, PathLike
from ..stores.store import Store
from ..urls import is_url
from .columns import Column, Layout
from .labels import LabelCells, LabelType
from .rows import ListText, fill
from .splits import ClassOrder, check_against, is_for_training, remember, training_lists

__all__ = ["Column", "ImageList", "LabelType", "MaskList", "read_image_list", "read_mask_list"]

_PROBES = 16


@dataclass(frozen=True)
class ImageList:
    """Images and their labels.

    Attributes:
        targets: int64 ``(N,)`` class ids, all -1 without labels; float32 ``(N,)`` scores;
            or ``(N, K)`` of either type for K label columns; or float32 ``(N, K)`` flags for K tags.
        classes: The given or discovered class names, else None.
        lines: int32 ``(N,)``, each row's line in the file or place in a JSON array, counted from 1.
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
    missing_label: float | str | None = None,
    suffix: str = "",
    encoding: str = "utf-8",
    store: Store | None = None,
) -> ImageList:
    """Read rows of an image and its labels. An option left at None is worked out from the file.

    Raises:
        ValueError: The list is malformed or ambiguous, none of the few images probed exists, or its class names
            would get other ids than in another list of the same data.
    """
    store, file = store or Store(), os.fspath(list_file)
    options = classes, delimiter, header, path_column, label_column, label_type, missing_label

    def training_order() -> ClassOrder | None:
        with contextlib.suppress(ListError, UnreadableError):  # It can't be read as this one is.
            if training := next(filter(store.is_file, training_lists(file)), None):
                other = ListText(training, root, suffix, encoding, store)
                return ClassOrder(training, other.root, _read_rows(other, *options, list).classes or [], given=False)
        return None

    def number(names: list[str]) -> list[str]:
        """The classes, given the sorted names in this list: the training list's, if that has them all."""
        if training := training_order():
            if set(names) <= set(training.names):
                return training.names
            check_against(ClassOrder(file, text.root, names, given=False), training)
        if not is_for_training(file):
            text.warn(
                f"its {len(names)} class names are numbered in sorted order, from {names[:5]}. A list that lacks one "
                "would number the rest differently, so give every split the same classes=."
            )
        return names

    text = ListText(file, root, suffix, encoding, store)
    rows = _read_rows(text, *options, number, check_root=True)
    if rows.classes is not None:
        column = None if label_column is None else str(label_column)
        remember(ClassOrder(file, text.root, list(rows.classes), classes is not None, column))
    for message in text.warnings:
        warnings.warn(message, stacklevel=3)  # The caller of the dataset's constructor.
    return rows


def _read_rows(
    text: ListText,
    classes: Sequence[str] | None,
    delimiter: str | None,
    header: bool | None,
    path_column: Column | None,
    label_column: Column | Sequence[Column] | None,
    label_type: LabelType | None,
    missing_label: float | str | None,
    number: Callable[[list[str]], list[str]],
    check_root: bool = False,
) -> ImageList:
    """``number`` turns the sorted class names that were found into the classes."""
    labels = LabelCells(text, classes, label_type, missing_label, number)
    tags, by_folder = label_type == "tags", label_type == "folder"
    if by_folder and label_column is not None:
        raise ListError("label_type='folder' takes each label from its path, and label_column= was given. Pass one.")
    chosen = [label_column] if isinstance(label_column, str | int | np.integer) else label_column
    asked = [column for column in (path_column, *(() if chosen is None else chosen)) if isinstance(column, str)]
    known = labels.classes or []
    layout = Layout(
        text, delimiter, header, 1, asked or known * (len(known) > 1 and not tags), tags or missing_label is not None
    )
    path = layout.path_column() if path_column is None else layout.select(path_column, "path_column")
    if chosen is not None:
        columns = [layout.select(column, "label_column") for column in chosen]
        join_rest = tags and columns == [1] and layout.delimiter == " " and layout.ends_in_tags(path)
        if sorted(ordered := layout.named_columns(known)) == sorted(columns) and ordered != columns:
            raise ListError(f"{text.file}: label_column= and classes= give the same columns in different orders.")
    elif by_folder:
        columns, join_rest = [], layout.ends_in_words(path)
    else:
        # Once the labels are known to be names, "a.jpg golden retriever" has one label and not two.
        named = label_type == "str" or " " in "".join(known)
        join_rest = layout.ends_in_tags(path) if tags else named and layout.ends_in_words(path)
        columns = [1] if join_rest else layout.label_columns(path, known, tags)

    def names() -> Iterator[str]:
        for line, cells in layout.rows([path], join_rest=join_rest):
            if by_folder:
                labels.add(line, [_folder(cells[path])], [0])
            else:
                labels.add(line, cells, columns)
            yield cells[path]

    paths = PackedPaths(map(text.path, names()), text.root)
    if check_root:
        _check_root(text, paths, labels.lines, "suffix= adds an extension.")
    targets = labels.targets(layout.delimiter)
    if chosen is None:
        labels.check_guessed(targets, list(map(layout.title, columns)))
    return ImageList(paths, targets, labels.classes, np.array(labels.lines, np.int32))


def _folder(path: str) -> str:
    name = posixpath.basename(posixpath.dirname(path.replace("\\", "/")))
    return "" if name in (".", "..") else name


def read_mask_list(
    list_file: PathLike,
    root: PathLike | None = None,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    image_pattern: str | None = None,
    mask_pattern: str | None = None,
    encoding: str = "utf-8",
    store: Store | None = None,
) -> MaskList:
    """Read rows of an image and its mask, of an image alone, or of an id. Raises as ``read_image_list`` does."""
    for option, pattern in ("image_pattern", image_pattern), ("mask_pattern", mask_pattern):
        if pattern is not None and not (isinstance(pattern, str) and "{}" in pattern):
            raise ListError(f"{option} must be text with {{}} for the id, such as 'images/{{}}.png', not {pattern!r}.")
    text = ListText(list_file, root, "", encoding, store or Store(), image_pattern)
    layout = Layout(text, delimiter, header, paths=2)
    columns, lines = layout.image_and_mask_columns() if mask_pattern is None else layout.id_columns(), array("i")

    def names() -> Iterator[str]:
        for line, cells in layout.rows(columns):
            lines.append(line)
            yield fill(image_pattern, cells[columns[0]])

    paths, masks = PackedPaths(map(text.path, names()), text.root), None
    _check_root(text, paths, lines, "image_pattern= makes paths of ids.")
    if len(columns) == 2:
        # A second pass, where keeping the masks' names from the first would take an object a row.
        cells = (fill(mask_pattern, cells[columns[1]]) for _, cells in layout.rows([]))
        masks = PackedPaths(map(text.path, cells), text.root)
        _check_root(text, masks, lines, "mask_pattern= makes paths of ids.")
    return MaskList(paths, masks, np.array(lines, np.int32))


def _check_root(text: ListText, paths: PackedPaths, lines: Sequence[int], hint: str) -> None:
    """Raise if none of a few paths exists. A missing file among present ones is reported when it is read."""
    probes = np.unique(np.linspace(0, len(paths) - 1, _PROBES, dtype=int))
    if not any(text.store.is_file(paths[at]) for at in probes):
        if is_url(paths[0]):
            with contextlib.suppress(MissingError):
                text.store.read(paths[0])  # If the store refuses, this says why.
        raise text.error(
            lines[0],
            f"{paths[0]} does not exist, nor does any other file tried. "
            f"Paths are relative to {text.root}; pass root= to change that. {hint}",
        )
