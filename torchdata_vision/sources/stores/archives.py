"""A zip or tar that stands for a folder. A tar inside a tar stands for a folder too, as in ImageNet's download."""

import functools
import os
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from ...errors import MissingError
from ..paths import PackedPaths
from ..table import state_to_pickle
from .blobs import Blob, BlobFile
from .indexes import Index, indexed
from .tars import LARGEST_HEADER, NOWHERE, Span, read_tar_member, tar_members
from .zips import read_zip_member, zip_members


def _digest(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def digests(texts: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(_digest, texts), np.uint64)


def _is_zip(blob: Blob) -> bool:
    return blob.location.lower().endswith(".zip")


def _nested_members(blob: Blob) -> Iterator[tuple[str, Span]]:
    file = BlobFile(blob, LARGEST_HEADER)
    for name, span in tar_members(blob, file):
        if name.lower().endswith(".tar") and span.size > 0 and "/." not in f"/{name}":
            yield f"{name[:-4]}/", NOWHERE
            for inner, inner_span in tar_members(blob, file, span.end - span.size, span.end):
                yield f"{name[:-4]}/{inner}", inner_span
        else:
            yield name, span


def _scan(blob: Blob) -> Index:
    members = dict(zip_members(blob) if _is_zip(blob) else _nested_members(blob))  # The last of a name counts.
    names, keys = PackedPaths(members), digests(members)
    order = keys.argsort()
    return [names.text, names.offsets, np.array([*members.values()], np.int64).reshape(-1, 4), keys[order], order]


class Archive:
    __getstate__ = state_to_pickle

    def __init__(self, blob: Blob) -> None:
        text, offsets, self._spans, self._keys, self._order = indexed(blob, "members", _scan)
        self.blob, self._names = blob, PackedPaths.from_arrays(text, offsets)

    def below(self, folder: str) -> list[str]:
        start, names = f"{folder}/".lstrip("/"), self._names.names(np.arange(len(self._names)))
        return [name[len(start) :] for name in names if name.startswith(start) and name != start]

    @functools.cached_property
    def folders(self) -> set[str]:
        parents = {name.rpartition("/")[0] for name in self.below("")}
        return {"/".join(parent.split("/")[:depth]) for parent in parents for depth in range(parent.count("/") + 2)}

    def span(self, name: str) -> Span | None:
        key = np.uint64(_digest(name))
        at = int(self._keys.searchsorted(key))
        while at < len(self._keys) and self._keys[at] == key:
            member, names = int(self._order[at]), self._names
            if names.text.data[names.offsets[member] : names.offsets[member + 1]] == os.fsencode(name):
                return Span(*self._spans[member].tolist())
            at += 1
        return None

    def _find(self, name: str) -> tuple[str, Span]:
        path = f"{self.blob.name}/{name}"
        if (span := self.span(name)) is None:
            raise MissingError.of(path, "is not in the archive. Correct its path or the root.")
        return path, span

    def identity(self, name: str) -> bytes:
        return self.blob.identity + self._find(name)[1].start.to_bytes(8)

    def read(self, name: str) -> bytes:
        return (read_zip_member if _is_zip(self.blob) else read_tar_member)(self.blob, *self._find(name))
