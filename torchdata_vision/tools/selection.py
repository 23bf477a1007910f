"""From what the user typed to one split of one config."""

import contextlib
import mmap
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import config
from ..config import document, recipes, sources
from ..config.checking import checked, choose, model
from ..datasets.base import ImageDataset, pipeline_of
from ..datasets.class_folders import class_folders, has_classes, list_tree
from ..datasets.files import ImageFiles
from ..datasets.segmentation import MaskedFiles
from ..sources.extensions import has_extension
from ..sources.lists.columns import Layout
from ..sources.lists.rows import ListText
from ..sources.records.opening import FORMAT
from ..sources.stores.store import Store
from ..sources.urls import is_url, is_web, joined, shown, without_query
from .synthetic import write_photographs

_MOST_PASSED_OVER = 10_000
# What marks a folder as a known data set, and the config that reads it.
_LAYOUTS = {
    "leftImg8bit": "cityscapes",
    "setid.mat": "flowers102",
    "flowers-102/setid.mat": "flowers102",
    "cifar-100-python": "cifar100",
    "cifar-100-python.tar.gz": "cifar100",
    "meta": "cifar100",
    "annotations/instances_train2017.json": "coco",
    "annotations/instances_val2017.json": "coco",
}
_SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}


@dataclass(frozen=True)
class Selection:
    name: str
    split_name: str
    split: config.Split

    def takes(self, keyword: str) -> bool:
        return keyword in sources.keywords(self.split.source)

    def open(self, **options: Any) -> ImageDataset:
        """The data set, without a cache unless one is asked for, and serving no sample in another's place."""
        plain = {"cache": False, "on_error": "raise"} if self.takes("cache") else {}
        return self.split.open(**(plain | options))

    def about(self, dataset: ImageDataset) -> dict[str, Any]:
        return {"data": self.name, "split": self.split_name, "samples": len(dataset)}

    def check_output(self, path: Path, dataset: ImageDataset) -> None:
        """Refuse, before the work starts, a file that can't be written or is part of the input."""
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Can't write {path}: there is no folder {path.parent}. Make it first.")
        if path.exists():
            inputs: list[Iterable[str]] = [[self.name]]
            if isinstance(dataset, ImageFiles):
                inputs += dataset.paths, [pipeline_of(dataset).table.list_file]
            if isinstance(dataset, MaskedFiles):
                inputs += [dataset.targets or []]
            candidates = (name for names in inputs for name in names if os.path.basename(name) == path.resolve().name)
            if path.is_dir() or any(os.path.exists(name) and path.samefile(name) for name in candidates):
                raise FileExistsError(f"{path} is a folder, or part of the data. Name another file to write.")


def select(data: str, root: str | None, split: str | None, recipe: str | None, keywords: list[str] | None) -> Selection:
    if "" in (data, root):  # An unset shell variable, which would otherwise stand for the working directory.
        raise ValueError("DATA or --root is empty. Name a config, a file or a folder.")
    given = dict(map(_keyword, keywords or ()))
    loaded, changes = _find_config(data, root, given)
    name = choose(split or loaded.splits[0], loaded.splits, "split", data)
    chosen = loaded[name]
    dataset = chosen.dataset | changes | checked(given, model(sources.keywords(chosen.source)), "--set")
    if changes.keys() & {"list_file", "files"}:
        chosen = replace(chosen, root=root)
    if recipe is not None:
        chosen = replace(chosen, recipe=recipes.read_recipe(document.parse(recipe, "--recipe"), "--recipe"))
    return Selection(shown(data), name, replace(chosen, dataset=dataset))


@contextlib.contextmanager
def select_or_generate(
    count: int, data: str | None, root: str | None, split: str | None, recipe: str | None, keywords: list[str] | None
) -> Iterator[Selection]:
    """Without ``data``, a list of ``count`` pictures that are deleted afterwards."""
    if data is not None:
        yield select(data, root, split, recipe, keywords)
        return
    if root is not None:
        raise ValueError("--root describes DATA, and none was given. Name a config, a list file or an image folder.")
    with tempfile.TemporaryDirectory() as folder:
        selection = select(str(write_photographs(Path(folder), count)), None, split, recipe, keywords)
        yield replace(selection, name="Generated pictures")


def _keyword(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set {text} has no value. Write it as KEY=VALUE.")
    value = "\t" if value == "\\t" else value
    if value.startswith("{}") and key.endswith("_pattern"):  # YAML would see an empty mapping.
        return key, value
    # A lone mark such as "," or "|" is a delimiter, whatever YAML would make of it.
    return key, value if len(value) == 1 and not value.isdigit() else document.parse(value, f"--set {key}")


def _find_config(data: str, root: str | None, keywords: dict[str, Any]) -> tuple[config.Config, dict[str, Any]]:
    """A config, and the keys under ``dataset`` that point it at ``data``."""
    path, included = Path(data).expanduser(), config.included_configs()
    if data in included or path.suffix.lower() in (".yaml", ".yml"):
        return config.load_config(data, root=root), {}
    if stored := _stored_config(data, root, keywords):
        return stored
    if not path.exists() and root is not None and Path(root, path).expanduser().exists():
        path = Path(root, path).expanduser()
    elif path.is_dir() and root is not None:
        raise ValueError(f"{data} is a folder, and so its own root. Leave out --root, or give the folder's whole path.")
    if not path.exists():
        raise FileNotFoundError(
            f"{data} is not a file, a folder or one of the included configs: {', '.join(included)}."
        )
    if path.is_dir():
        return _folder_config(path)
    if has_extension(data):
        raise ValueError(f"{data} is one image. Give a list file, an image folder or a config.")
    if _is_coco(path):
        return config.load_config("coco", root=root or path.parent), {"annFile": os.path.abspath(path), "folder": "."}
    name = "segmentation-list" if _lists_masks(path, root, keywords) else "image-list"
    return config.load_config(name), {"list_file": os.path.abspath(path)}


def _stored_config(
    data: str, root: str | None, keywords: dict[str, Any]
) -> tuple[config.Config, dict[str, Any]] | None:
    """For shards, an archive or a URL."""
    data, store = os.path.expanduser(data), Store(keywords.get("storage_options"))
    place = data if os.path.exists(data) else joined(os.path.expanduser(root or "."), data)
    if os.path.isdir(place):
        return None
    shards = FORMAT.search(name := without_query(place))
    single = name == place and not (shards and (shards[1] or any(mark in name for mark in "*{")))
    is_folder = single and (store.is_archive(place) or not (is_web(place) or store.is_file(place)))
    tree = list_tree(place, store) if is_folder else None
    if tree and (not shards or (class_folders(tree) and not any(each.endswith(".cls") for each in tree.names))):
        return _split_config(tree)
    place = place if is_url(place) else os.path.abspath(place)
    if shards:
        return config.load_config("image-records"), {"files": place}
    if store.leads_elsewhere(place):
        name = "segmentation-list" if _lists_masks(place, root, keywords) else "image-list"
        return config.load_config(name), {"list_file": place}
    return None


def _folder_config(path: Path) -> tuple[config.Config, dict[str, Any]]:
    for mark, name in _LAYOUTS.items():
        if (path / mark).exists() and (mark != "meta" or (path / "train").is_file()):
            return config.load_config(name, root=path), {}
    root = list_tree(str(path), Store()) or str(path)  # Its classes may be archives.
    if not class_folders(root):
        raise ValueError(f"{path} has no folder in it. Give a folder that holds one for each class, or a list file.")
    return _split_config(root)


def _split_config(root: str) -> tuple[config.Config, dict[str, Any]]:
    loaded, folders = config.load_config("image-folder", root=str(root)), class_folders(root)
    # Or "train" and "val" would be taken for two classes.
    found = {
        name: folder
        for name, spellings in _SPLIT_FOLDERS.items()
        for spelling in reversed(spellings)
        for folder in folders
        if folder.lower() == spelling and has_classes(root, folder)
    }
    if "train" not in found and len(found) < len(folders):
        return loaded, {"folder": "."}
    splits = {name: loaded["train" if name == "train" else "val"] for name in found}
    splits = {name: replace(split, dataset=split.dataset | {"folder": found[name]}) for name, split in splits.items()}
    return config.Config(Path(shown(root)), splits), {}


def _is_coco(path: Path) -> bool:
    """Whether it is a JSON object with a list of "images" and a "file_name". A list in JSON is an array."""
    if path.suffix.lower() != ".json" or not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        marks = rb'"images"\s*:\s*\[', rb'"file_name"'
        return text[:64].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{" and all(re.search(mark, text) for mark in marks)


def _lists_masks(path: Path | str, root: str | None, keywords: dict[str, Any]) -> bool:
    if keywords.keys() & {"image_pattern", "mask_pattern"}:
        return True
    if not keywords.keys() <= sources.keywords("segmentation").keys():
        return False
    options = checked(keywords, model(sources.keywords("segmentation")), "--set")
    try:
        text = ListText(path, root, "", options.get("encoding", "utf-8"), Store(options.get("storage_options")))
        return len(Layout(text, options.get("delimiter"), options.get("header"), paths=2).image_and_mask_columns()) == 2
    except ValueError:  # Not two paths a row. Any mistake in it is for the reader of labelled lists to explain.
        return False


def shuffled(dataset: ImageDataset, seed: int = 0) -> list[int]:
    order: list[int] = np.random.default_rng(seed).permutation(len(dataset)).tolist()
    return order


def readable(dataset: ImageDataset, count: int, seed: int = 0, warn: bool = True) -> list[int]:
    """Up to ``count`` random samples that can be read, with a warning if others were passed over."""
    order, found, faulty = shuffled(dataset, seed), list[int](), list[int]()
    while len(faulty) < _MOST_PASSED_OVER and (untried := order[len(found) + len(faulty) : count + len(faulty)]):
        faults = {fault.index for fault in dataset.subset(untried).verify()}
        for place, index in enumerate(untried):
            (faulty if place in faults else found).append(index)
    if faulty and (warn or not found):
        report_faulty(dataset, faulty, any_left=bool(found))
    return found


def report_faulty(dataset: ImageDataset, faulty: list[int], any_left: bool) -> None:
    fault = pipeline_of(dataset).fault(faulty[0])
    example = fault.reason if fault else ""
    if not any_left:
        raise ValueError(f"None of the {len(faulty):,} samples tried can be read. {example}")
    warnings.warn(
        f"Left out {len(faulty):,} that can't be read, which the check command lists. {example}", stacklevel=1
    )
