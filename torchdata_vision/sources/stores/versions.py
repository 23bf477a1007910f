"""The version of each remote file, as one data set object and all its workers have seen it."""

import ctypes
import multiprocessing
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ..table import state_to_pickle

UNKNOWN = 0


def digests(texts: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts), np.uint64)


class VersionTable:
    """A 64-bit digest for each of a fixed set of URLs, `UNKNOWN` until somebody notes one.

    The digests lie in shared memory, so what a worker learns is known to the workers of later epochs.
    A copy, unless it is made to start a worker, is another data set's, and knows nothing.
    """

    def __init__(self, urls: Iterable[str]) -> None:
        self._keys = np.unique(digests(urls))
        self._memory = multiprocessing.RawArray(ctypes.c_uint64, len(self._keys))

    def __getstate__(self) -> dict[str, Any]:
        starts_worker = multiprocessing.context.get_spawning_popen() is not None
        return state_to_pickle(self) if starts_worker else {"_keys": self._keys}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._keys = state["_keys"]
        self._memory = state.get("_memory") or multiprocessing.RawArray(ctypes.c_uint64, len(self._keys))

    def _find(self, url: str) -> int | None:
        (key,) = digests([url])
        at = int(self._keys.searchsorted(key))
        return at if at < len(self._keys) and self._keys[at] == key else None

    def lacking(self, urls: Sequence[str]) -> list[str]:
        return [url for url, held in zip(urls, np.isin(digests(urls), self._keys).tolist()) if not held]

    def get(self, url: str) -> int | None:
        """The digest of its version, or None if the URL isn't in this table."""
        at = self._find(url)
        return None if at is None else int(self._memory[at])

    def note(self, url: str, stamp: str) -> None:
        """Without a ``stamp``, the file gets a version that no other data set object shares."""
        if (at := self._find(url)) is not None:
            self._memory[at] = int(digests([stamp or os.urandom(16).hex()])[0])

    def note_all(self, stamps: Mapping[str, str]) -> None:
        """Note a listing's stamps, by URL."""
        stamps = {url: stamp for url, stamp in stamps.items() if stamp}
        keys = digests(stamps)
        held = np.isin(keys, self._keys)
        np.ctypeslib.as_array(self._memory)[self._keys.searchsorted(keys[held])] = digests(stamps.values())[held]
