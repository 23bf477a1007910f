"""Configs: a source, its splits, their recipes and their loaders' settings. docs/configs.md has the format."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader

from .. import paddle
from ..datasets.base import ImageSource
from ..loading.loader import make_loader
from ..sources.paths import PathLike
from . import document, recipes, sources
from .checking import checked, checked_value, choose, require

VERSION = 1

_MOST_BYTES = 256_000
_SHARED_KEYS: dict[str, Any] = dict.fromkeys(("dataset", "recipe", "loader"), Any)
_TOP_KEYS: dict[str, Any] = {"version": Any, "source": Any, "root": str | None, **_SHARED_KEYS, "splits": Any}
_LOADER_KEYS: dict[str, Any] = {
    "batch_size": PositiveInt,
    "num_workers": NonNegativeInt,
    "seed": NonNegativeInt,
    "prefetch_factor": PositiveInt,
    "timeout": NonNegativeFloat,
    "multiprocessing_context": Literal["fork", "spawn", "forkserver"],
    "collate_fn": str,
    **dict.fromkeys(("shuffle", "pad", "drop_last", "pin_memory", "persistent_workers"), bool),
}
_COLLATORS = {"paddle.collate_cifar": paddle.collate_cifar, "paddle.collate_icnet": paddle.collate_icnet}


@dataclass(frozen=True)
class Split:
    """A split's checked settings, with the config's shared ones filled in."""

    source: str
    root: str | None
    dataset: dict[str, Any]
    recipe: list[recipes.Step]
    loader: dict[str, Any]

    def open(self, **options: Any) -> ImageSource:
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
        return list(self._splits)

    def _split(self, name: str) -> Split:
        return self._splits[choose(name, self._splits, "split", str(self._path))]

    def dataset(self, split: str, **options: Any) -> ImageSource:
        """The split's data set. ``options`` replace ``root`` and keys under ``dataset``; ``transform``, the recipe."""
        return self._split(split).open(**options)

    def loader(self, split: str, **options: Any) -> DataLoader[Any]:
        """The split's loader, from `make_loader`. ``options`` replace keys under ``loader``."""
        settings = dict(self._split(split).loader)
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
    """Read a YAML file, or the included config of that name. ``root`` replaces the config's own.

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
    if isinstance(top, dict) and checked_value(top.get("version", VERSION), int, f"{where}: version") != VERSION:
        raise ValueError(
            f"{where} has version {top['version']}, and this release reads version {VERSION}. Upgrade torchdata-vision."
        )
    top = checked(top, _TOP_KEYS, where, required=("version", "source", "splits"))
    source = choose(top["source"], sources.SOURCES, "source", where)
    root = top.get("root") if root is None else os.fspath(root)
    shared = _read_settings(top, source, where)
    if not (given := checked_value(top["splits"] or {}, dict[str, Any], f"{where}: splits")):
        raise ValueError(f"{where}: splits is empty. Indent at least one split, such as 'train:', under it.")
    splits = {
        name: _read_split(name, own, shared, source, root, f"{where}: splits: {name}") for name, own in given.items()
    }
    return Config(Path(where), splits)


def _read_settings(given: dict[str, Any], source: str, where: str) -> dict[str, Any]:
    loader = checked(given.get("loader"), _LOADER_KEYS, f"{where}: loader")
    if "collate_fn" in loader:
        loader["collate_fn"] = _COLLATORS[choose(loader["collate_fn"], _COLLATORS, "collate_fn", f"{where}: loader")]
    dataset = checked(given.get("dataset"), sources.keywords(source), f"{where}: dataset")
    recipe = {"recipe": recipes.read_recipe(given["recipe"], f"{where}: recipe")} if "recipe" in given else {}
    return {"dataset": dataset, "loader": loader, **recipe}


def _read_split(name: str, given: Any, shared: dict[str, Any], source: str, root: str | None, where: str) -> Split:
    own = _read_settings(checked(given, _SHARED_KEYS, where), source, where)
    dataset, loader, kinds = (
        shared["dataset"] | own["dataset"],
        shared["loader"] | own["loader"],
        sources.keywords(source),
    )
    require(shared | own, ["recipe"], where)
    require(loader, ["batch_size"], f"{where}: loader")
    require(dataset, ["list_file"] if source in ("list", "segmentation") else [], f"{where}: dataset")
    if "split" in kinds and "split" not in dataset:
        dataset["split"] = checked_value(name, kinds["split"], f"{where}: dataset: split, by default its name,")
    return Split(source, root, dataset, (shared | own)["recipe"], loader)
