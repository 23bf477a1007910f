"""The pixels and labels of CIFAR-100, from its archive or an extracted folder."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import NotDownloadedError
from ..paths import PathLike, local_root
from ..pickles import load_pickle
from . import downloads

URL = "https://www.cs.toronto.edu/~kriz/"
FOLDER = "cifar-100-python"
ARCHIVE = "cifar-100-python.tar.gz"
MD5 = "eb9058c3a382ffc7106e4002c42a8d85"
_REMEDY = "Replace it, or delete it and pass download=True."
# The keys of the labels and of their names; each second choice is CIFAR-10's.
_KEYS = {
    "fine": (["fine_labels", "labels"], ["fine_label_names", "label_names"]),
    "coarse": (["coarse_labels"], ["coarse_label_names"]),
}


def read_cifar(
    root: PathLike,
    train: bool,
    labels: str = "fine",
    *,
    download: bool = False,
    mirror: PathLike | None = None,
) -> tuple[NDArray[np.uint8], list[int], list[str]]:
    """Return the C-contiguous ``(N, 32, 32, 3)`` RGB pixels, the targets and the class names.

    ``root`` is the extracted folder, the archive, or the folder that holds either. An extracted folder is
    preferred; the archive is read in place and never extracted.
    """
    if labels not in _KEYS:
        raise ValueError(f"CIFAR-100 has no {labels!r} labels. Pass labels='fine' or labels='coarse'.")
    split = "train" if train else "test"
    source = _find_source(local_root(root), split)
    if download:
        downloads.clear_abandoned(source.parent)
    if not source.exists():
        if not download:
            raise NotDownloadedError(
                f"CIFAR-100's files {split!r} and 'meta' are not in {root}. Pass download=True, or put "
                f"{URL}{ARCHIVE} (or the folder {FOLDER} extracted from it) in {source.parent}."
            )
        with downloads.locked(source.parent):
            downloads.fetch(source, URL, MD5, mirror)

    pickles = _read_pickles(source, {split, "meta"})
    target_keys, class_keys = _KEYS[labels]
    data = np.asarray(_field(pickles[split], ["data"], source / split))
    targets = np.asarray(_field(pickles[split], target_keys, source / split))
    classes = [str(name) for name in _field(pickles["meta"], class_keys, source / "meta")]
    if data.dtype != np.uint8 or data.shape[1:] != (3072,) or targets.shape != data.shape[:1]:
        raise ValueError(
            f"{source / split} holds {data.dtype} data of shape {data.shape} and labels of shape "
            f"{targets.shape}, not uint8 (N, 3072) and (N,). {_REMEDY}"
        )
    if (wrong := np.setdiff1d(targets, np.arange(len(classes)))).size:
        raise ValueError(
            f"{source / split} holds the label {wrong[0]}, but 'meta' names {len(classes)} classes. {_REMEDY}"
        )
    return data.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy(), targets.astype(int).tolist(), classes


def _find_source(root: Path, split: str) -> Path:
    """Return a folder that has the split, or else where the archive is or belongs."""
    for folder in (root / FOLDER, root):
        if (folder / split).is_file() and (folder / "meta").is_file():
            return folder
    return root if root.is_file() or root.name == ARCHIVE else root / ARCHIVE


def _read_pickles(source: Path, names: set[str]) -> dict[str, Any]:
    pickles = {}
    if source.is_dir():
        for name in names:
            with open(source / name, "rb") as file:
                pickles[name] = load_pickle(file, source / name)
        return pickles
    with downloads.open_archive(source) as tar:
        # In the archive's own order: a step backwards would decompress it from the start again.
        for member in tar:
            name = PurePosixPath(member.name).name
            if name in names and member.isfile() and (stream := tar.extractfile(member)):
                pickles[name] = load_pickle(stream, source / name)
    if missing := names - pickles.keys():
        raise ValueError(f"{source} has no member {FOLDER}/{min(missing)}. {_REMEDY}")
    return pickles


def _field(content: Any, keys: list[str], path: Path) -> Any:
    for key in keys:
        if isinstance(content, dict) and key in content:
            return content[key]
    raise ValueError(f"{path} has no {keys[0]!r}, so it is not CIFAR-100's Python version. {_REMEDY}")
