"""Checking every file, and writing a list without the faulty ones."""

import csv
import io
import os
import re
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.base import pipeline_of
from ..datasets.cityscapes import CityscapesMultiScale
from ..datasets.coco import CocoDetection
from ..datasets.files import ImageFiles, paths_of, store_of
from ..datasets.records import ImageRecords
from ..datasets.segmentation import MaskedFiles
from ..decoding.images import ImageFile
from ..reading.files import DecodedColumn
from ..reading.surveys import in_parallel
from ..sources.lists.rows import ListText
from ..sources.urls import shown
from .classes import class_name, class_report, count_pixels, has_masks
from .selection import Selection

# A list reads a backslash as a slash, and holds neither line breaks in a path nor bytes that aren't text.
_UNLISTABLE = re.compile("[\\\\\r\n\ud800-\udfff]")


def find_faults(selection: Selection, new_list: Path | None) -> dict[str, Any]:
    dataset = selection.open(transform=None)
    if new_list:
        if not isinstance(dataset, ImageFiles) or isinstance(dataset, ImageRecords):
            raise ValueError(f"The images of {selection.name} are not files, so they can't be listed.")
        if isinstance(dataset, CocoDetection):
            raise ValueError(f"A list can't hold the boxes of {selection.name}. Use subset() to leave samples out.")
        if os.path.lexists(new_list):
            raise FileExistsError(f"{new_list} exists, and a list is never overwritten. Name a new file.")
        selection.check_output(new_list, dataset)
    faults = dataset.verify()
    faulty = {fault.index for fault in faults}
    sound = [index for index in range(len(dataset)) if index not in faulty]
    rotated, pixels = _survey(dataset, sound) if isinstance(dataset, ImageFiles) else ([], Counter[int]())
    listed = _write_list(selection, dataset, sound, new_list) if new_list and isinstance(dataset, ImageFiles) else None
    return selection.about(dataset) | {
        "faults": [fault._asdict() for fault in faults],
        "rotated": rotated,
        "exif": isinstance(dataset, ImageFiles) and pipeline_of(dataset).settings.reader.exif,
        **class_report(dataset, sound, pixels),
        "list": new_list and str(new_list),
        "listed": listed,
    }


def _survey(dataset: ImageFiles, indices: list[int]) -> tuple[list[str], Counter[int]]:
    """The images that EXIF turns, and the number of pixels of each class in the masks."""
    images = DecodedColumn(pipeline_of(dataset).table.images, partial(ImageFile, mode="RGB", exif=True))

    def look(place: int) -> tuple[int, Counter[int]]:
        (file,) = images.open(np.array([indices[place]]))
        orientation = file.orientation if isinstance(file, ImageFile) else 1
        return orientation, count_pixels(dataset[indices[place]][1]) if has_masks(dataset) else Counter()

    rotated, pixels = [], Counter[int]()
    for place, (orientation, counts) in enumerate(in_parallel(look, len(indices), "Counting")):
        rotated += [shown(dataset.paths[indices[place]])] if orientation > 1 else []
        pixels.update(counts)
    return rotated, pixels


def _write_list(selection: Selection, dataset: ImageFiles, sound: list[int], path: Path) -> int:
    if not sound:
        warnings.warn(f"No sample can be read, so {path} lists none.", stacklevel=1)
    table = pipeline_of(dataset).table
    if table.lines is not None:
        original, lines = table.list_file, table.lines
        dropped = set(lines.tolist()) - set(lines[sound].tolist())
        given = selection.split.dataset
        source = ListText(
            original,
            paths_of(table.images).root,
            given.get("suffix", ""),
            given.get("encoding", "utf-8"),
            store_of(table.images),
            given.get("image_pattern"),
        )
        content = source.without(dropped, given.get("delimiter"), paths=2 if isinstance(dataset, MaskedFiles) else 1)
        _check_class_ids(selection, dataset, sound, path)
        _warn_of_new_root(selection, original, path)
    else:
        sound = _listable(dataset, sound, path)
        text, targets = io.StringIO(), dataset.targets
        rows = ([dataset.paths[index], *([] if targets is None else [targets[index]])] for index in sound)
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        content = text.getvalue().encode()
    with open(path, "xb") as file:
        file.write(content)
    if isinstance(dataset, CityscapesMultiScale):
        warnings.warn(
            f"Read {path} with CityscapesMultiScale(root, list_file=...), or with the cityscapes config and "
            "--set list_file=. ListFileSegmentation would serve the masks' raw ids, not train ids.",
            stacklevel=1,
        )
    return len(sound)


def _listable(dataset: ImageFiles, sound: list[int], path: Path) -> list[int]:
    odd = {index for index in sound if _UNLISTABLE.search(dataset.paths[index].replace(os.sep, "/"))}
    for index in sorted(odd):
        warnings.warn(
            f"{path} leaves out {dataset.paths[index]}: a path in a list must be UTF-8, without a backslash or a "
            "line break. Rename it.",
            stacklevel=1,
        )
    return [index for index in sound if index not in odd]


def _classes_in(targets: Any) -> set[int]:
    labels = np.asarray(targets)
    return set((labels[labels >= 0] if labels.ndim == 1 else np.flatnonzero(labels.any(0))).tolist())


def _check_class_ids(selection: Selection, dataset: ImageFiles, sound: list[int], path: Path) -> None:
    """Raise if a list of only the ``sound`` samples would give its classes other ids."""
    numbered_by_name = dataset.classes and selection.takes("classes") and not selection.split.dataset.get("classes")
    if not numbered_by_name:
        return
    kept = _classes_in(np.asarray(dataset.targets)[sound])
    if (lost := _classes_in(dataset.targets) - kept) and min(lost) < max(kept, default=-1):
        raise ValueError(
            f"No sample of {class_name(dataset, min(lost))!r} can be read, so {path} would number the later classes "
            "differently. Mend one of its files, or give the original's names as classes=, both here with --set and "
            "wherever the new list is read."
        )


def _warn_of_new_root(selection: Selection, original: str, path: Path) -> None:
    folder = os.path.dirname(shown(original)) or "."
    if selection.split.root is None and not (os.path.isdir(folder) and path.parent.samefile(folder)):
        warnings.warn(f"The paths in {path} start from {folder}. Give that as its root.", stacklevel=1)
