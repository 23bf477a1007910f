"""What a scan of a large file found, kept so that it is scanned once. Damage to an index costs only a new scan."""

import contextlib
import io
import os
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import platformdirs
import xxhash
from numpy.typing import NDArray

from ...errors import UnreadableError, blame
from ..urls import without_query
from .blobs import Blob

Index = list[NDArray[Any]]

_FORMAT = 1
_WORTH_KEEPING = 8 << 20  # A smaller local file is scanned in a moment.


def indexed(blob: Blob, question: str, scan: Callable[[Blob], Index]) -> Index:
    """``scan(blob)``. The ``question`` holds everything else that its result depends on."""
    if not (blob.stamp if blob.remote else blob.size >= _WORTH_KEEPING):
        return _scanned(blob, scan)
    # Named by place, so that a new version takes the place of the old.
    name = xxhash.xxh3_128_hexdigest(os.fsencode(f"{_FORMAT} {without_query(blob.location)} {question}"))
    path = platformdirs.user_cache_path("torchdata_vision-indexes", appauthor=False) / name
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == blob.identity + xxhash.xxh3_128_digest(memoryview(content)[32:]):
            file, index = io.BytesIO(content), []
            file.seek(32)
            while file.tell() < len(content):
                index.append(np.load(file))
            return index
    index, file = _scanned(blob, scan), io.BytesIO()
    for array in index:
        np.save(file, array)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(blob.identity + xxhash.xxh3_128_digest(file.getbuffer()) + file.getvalue())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return index


def _scanned(blob: Blob, scan: Callable[[Blob], Index]) -> Index:
    try:
        index = scan(blob)
    except (ImportError, UnreadableError):
        raise
    except Exception as error:  # Parsers raise all sorts of things on damaged files.
        raise blame(blob.name, error) from error
    blob.check_unchanged()
    return index
