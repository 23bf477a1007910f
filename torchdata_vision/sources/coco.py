"""Reads and checks an annotation file in COCO's format."""

import json
import pickle
import reprlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import DataNotFoundError, ListError
from .packed import PackedValues
from .stores.store import Store
from .urls import shown

_NUMBERS = {int, float}


class Annotated(NamedTuple):
    """What the file says of one picture. ``columns`` has a list for each field, and is empty without objects."""

    size: tuple[Any, Any]  # Width and height, or None where they aren't given.
    columns: dict[str, list[Any]]


@dataclass(frozen=True)
class Annotations:
    """A row for each picture, in the order of their ids."""

    file: str
    ids: PackedValues
    rows: PackedValues
    categories: dict[Any, str]

    def __getitem__(self, row: int) -> Annotated:
        size, columns = self.rows[row]
        if "segmentation" in columns:
            columns["segmentation"] = list(map(pickle.loads, columns["segmentation"]))
        return Annotated(size, columns)


def read_annotations(file: str, fields: Collection[str], store: Store) -> tuple[Annotations, list[str]]:
    """These fields of each picture's objects, as the file has them, and the pictures' file names.

    Raises:
        DataNotFoundError: There is no such file.
        ListError: It isn't in COCO's format, or an object lacks one of the fields.
    """
    document, name = _parse(file, "segmentation" in fields, store), shown(file)
    if not (isinstance(document, dict) and isinstance(document.get("images"), list)):
        raise ListError(
            f'{name} has no list of "images", so it is not in COCO\'s format. Pass a file such as '
            "instances_val2017.json, not a model's results."
        )
    pictures = _pictures(document["images"], name)
    columns = _columns(_entries(document, "annotations", name), fields, name)
    try:
        ids = sorted(pictures)
    except TypeError:
        raise ListError(f"{name} has both numbers and text as ids of images. Use one kind.") from None
    rows = (((pictures[each].get("width"), pictures[each].get("height")), columns.pop(each, {})) for each in ids)
    categories = {each["id"]: str(each.get("name")) for each in _entries(document, "categories", name) if _has_id(each)}
    annotations = Annotations(file, PackedValues(ids), PackedValues(rows), categories)
    return annotations, [pictures[each]["file_name"] for each in ids]


def _parse(file: str, keeps_outlines: bool, store: Store) -> Any:
    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        """As Python objects, the polygons of COCO's training set would take over a gigabyte."""
        outline = entry.pop("segmentation", None)
        if keeps_outlines and outline is not None:
            is_sound = isinstance(outline, list) or (isinstance(outline, dict) and "counts" in outline)
            entry["segmentation"] = pickle.dumps(outline) if is_sound else outline
        return entry

    try:
        return json.loads(store.read(file), object_hook=compact)
    except (FileNotFoundError, IsADirectoryError) as error:
        raise DataNotFoundError(
            f"There is no file {shown(file)}. annFile is the path of a JSON file, and doesn't start from root."
        ) from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ListError(f"{shown(file)} is not valid JSON: {error}. Download or export it again.") from error


def _entries(document: dict[str, Any], key: str, name: str) -> list[Any]:
    if not isinstance(entries := document.get(key, []), list):
        raise ListError(f'{name}: "{key}" is {reprlib.repr(entries)}. Make it a list.')
    return entries


def _has_id(entry: Any, key: str = "id") -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(key), int | float | str)


def _pictures(entries: list[Any], name: str) -> dict[Any, dict[str, Any]]:
    pictures: dict[Any, dict[str, Any]] = {}
    for place, entry in enumerate(entries):
        if not (_has_id(entry) and isinstance(entry.get("file_name"), str)):
            raise ListError(f'{name}: images[{place}] is {reprlib.repr(entry)}. Give it an "id" and a "file_name".')
        if pictures.setdefault(entry["id"], entry)["file_name"] != entry["file_name"]:
            raise ListError(f"{name}: images[{place}] repeats the id {entry['id']!r}. Give each picture its own.")
    return pictures


def _columns(entries: list[Any], fields: Collection[str], name: str) -> dict[Any, dict[str, list[Any]]]:
    """For the id of each picture that has objects, a list for each field."""
    found: dict[Any, dict[str, list[Any]]] = {}
    seen = set()
    for place, entry in enumerate(entries):
        if problem := _problem(entry, fields):
            raise ListError(f"{name}: annotations[{place}] {problem}")
        if entry["id"] in seen:  # pycocotools would serve the last of them in the place of each.
            raise ListError(f"{name}: annotations[{place}] repeats the id {entry['id']!r}. Give each object its own.")
        seen.add(entry["id"])
        columns = found.setdefault(entry["image_id"], {})
        for field in "id", *fields:
            columns.setdefault(field, []).append(entry[field])
    return found


def _problem(entry: Any, fields: Collection[str]) -> str:
    """What is wrong with an object, and the remedy. Empty if nothing is."""
    if not (_has_id(entry) and _has_id(entry, "image_id")):
        return f'is {reprlib.repr(entry)}. Give it an "id" and an "image_id".'
    for field in fields:
        if field not in entry:
            return f'has no "{field}". Add it, or pass target_keys that don\'t need it.'
    if "bbox" in fields:
        box = entry["bbox"]
        if not (isinstance(box, list) and len(box) == 4 and _NUMBERS.issuperset(map(type, box))):
            return f'has the "bbox" {reprlib.repr(box)}. Give four numbers: left, top, width and height.'
    if "category_id" in fields and type(entry["category_id"]) not in _NUMBERS:
        return f'has the "category_id" {reprlib.repr(entry["category_id"])}. Give a number.'
    if "segmentation" in fields and not isinstance(entry["segmentation"], bytes):
        return f'has the "segmentation" {reprlib.repr(entry["segmentation"])}. Give polygons, or run lengths.'
    return ""
