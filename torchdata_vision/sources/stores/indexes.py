"""What a scan of a large file found, kept so that it is scanned once. Damage to an index costs only a new scan."""

import contextlib
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs
import xxhash
from numpy.typing import NDArray

from ...errors import UnreadableError, blame
from ..urls import unsigned
from .blobs import Blob

Index = list[NDArray[Any]]

_FORMAT = 2
_ALIGNMENT = 8
_PATIENCE = 600  # Seconds to wait for another rank's scan.
_WORTH_KEEPING = 8 << 20  # A smaller local file is scanned in a moment.


def indexed(blob: Blob, question: str, scan: Callable[[Blob], Index]) -> Index:
    """The result of ``scan(blob)``, from the disk if it was kept.

    The ``question`` holds everything else that its result depends on.
    """
    if not (blob.version.stamp if blob.remote else blob.size >= _WORTH_KEEPING):
        return _scanned(blob, scan)
    # Named by place, so that a new version takes the place of the old.
    name = xxhash.xxh3_128_hexdigest(os.fsencode(f"{_FORMAT} {unsigned(blob.location)} {question}"))
    path = platformdirs.user_cache_path("torchdata_vision-indexes", appauthor=False) / name
    if index := _load(path, blob):
        return index
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):  # With no lock, each rank merely scans for itself.
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path.with_suffix(".lock"), _PATIENCE))
        if not (index := _load(path, blob)):
            _save(path, blob, index := _scanned(blob, scan))
    return index


def _load(path: Path, blob: Blob) -> Index:
    """The file holds the blob's identity, a digest of the rest, a line of JSON, and the arrays that it describes."""
    index: Index = []
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == blob.identity + xxhash.xxh3_128_digest(memoryview(content)[32:]):
            at = content.index(b"\n", 32) + 1
            for dtype, shape in json.loads(content[32:at]):
                index.append(np.ndarray(shape, dtype, content, at))
                at += index[-1].nbytes + -index[-1].nbytes % _ALIGNMENT
    return index


def _save(path: Path, blob: Blob, index: Index) -> None:
    def padded(part: bytes, end: bytes = b"") -> bytes:
        return part + b" " * (-len(part + end) % _ALIGNMENT) + end

    layout = json.dumps([(array.dtype.str, array.shape) for array in index]).encode()
    content = b"".join([padded(layout, b"\n"), *(padded(array.tobytes()) for array in index)])
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        try:
            partial.write_bytes(blob.identity + xxhash.xxh3_128_digest(content) + content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _scanned(blob: Blob, scan: Callable[[Blob], Index]) -> Index:
    try:
        index = scan(blob)
    except (ImportError, UnreadableError):
        raise
    except Exception as error:  # Parsers raise all sorts of things on damaged files.
        raise blame(blob.name, error) from error
    blob.check_unchanged()
    return index
