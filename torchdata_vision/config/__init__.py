"""Configs: a source, its splits, their recipes and their loaders' settings. docs/configs.md has the format."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader

from .. import paddle
from ..datasets.base import ImageDataset
from ..feeding.loader import make_loader
from ..sources.paths import PathLike
from . import document, recipes, sources
from .checking import Keys, checked, choose, model

VERSION = 1

_MOST_BYTES = 256_000


def _as_tuples(samples: list[Any]) -> tuple[Any, ...]:
    """A tuple of images and one of targets, as detection models take them."""
    return tuple(zip(*samples))


_COLLATORS = {
    "paddle.collate_cifar": paddle.collate_cifar,
    "paddle.collate_icnet": paddle.collate_icnet,
    "tuples": _as_tuples,
}


class _Settings(Keys):
    """What a split may give, or all splits share."""

    dataset: Any = None
    recipe: Any = None
    loader: Any = None


class _Document(_Settings):
    version: int
    source: Any
    root: str | None = None
    splits: dict[str, Any] | None


class _Loader(Keys):
    batch_size: PositiveInt = 1
    num_workers: NonNegativeInt = 0
    seed: NonNegativeInt = 0
    prefetch_factor: PositiveInt = 2
    timeout: NonNegativeFloat = 0
    multiprocessing_context: Literal["fork", "spawn", "forkserver"] = "fork"
    collate_fn: str = ""
    shuffle: bool = True
    pad: bool = True
    drop_last: bool = False
    pin_memory: bool = False
    persistent_workers: bool = False


@dataclass(frozen=True)
class Split:
    """A split's checked settings, with the config's shared ones filled in."""

    source: str
    root: str | None
    dataset: dict[str, Any]
    recipe: list[recipes.Step]
    loader: dict[str, Any]

    def open(self, **options: Any) -> ImageDataset:
        if "transforms" in options:  # As the data sets with masks call it.
            options["transform"] = options.pop("transforms")
        transform = options.pop("transform") if "transform" in options else recipes.build(self.recipe)
        root = options.pop("root", None) or self.root
        return sources.open_source(self.source, root, self.dataset | options, transform)


class Config:
    """What `load_config` returns. No data is read until a data set or a loader is asked for."""

    def __init__(self, path: Path, splits: dict[str, Split]) -> None:
        self._path, self._splits = path, splits

    def __repr__(self) -> str:
        return f"Config({str(self._path)!r}, splits={self.splits})"

    @property
    def splits(self) -> list[str]:
        """The splits' names, in the file's order."""
        return list(self._splits)

    def __getitem__(self, name: str) -> Split:
        return self._splits[choose(name, self._splits, "split", str(self._path))]

    def dataset(self, split: str, **options: Any) -> ImageDataset:
        """Make a split's data set.

        Args:
            split: The split's name.
            options: Values that replace ``root`` and the keys under ``dataset``. ``transform=`` replaces the recipe.
        """
        return self[split].open(**options)

    def loader(self, split: str, **options: Any) -> DataLoader[Any]:
        """Make a split's ``DataLoader``, with `make_loader`.

        Args:
            split: The split's name.
            options: Values that replace the keys under ``loader``. A ``sampler=`` also replaces ``shuffle``, ``seed``
                and ``pad``. A ``batch_sampler=`` replaces those, ``batch_size`` and ``drop_last``.
        """
        settings = dict(self[split].loader)
        if options.get("sampler") is not None or options.get("batch_sampler") is not None:
            settings = {key: value for key, value in settings.items() if key not in ("shuffle", "seed", "pad")}
        if options.get("batch_sampler") is not None:
            settings |= {"batch_size": None, "drop_last": False}
        return make_loader(self.dataset(split), **(settings | options))


def included_configs() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # A wheel carries the folder inside the package, and a checkout has it alongside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(path: PathLike, *, root: PathLike | None = None) -> Config:
    """Read and check a config. It reads no data. docs/configs.md shows how to write one.

    Args:
        path: A YAML file, or the name of an included config.
        root: The data's folder, in place of the config's own.

    Raises:
        ValueError: The config has a mistake, which the message locates.
        FileNotFoundError: There is no such file or included config.
    """
    included = included_configs()
    file = included[path] if isinstance(path, str) and path in included else Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"{path} is neither a file nor one of the included configs: {', '.join(included)}.")
    where = os.fspath(path)
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{where} is larger than {_MOST_BYTES:,} bytes, which is the limit for a config.")
    top = document.parse(file.read_bytes(), where)
    # First, since a later version's keys would look like misspellings.
    if isinstance(top, dict) and str(top.get("version", VERSION)) not in (f"{VERSION}", f"{VERSION}.0"):
        raise ValueError(
            f"{where} has version {top['version']}, and this release reads version {VERSION}. Upgrade torchdata-vision."
        )
    top = checked(top, _Document, where)
    source = choose(top["source"], sources.SOURCES, "source", where)
    root = top.get("root") if root is None else os.fspath(root)
    shared = _read_settings(top, source, where)
    if not (given := top["splits"]):
        raise ValueError(f"{where}: splits is empty. Indent at least one split, such as 'train:', under it.")
    splits = {
        name: _read_split(name, own, shared, source, root, f"{where}: splits: {name}") for name, own in given.items()
    }
    return Config(Path(where), splits)


def _read_settings(given: dict[str, Any], source: str, where: str) -> dict[str, Any]:
    loader = checked(given.get("loader"), _Loader, f"{where}: loader")
    if "collate_fn" in loader:
        loader["collate_fn"] = _COLLATORS[choose(loader["collate_fn"], _COLLATORS, "collate_fn", f"{where}: loader")]
    dataset = checked(given.get("dataset"), model(sources.keywords(source)), f"{where}: dataset")
    recipe = {"recipe": recipes.read_recipe(given["recipe"], f"{where}: recipe")} if "recipe" in given else {}
    return {"dataset": dataset, "loader": loader, **recipe}


def _read_split(name: str, given: Any, shared: dict[str, Any], source: str, root: str | None, where: str) -> Split:
    own = _read_settings(checked(given, _Settings, where), source, where)
    dataset, loader = shared["dataset"] | own["dataset"], shared["loader"] | own["loader"]
    kinds = sources.keywords(source)
    needed = [(shared | own, "recipe", where), (loader, "batch_size", f"{where}: loader")]
    needed += [(dataset, "list_file", f"{where}: dataset")] if source in ("list", "segmentation") else []
    needed += [(dataset, "files", f"{where}: dataset")] if source == "records" else []
    needed += [(dataset, "annFile", f"{where}: dataset")] if source == "coco" else []
    for values, key, place in needed:
        if key not in values:
            raise ValueError(f"{place}: the key {key!r} is missing. Add it.")
    if "split" in kinds and "split" not in dataset:
        dataset |= checked({"split": name}, model(kinds), f"{where}: dataset, whose split is by default this name")
    if source == "coco":  # default_collate can't stack pictures with different numbers of boxes.
        loader.setdefault("collate_fn", _as_tuples)
    return Split(source, root, dataset, (shared | own)["recipe"], loader)
