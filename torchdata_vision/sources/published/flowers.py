"""The records of Oxford Flowers-102, in the folder and the order that torchvision uses."""

import os
import warnings
from pathlib import Path

import numpy as np

from ...errors import NotDownloadedError
from ..paths import PackedPaths, PathLike, local_root
from . import downloads

URL = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
FOLDER = "flowers-102"
ARCHIVE, LABELS, SPLITS = "102flowers.tgz", "imagelabels.mat", "setid.mat"
MD5 = {
    ARCHIVE: "52808999861908f626f3c1f4e79d11fa",
    LABELS: "e0620be6f572b9609742df49c70aed4d",
    SPLITS: "a5357ecc9cb78c4bef273ce3793fc85c",
}
_KEYS = {"train": "trnid", "val": "valid", "valid": "valid", "test": "tstid"}


def read_flowers(
    root: PathLike, split: str, *, download: bool = False, mirror: PathLike | None = None
) -> tuple[PackedPaths, list[int]]:
    """Return a split's image paths and its labels, which count from 0.

    ``root`` holds ``flowers-102/`` or is that folder. Missing images are extracted from the archive if it
    is there or may be downloaded. Otherwise a split that has only some of its images loads with a warning.
    """
    if split not in _KEYS:
        raise ValueError(f"Flowers-102 has no split {split!r}. Pass 'train', 'val' or 'test'.")
    folder = _find_folder(local_root(root))
    if download:
        downloads.clear_abandoned(folder)
    for path in (folder / LABELS, folder / SPLITS):
        if not path.exists():
            if not download:
                raise NotDownloadedError(f"{path} does not exist. {_remedy(folder)}")
            with downloads.locked(folder):
                downloads.fetch(path, URL, MD5[path.name], mirror)

    labels = _read_numbers(folder / LABELS, ["labels"], 102)["labels"]
    splits = _read_numbers(folder / SPLITS, list(_KEYS.values()), len(labels))
    # Every split counts: an interrupted extraction may have reached all of this one, and cut its last file.
    everything = [number for numbers in splits.values() for number in numbers]
    if (download or (folder / ARCHIVE).exists()) and _missing(folder, everything):
        with downloads.locked(folder):
            if _missing(folder, everything):
                downloads.fetch(folder / ARCHIVE, URL, MD5[ARCHIVE], mirror)
                downloads.extract(folder / ARCHIVE, "jpg")

    numbers = splits[_KEYS[split]]
    if missing := _missing(folder, numbers):
        problem = (
            f"{len(missing):,} of the {len(numbers):,} {split} images are missing, "
            f"such as {folder / 'jpg' / missing[0]}. {_remedy(folder)}"
        )
        if len(missing) == len(numbers):
            raise NotDownloadedError(problem)
        warnings.warn(problem, stacklevel=2)
    return PackedPaths(map(_name, numbers), folder / "jpg"), [labels[number - 1] - 1 for number in numbers]


def _find_folder(root: Path) -> Path:
    is_the_folder = root.name == FOLDER or any((root / name).exists() for name in MD5)
    return root if is_the_folder and not (root / FOLDER).is_dir() else root / FOLDER


def _name(number: int) -> str:
    return f"image_{number:05d}.jpg"


def _missing(folder: Path, numbers: list[int]) -> list[str]:
    present = set(os.listdir(folder / "jpg")) if (folder / "jpg").is_dir() else set()
    return [name for name in map(_name, numbers) if name not in present]


def _remedy(folder: Path) -> str:
    return f"Pass download=True, or put {LABELS}, {SPLITS} and {ARCHIVE} (or its jpg folder) from {URL} in {folder}."


def _read_numbers(path: Path, keys: list[str], highest: int) -> dict[str, list[int]]:
    """Read the vectors ``keys`` of a MATLAB file; each must hold only whole numbers in 1..``highest``."""
    from scipy.io import loadmat  # Slow to import, and no other source needs it.

    remedy = "Replace it, or delete it and pass download=True."
    try:
        content = loadmat(path)
        vectors = {key: content[key].ravel().astype(float) for key in keys}
    except Exception as error:  # SciPy reports damage with half a dozen unrelated types.
        raise ValueError(f"Can't read {sorted(set(keys))} from {path}: {error!r}. {remedy}") from error
    for key, vector in vectors.items():
        if (wrong := np.setdiff1d(vector, np.arange(1, highest + 1))).size:
            raise ValueError(f"{path}: {key!r} holds {wrong[0]:g}, which is not in 1..{highest}. {remedy}")
    return {key: vector.astype(int).tolist() for key, vector in vectors.items()}
