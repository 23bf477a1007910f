"""The value that a member of a WebDataset shard holds, by its extension. Pickles are never loaded."""

import gzip
import io
import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..extensions import has_extension

LARGEST_VALUE = 16 << 20
_ZERO_PADDED = re.compile(r"[-+]?0\d")
_PICKLES = "pkl", "pickle", "pyd", "pth", "pt"


class _Untyped(str):
    """The text of a field whose extension doesn't say whether it holds a number."""


def _untyped(data: bytes) -> _Untyped | None:
    return _Untyped(data.decode("utf-8-sig").strip()) or None


def _number(text: str) -> int | float:
    if "_" in text or not any(map(str.isdigit, text)) or _ZERO_PADDED.match(text):  # Python reads "1_0" and "nan".
        raise ValueError(f"{text!r} is a name")
    try:
        return int(text)
    except ValueError:
        return float(text)


def as_numbers(values: list[Any]) -> list[Any]:
    """A field's decoded values, with those of no declared type as numbers if every one of them is a number."""
    try:
        return [_number(value) if isinstance(value, _Untyped) else value for value in values]
    except ValueError:
        return values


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
    """What WebDataset's ``decode()`` gives. Where that would be bytes, this gives text for `as_numbers`."""
    if field.endswith(".gz"):
        field, data = field[:-3], gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_VALUE + 1)
        if len(data) > LARGEST_VALUE:
            raise ValueError(f"it unpacks to over {LARGEST_VALUE:,} bytes")
    return _DECODERS.get(field.rpartition(".")[2], _untyped)(data)
