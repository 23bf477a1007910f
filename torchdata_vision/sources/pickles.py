"""Load pickles of plain containers and NumPy arrays, and of nothing else."""

import pickle
from typing import IO, Any

import numpy as np

from .paths import PathLike

_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),  # Arrays in protocol 5.
    ("_codecs", "encode"),  # Bytes in protocol 2,
    ("__builtin__", "bytes"),  # and empty ones.
}


def _dtype(code: str, align: int, copy: int) -> Any:
    # Python 2 stored these flags as integers, about which NumPy 2.4 warns.
    return np.dtype(code, bool(align), bool(copy))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return _dtype
        renamed = module.replace("numpy.core.", "numpy._core.")
        if (renamed, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return super().find_class(renamed, name)


def load_pickle(binary_file: IO[bytes], name: PathLike) -> Any:
    """Read one pickle, from Python 2 (as latin-1) or 3. ``name`` is what errors call the file.

    Raises:
        ValueError: It is damaged, or asks for a class or function that arrays don't need.
    """
    try:
        return _Unpickler(binary_file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise ValueError(
            f"Can't load {name}: {error}. Replace it with an intact pickle that holds only "
            "dicts, lists, strings, numbers and NumPy arrays."
        ) from error
