"""A zip or tar that stands for a folder. A tar inside a tar stands for a folder too, as in ImageNet's download."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from ...errors import MissingError, UnreadableError
from ...threads import in_threads
from ..paths import PackedPaths
from ..table import state_to_pickle
from .blobs import Blob, BlobFile
from .indexes import Index, indexed
from .members import NOWHERE, Span, plain_name
from .remote import concurrently
from .tars import LARGEST_HEADER, read_tar_member, tar_members
from .versions import digests
from .zips import read_zip_member, zip_members


def _is_zip(blob: Blob) -> bool:
    return blob.location.lower().endswith(".zip")


def _nested_members(blob: Blob) -> Iterator[tuple[str, Span]]:
    file = BlobFile(blob, LARGEST_HEADER)
    for name, span in tar_members(blob, file):
        if name.lower().endswith(".tar") and span.size > 0 and "/._" not in f"/{name}":
            yield f"{name[:-4]}/", NOWHERE
            for inner, inner_span in tar_members(blob, file, span.end - span.size, span.end):
                yield f"{name[:-4]}/{inner}", inner_span
        else:
            yield name, span


def _scan(blob: Blob, encoding: str | None) -> Index:
    found = zip_members(blob, encoding) if _is_zip(blob) else _nested_members(blob)
    members = dict(iter(tqdm(found, "Indexing", unit="file", delay=2, disable=None)))  # The last of a name counts.
    names, keys = PackedPaths(members), digests(members)
    order = keys.argsort()
    return [names.text, names.offsets, np.array([*members.values()], np.int64).reshape(-1, 4), keys[order], order]


class Archive:
    """Reads members by name. ``encoding`` is the code page of a zip's names, where they aren't in UTF-8."""

    __getstate__ = state_to_pickle

    def __init__(self, blob: Blob, encoding: str | None) -> None:
        question = f"members in {encoding}" if _is_zip(blob) else "members"
        index = indexed(blob, question, lambda blob: _scan(blob, encoding))
        text, offsets, self._spans, self._keys, self._order = index
        self.blob, self._names = blob, PackedPaths.from_arrays(text, offsets)

    def below(self, folder: str) -> list[str]:
        """The names within a folder at any depth, relative to it. A folder's name ends with a slash."""
        start, names = f"{folder}/".lstrip("/"), self._names.names(np.arange(len(self._names)))
        return [name[len(start) :] for name in names if name.startswith(start) and name != start]

    @functools.cached_property
    def folders(self) -> set[str]:
        parents = {name.rpartition("/")[0] for name in self.below("")}
        return {"/".join(parent.split("/")[:depth]) for parent in parents for depth in range(parent.count("/") + 2)}

    def spans(self, names: Sequence[str]) -> list[Span | None]:
        """Where each member lies, or None if the archive lacks it."""
        keys, spans = digests(names := list(map(plain_name, names))), list[Span | None]([None] * len(names))
        places, at = np.arange(len(names)), self._keys.searchsorted(keys)
        while len(places := places[at[places] < len(self._keys)]):  # Twice only if two names share a digest.
            places = places[self._keys[at[places]] == keys[places]]
            members = self._order[at[places]]
            for place, name, span in zip(places.tolist(), self._names.names(members), self._spans[members].tolist()):
                if name == names[place]:
                    spans[place] = Span._make(span)
            places, at = places[[spans[place] is None for place in places.tolist()]], at + 1
        return spans

    def _missing(self, name: str) -> UnreadableError:
        return MissingError.of(f"{self.blob.name}/{name}", "is not in the archive. Correct its path or the root.")

    def identities(self, names: Sequence[str]) -> list[bytes | UnreadableError]:
        found = zip(names, self.spans(names))
        return [self.blob.identity + span.start.to_bytes(8) if span else self._missing(name) for name, span in found]

    def read_many(self, names: Sequence[str], threads: int = 1) -> Iterator[bytes | UnreadableError]:
        spans, reader = self.spans(names), read_zip_member if _is_zip(self.blob) else read_tar_member

        def read(place: int) -> bytes | UnreadableError:
            name, span = names[place], spans[place]
            try:
                return reader(self.blob, f"{self.blob.name}/{name}", span) if span else self._missing(name)
            except UnreadableError as error:
                return error

        places = range(len(names))
        return concurrently(read, places) if self.blob.remote else in_threads(read, places, threads)
