"""The value that a member of a WebDataset shard holds, by its extension. Pickles are never loaded."""

import gzip
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ..extensions import has_extension

LARGEST_VALUE = 16 << 20
_PICKLES = "pkl", "pickle", "pyd", "pth", "pt"


def _number_or_text(data: bytes) -> Any:
    text = data.decode("utf-8-sig").strip()
    for number in int, float:
        if "_" not in text and any(map(str.isdigit, text)):  # Python would read "1_0" and "nan".
            try:
                return number(text)
            except ValueError:
                continue
    return text or None


def _arrays(data: bytes) -> Any:
    found = np.load(io.BytesIO(data), allow_pickle=False)
    return found if isinstance(found, np.ndarray) else dict(found)


def _by_webdataset(extension: str) -> Callable[[bytes], Any]:
    """For its rarer formats, which whoever wrote them can read."""

    def decode(data: bytes) -> Any:
        from webdataset.autodecode import decoders

        return decoders[extension](data)

    return decode


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), int),
    **dict.fromkeys(("txt", "text", "transcript", "caption"), bytes.decode),
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("npy", "npz"), _arrays),
    **{extension: _by_webdataset(extension) for extension in ("ten", "tb", "mp", "msg", "cbor")},
}


def is_plain(field: str) -> bool:
    """Whether a field can be a label: it is neither a picture nor a pickle."""
    return not (has_extension(f".{field}") or field.removesuffix(".gz").rpartition(".")[2] in _PICKLES)


def decode(field: str, data: bytes) -> Any:
    """What WebDataset's ``decode()`` gives. Where that would be bytes, this gives a number or text."""
    if field.endswith(".gz"):
        field, data = field[:-3], gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_VALUE + 1)
        if len(data) > LARGEST_VALUE:
            raise ValueError(f"it unpacks to over {LARGEST_VALUE:,} bytes")
    return _DECODERS.get(field.rpartition(".")[2], _number_or_text)(data)
