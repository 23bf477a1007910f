"""The preview: a row for each sample, with the original and then its augmentations."""

import colorsys
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..datasets.base import ImageDataset
from ..datasets.coco import CocoDetection
from ..datasets.files import ImageFiles
from ..datasets.pairable import takes_pairs
from ..planning.rule import flatten
from ..sources.urls import shown
from .classes import IGNORED, class_name, has_masks
from .selection import Selection, readable
from .trial import trying_recipe
from .undoing import View, view_with_boxes, views

_HEIGHT, _GAP, _LINE = 224, 8, 22  # Of a picture, between pictures, and of a line of text.
_MOST_IN_LEGEND = 60


def write_preview(selection: Selection, out: Path, samples: int, count: int, seed: int) -> dict[str, Any]:
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ValueError(f"Can't tell the format of {out}. End its name with .png, .jpg or .webp.")
    dataset = selection.open()
    selection.check_output(out, dataset)
    plain, indices = dataset.with_transform(None), readable(dataset, samples, seed)
    with trying_recipe(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        rows = [[next(_views(plain, index)), *itertools.islice(_views(dataset, index), count)] for index in indices]
    if any(0 in view.image.size for row in rows for view in row):
        raise ValueError("The recipe gives an empty picture. Give its steps sizes of 1 or more.")
    if all(view.image == row[1].image for row in rows for view in row[2:]):  # Nothing is random.
        rows = [row[:2] for row in rows]
    drawn: list[dict[str, Any]] = [
        {"index": index, "path": shown(dataset.paths[index]) if isinstance(dataset, ImageFiles) else None}
        | {"label": _label(dataset, index)}
        for index in indices
    ]
    _draw(dataset, rows, [_caption(**sample) for sample in drawn]).save(out)
    return selection.about(dataset) | {"out": str(out), "shown": drawn}


def _views(dataset: ImageDataset, index: int) -> Iterator[View]:
    paired = has_masks(dataset)
    steps = flatten(
        dataset.transforms if takes_pairs(dataset) or isinstance(dataset, CocoDetection) else dataset.transform
    )
    while True:
        if isinstance(dataset, CocoDetection):
            image, target = dataset[index]
            yield view_with_boxes(image, target, steps)
        else:
            yield from views(dataset[index] if paired else dataset[index][0], steps, paired)


def _label(dataset: ImageDataset, index: int) -> str | None:
    if takes_pairs(dataset) or dataset.targets is None:
        return None
    label = dataset.targets[index]
    if not isinstance(label, int):
        numbers = isinstance(label, np.ndarray | np.number | float)
        return " ".join(f"{value:g}" for value in np.ravel(label)) if numbers else str(label)
    return class_name(dataset, label) or (None if label == -1 else f"class {label}")


def _caption(index: int, path: str | None, label: str | None) -> str:
    source = os.path.basename(path) if path else f"sample {index}"
    text = f"{label}  ({source})" if label else source
    return "".join(letter if letter.isprintable() else "?" for letter in text[:200])


def _colour(dataset: ImageDataset, label: int) -> tuple[int, ...]:
    palette = getattr(dataset, "palette", ())
    if 0 <= label < len(palette):
        return tuple(palette[label])
    # Steps of the golden ratio keep neighbouring ids far apart in hue.
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.9, 1 - label % 3 / 4))


def _tile(dataset: ImageDataset, view: View, present: set[int]) -> Image.Image:
    """The view at the sheet's scale, under its boxes and mask, whose classes are added to ``present``."""
    enlarged = max(view.image.size) <= _HEIGHT // 2  # Small images show their pixels.
    method = Image.Resampling.NEAREST if enlarged else Image.Resampling.BICUBIC
    scale = min(_HEIGHT / view.image.height, 2 * _HEIGHT / view.image.width)
    tile = view.image.resize([max(round(side * scale), 1) for side in view.image.size], method)
    for label, corners in view.boxes:
        present.add(label)
        across, down = (sorted(each * scale for each in corners[axis::2]) for axis in (0, 1))
        ImageDraw.Draw(tile).rectangle((across[0], down[0], across[1], down[1]), None, _colour(dataset, label), 2)
    if view.mask is None:
        return tile
    ids = np.asarray(Image.fromarray(view.mask.astype(np.int32)).resize(tile.size, Image.Resampling.NEAREST))
    labels, places = np.unique(ids, return_inverse=True)
    present.update(labels.tolist())
    colours = np.array([_colour(dataset, label) for label in labels.tolist()], np.uint8)[places.reshape(ids.shape)]
    opacity = Image.fromarray(np.where(ids == IGNORED, 0, 128).astype(np.uint8))
    return Image.composite(Image.fromarray(colours), tile, opacity)


def _draw(dataset: ImageDataset, rows: list[list[View]], captions: list[str]) -> Image.Image:
    present: set[int] = set()
    tiles = [[_tile(dataset, view, present) for view in row] for row in rows]
    widths = [max(tile.width for tile in column) + _GAP for column in zip(*tiles)]
    lefts = list(itertools.accumulate([_GAP, widths[0] + 2 * _GAP, *widths[1:]]))
    legend, per_line = sorted(present - {IGNORED})[:_MOST_IN_LEGEND], max(lefts[-1] // 140, 1)
    tops = [_GAP + _LINE + number * (_HEIGHT + _LINE + _GAP) for number in range(len(rows) + 1)]
    sheet = Image.new("RGB", (lefts[-1], tops[-1] + -(-len(legend) // per_line) * _LINE), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for left, title in zip(lefts, ("original", "after the recipe")):
        pen.text((left, _GAP), title, "dimgray", font)
    for row, caption, top in zip(tiles, captions, tops):
        for tile, left in zip(row, lefts):
            sheet.paste(tile, (left, top))
        pen.text((_GAP, top + _HEIGHT + 3), caption, "black", font)
    for place, label in enumerate(legend):
        left, top = _GAP + place % per_line * 140, tops[-1] + place // per_line * _LINE
        pen.rectangle((left, top, left + 14, top + 14), _colour(dataset, label))
        pen.text((left + 20, top - 1), class_name(dataset, label) or f"class {label}", "black", font)
    return sheet
