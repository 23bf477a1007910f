"""Where a path leads when it is not a plain file: into an archive, or to a URL."""

import contextlib
import functools
import os
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ...errors import MissingError, UnreadableError
from ..paths import PackedPaths
from ..table import state_to_pickle
from ..urls import is_url, is_web, shown, without_query
from .archives import Archive, digests
from .blobs import Blob
from .remote import Remote, concurrently
from .tars import plain_name

ARCHIVE = re.compile(rf"\.(?:zip|tar|tgz|tar\.(?:gz|bz2|xz|zst))(?=/|{re.escape(os.sep)})", re.IGNORECASE)


@functools.cache
def _opening(pid: int) -> threading.Lock:
    return threading.Lock()


def _sound(found: bytes | UnreadableError) -> bytes:
    if isinstance(found, UnreadableError):
        raise found
    return found


class Store:
    """One for each data set, which sees archives and listings as they were when it first looked."""

    __getstate__ = state_to_pickle

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options is a {type(options).__name__}. Pass a dict of fsspec's options.")
        self.remote = Remote(dict(options or {}))
        self._archives: dict[str, Archive | None] = {}
        self._listed: set[str] = set()
        self._urls = self._versions = np.zeros(0, np.uint64)  # Digests, in the order of the first.

    def member(self, path: str) -> tuple[Archive, str] | None:
        """The archive that a path passes through, and the rest of the path."""
        archive = self._archive(path)
        return (archive, plain_name(path[len(archive.blob.location) :].replace(os.sep, "/"))) if archive else None

    def members(self, paths: Sequence[str]) -> tuple[Archive, list[str]] | None:
        """The same for a batch, if it all lies in one archive."""
        try:
            if not (paths and self._archives and (archive := self._archive(paths[0]))):
                return None
        except UnreadableError:  # Each of its samples then meets it.
            return None
        start = f"{archive.blob.location}/"
        inside = [path[len(start) :] for path in paths if path.startswith(start)]
        return (archive, inside) if len(inside) == len(paths) else None

    def _archive(self, path: str) -> Archive | None:
        after_host = path.find("/", path.find("://") + 3) if is_url(path) else 0
        for found in ARCHIVE.finditer(without_query(path), after_host):
            if (location := path[: found.end()]) not in self._archives:
                with _opening(os.getpid()):
                    if location not in self._archives:
                        exists = self.remote.is_file(location) if is_url(location) else os.path.isfile(location)
                        self._archives[location] = Archive(Blob.at(location, self.remote)) if exists else None
            if archive := self._archives[location]:
                return archive
        return None

    def is_archive(self, path: str) -> bool:
        member = self.member(f"{path}/")
        return member is not None and not member[1]

    def leads_elsewhere(self, path: str) -> bool:
        return is_url(path) or (ARCHIVE.search(path) is not None and self._archive(path) is not None)

    def is_file(self, path: str) -> bool:
        if member := self.member(path):
            return member[0].spans([member[1]]) != [None]
        return self.remote.is_file(path) if is_url(path) else os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        """A URL is taken for one: many stores have no folders."""
        if member := self.member(path):
            return member[1] in member[0].folders
        return is_url(path) or os.path.isdir(path)

    def read(self, path: str) -> bytes:
        if member := self.member(path):
            return _sound(next(member[0].read_many([member[1]])))
        return self.remote.read(path) if is_url(path) else Path(path).read_bytes()

    def identity(self, path: str) -> bytes:
        """Of a member or a URL, with no request."""
        if member := self.member(path):
            return _sound(member[0].identities([member[1]])[0])
        place, (key,) = xxhash.xxh3_128_digest(os.fsencode(path)), digests([path])
        at = self._urls.searchsorted(key)
        if at < len(self._urls) and self._urls[at] == key:
            return place + self._versions[at : at + 1].tobytes()
        return place if is_web(path) else os.urandom(16)

    def meet(self, paths: PackedPaths, cached: bool) -> None:
        """Before workers start, open any archive. For a cache, list the folders, to tell when a file has changed."""
        if paths:
            self.member(paths[0])
        if not (cached and paths.has_urls):
            return
        urls = paths.at(np.arange(len(paths)))
        folders = {without_query(url).rpartition("/")[0] for url in urls if is_url(url) and not self.member(url)}
        if web := set(filter(is_web, folders)):
            warnings.warn(
                f"HTTP has no listings, so the cache takes the files in {shown(min(web))} never to change. "
                "If one does, clear the cache.",
                stacklevel=1,
            )
        self._list(sorted(folders - web - self._listed), deep=False)

    def _list(self, folders: list[str], deep: bool) -> list[str]:
        def children(folder: str) -> dict[str, str]:
            with contextlib.suppress(MissingError):
                return {f"{folder}/{name}": version for name, version in self.remote.children(folder).items()}
            return {}

        found: dict[str, str] = {}
        while folders:
            self._listed.update(folders)
            level = {url: version for each in concurrently(children, folders) for url, version in each.items()}
            found |= level
            folders = [url[:-1] for url in level if deep and url.endswith("/")]
        known = {url: version for url, version in found.items() if version}
        self._urls, first = np.unique(np.concatenate([digests(known), self._urls]), return_index=True)
        self._versions = np.concatenate([digests(known.values()), self._versions])[first]
        return list(found)

    def walk(self, folder: str) -> list[str] | None:
        """All names below a folder, where a folder's name ends with a slash. None for a plain local folder."""
        if member := self.member(f"{folder}/"):
            below = member[0].below(member[1])
        elif is_url(folder):
            below = [url.removeprefix(f"{folder}/") for url in self._list([folder], deep=True)]
        else:
            return None
        if not below:
            raise MissingError.of(shown(folder), "does not exist, or is empty. Correct the root.")
        return below
