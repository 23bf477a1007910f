"""The data sets that a config can name, and the keywords of each."""

import os
import typing
from typing import Any, Literal

import torch

from ..datasets.base import ImageDataset
from ..datasets.cifar import Cifar100Augmented
from ..datasets.cityscapes import CityscapesMultiScale
from ..datasets.coco import CocoDetection
from ..datasets.files import ImageFiles
from ..datasets.flowers import Flowers102
from ..datasets.folder import ImageFolder
from ..datasets.list_file import ListFileImages
from ..datasets.options import FileOptions
from ..datasets.records import ImageRecords
from ..datasets.segmentation import ListFileSegmentation, MaskedFiles
from ..errors import DataNotFoundError
from ..pipeline.pipeline import Transform
from ..sources.stores.store import ARCHIVE
from ..sources.urls import is_url, joined, shown
from .checking import parameters
from .label_maps import LABEL_MAP

SOURCES: dict[str, type[ImageDataset]] = {
    "list": ListFileImages,
    "folder": ImageFolder,
    "records": ImageRecords,
    "segmentation": ListFileSegmentation,
    "flowers102": Flowers102,
    "cifar100": Cifar100Augmented,
    "cityscapes": CityscapesMultiScale,
    "coco": CocoDetection,
}
_OWN_KEYS: dict[str, dict[str, Any]] = {
    "folder": {"folder": str},
    "records": {"files": str | list[str], "label_map": LABEL_MAP},
    "segmentation": {"label_map": LABEL_MAP},
    "cifar100": {"split": Literal["train", "test"]},
    "coco": {"folder": str, "target_keys": Literal["all"] | list[str] | None},
}
_NAMED_IN_TORCH = {
    "dtype": Literal["float16", "bfloat16", "float32"] | None,
    "memory_format": Literal["channels_last"] | None,
}
# These take code, or follow from the config's root, split and recipe.
_NOT_KEYS = "root", "source", "train", "transform", "transforms", "target_transform", "loader", "is_valid_file"


def keywords(source: str) -> dict[str, Any]:
    """The type of each key under ``dataset``."""
    kinds = parameters(SOURCES[source])[0] | _OWN_KEYS.get(source, {})
    if issubclass(SOURCES[source], ImageFiles):
        kinds |= typing.get_type_hints(FileOptions)
    return {key: kind for key, kind in (kinds | _NAMED_IN_TORCH).items() if key not in _NOT_KEYS}


def open_source(source: str, root: str | None, options: dict[str, Any], transform: Transform | None) -> ImageDataset:
    options, kind = dict(options), SOURCES[source]
    folder = os.path.expanduser(root or ".")
    options["root"] = None if root is None and source in ("list", "segmentation") else folder
    takes_targets = issubclass(kind, MaskedFiles | CocoDetection) or options.get("mask")
    options["transforms" if takes_targets else "transform"] = transform
    for key in "list_file", "annFile":
        if options.get(key):
            options[key] = joined(folder, os.path.expanduser(options[key]))
    if "folder" in options:
        options["root"] = joined(folder, os.path.expanduser(options.pop("folder")))
    options |= {key: getattr(torch, options[key]) for key in _NAMED_IN_TORCH if isinstance(options.get(key), str)}
    if source == "records":
        files, _ = options.pop("files"), options.pop("root")
        patterns = [files] if isinstance(files, str | os.PathLike) else files
        options["source"] = [joined(folder, os.path.expanduser(pattern)) for pattern in patterns]
    if source == "cifar100":
        options["train"] = options.pop("split") == "train"
    place = options.get("list_file") or options.get("annFile") or (options["root"] if source == "folder" else None)
    if place and not (os.path.exists(place) or is_url(place) or ARCHIVE.search(place)):
        raise DataNotFoundError(
            f"{place} does not exist. The config's root is {shown(folder)!r}; pass root= to change that."
        )
    return kind(**options)
