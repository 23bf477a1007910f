"""Mean images, as Paddle and Caffe stored them."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .paths import PathLike
from .pickles import load_pickle

FORMAT_VERSION = 1


def read_mean(path: PathLike) -> NDArray[np.float32]:
    """Return the ``(C, S, S)`` mean in a ``.npy``, or under ``data_mean`` in an ``.npz`` or a pickled dict.

    The content tells the format, not the name. A flat mean of 3·S² values is colour, and of S² grey.
    """
    fields = _read_fields(path)
    if not isinstance(fields, dict):
        fields = {"data_mean": fields}
    version = np.asarray(fields.get("format_version", FORMAT_VERSION)).tolist()
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads version {FORMAT_VERSION}. "
            "Upgrade torchdata-vision, or compute the mean again with this release."
        )
    if "data_mean" not in fields:
        raise ValueError(f"{path} holds {list(fields)} but no 'data_mean'. Save the mean under that key.")
    return _as_planes(fields["data_mean"], path)


def write_mean(path: PathLike, array: ArrayLike) -> None:
    """Write a ``(C, S, S)`` mean as an ``.npz`` at exactly ``path``; it is stored flat, as Paddle expects."""
    flat = _as_planes(array, path).ravel()
    with open(path, "wb") as file:  # Given a name, NumPy would add a suffix to it.
        np.savez(file, data_mean=flat, format_version=FORMAT_VERSION)


def _read_fields(path: PathLike) -> Any:
    content = Path(path).read_bytes()
    if not content.startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
        return load_pickle(io.BytesIO(content), path)
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Can't load {path}: {error}. Save the mean again, as plain numbers.") from error


def _as_planes(values: ArrayLike, path: PathLike) -> NDArray[np.float32]:
    mean = np.asarray(values)
    if mean.dtype.kind not in "iuf" or not np.isfinite(mean).all():
        raise ValueError(f"The mean for {path} holds values that are not finite numbers. Compute it again.")
    # 3·S² is never a square, so the count alone settles the number of channels.
    for channels in (1, 3):
        side = math.isqrt(mean.size // channels)
        planes = (channels, side, side)
        if side and mean.size == math.prod(planes):
            flat_or_planes = [(mean.size,), tuple(length for length in planes if length > 1)]
            if mean.squeeze().shape in flat_or_planes:
                return mean.astype(np.float32, order="C").reshape(planes)
    raise ValueError(
        f"The mean for {path} has shape {mean.shape}. Give a square with 1 or 3 channels first, "
        "as (C, S, S) or flattened."
    )
