"""Where a path leads when it is not a plain file: into an archive, or to a URL."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ...errors import DataNotFoundError, MissingError, UnreadableError
from ..extensions import has_extension
from ..paths import PackedPaths
from ..table import state_to_pickle
from ..urls import is_url, is_web, shown, without_query
from .archives import Archive
from .blobs import Blob
from .members import plain_name
from .remote import Remote, concurrently
from .replies import RefusedError
from .versions import UNKNOWN, VersionTable

ARCHIVE = re.compile(rf"\.(?:zip|tar|tgz|tar\.(?:gz|bz2|xz|zst))(?=/|{re.escape(os.sep)})", re.IGNORECASE)
# Archives that are named as a split or a shard. "train" alone may be a class.
_NO_CLASS = re.compile(r"(.*[_-])?((val|valid|validation|test|testing)\d*|(shard|train|data|part)[_-]?\d+)\.", re.I)


@functools.cache
def _opening(pid: int) -> threading.Lock:
    return threading.Lock()


def _sound(found: bytes | UnreadableError) -> bytes:
    if isinstance(found, UnreadableError):
        raise found
    return found


class Store:
    """Reads any path for one data set, which sees archives and versions as they were when it first looked.

    Args:
        options: The data set's ``storage_options``.
        zip_encoding: The code page of the names in zips, where they aren't in UTF-8.
    """

    __getstate__ = state_to_pickle

    def __init__(self, options: Mapping[str, Any] | None = None, zip_encoding: str | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options is a {type(options).__name__}. Pass a dict of fsspec's options.")
        self.remote, self.zip_encoding = Remote(dict(options or {})), zip_encoding
        self._archives: dict[str, Archive | None] = {}
        self._listed: set[str] = set()
        self._versions: list[VersionTable] = []  # No URL is in two of them.
        self._feeds_cache = False

    def member(self, path: str) -> tuple[Archive, str] | None:
        """The archive that a path passes through, and the rest of the path."""
        archive = self._archive(path)
        return (archive, plain_name(path[len(archive.blob.location) :].replace(os.sep, "/"))) if archive else None

    def members(self, paths: Sequence[str]) -> tuple[Archive, list[str]] | None:
        """The archive and the names within it, if all of a batch lies in one."""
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
                        blob = Blob.at(location, self.remote) if exists else None
                        self._archives[location] = Archive(blob, self.zip_encoding) if blob else None
            if archive := self._archives[location]:
                return archive
        return None

    def is_archive(self, path: str) -> bool:
        member = self.member(f"{path}/")
        return member is not None and not member[1]

    def leads_elsewhere(self, path: str) -> bool:
        """Whether the path is a URL or passes through an archive, so that `open` can't read it."""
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
        """The whole of a file, a member or a URL."""
        if member := self.member(path):
            return _sound(next(member[0].read_many([member[1]])))
        if not is_url(path):
            return Path(path).read_bytes()
        data, version = self.remote.read(path)
        if version.stamp:  # If it has changed, so must its identity, or a cache would keep it as the old version.
            self._note(path, version.stamp)
        return data

    def _version(self, url: str) -> int | None:
        return next((found for table in self._versions if (found := table.get(url)) is not None), None)

    def _note(self, url: str, stamp: str) -> None:
        for table in self._versions:
            table.note(url, stamp)

    def _track(self, urls: list[str]) -> None:
        for table in self._versions:
            urls = table.lacking(urls)
        if urls:
            self._versions.append(VersionTable(urls))

    def check_versions(self, paths: Sequence[str]) -> None:
        """Ask, all at once, for the versions of those URLs that a cache needs and that aren't known yet."""

        def check(url: str) -> None:
            try:
                self._note(url, self.remote.stat(url).stamp)
            except (MissingError, RefusedError):  # Reading it will say why.
                self._note(url, "")

        if self._feeds_cache and self._versions:
            list(concurrently(check, [path for path in dict.fromkeys(paths) if self._version(path) == UNKNOWN]))

    def identity(self, path: str) -> bytes:
        """Bytes that change whenever a member or a URL may have. It makes no request: call `check_versions` first."""
        if member := self.member(path):
            return _sound(member[0].identities([member[1]])[0])
        place = xxhash.xxh3_128_digest(os.fsencode(path))
        if version := self._version(path):
            return place + version.to_bytes(8, "little")
        return place if is_web(path) and not self._feeds_cache else os.urandom(16)

    def prepare(self, paths: PackedPaths, cached: bool) -> None:
        """Get ready to serve ``paths``, before workers start: open any archive and, for a cache, list any buckets."""
        self._feeds_cache |= cached
        if paths:
            self.member(paths[0])
        if not (cached and paths.has_urls):
            return
        urls = [url for url in paths.at(np.arange(len(paths))) if is_url(url) and not self.member(url)]
        folders = {url.rpartition("/")[0] for url in urls if not is_web(url)}
        self._list(sorted(folders - self._listed), deep=False)
        self._track(urls)

    def _list(self, folders: list[str], deep: bool) -> list[str]:
        """The URLs in remote folders. Their versions are noted, which spares a request for each."""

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
        self._track(list(found))
        for table in self._versions:
            table.note_all(found)
        return list(found)

    def walk(self, folder: str) -> list[str] | None:
        """All names below a folder, where a folder's name ends with a slash. None for a plain local folder.

        In a folder that holds several archives and no folders, each archive stands for the folder of one class.
        """
        if member := self.member(f"{folder}/"):
            below = member[0].below(member[1])
        elif is_url(folder):
            below = [url.removeprefix(f"{folder}/") for url in self._list([folder], deep=True)]
            below = self._walk_archives(folder, below) or below
        else:
            return self._walk_archives(folder, _local_children(folder)) or None
        if not below:
            raise MissingError.of(shown(folder), "does not exist, or is empty. Correct the root.")
        return below

    def _walk_archives(self, folder: str, names: list[str]) -> list[str]:
        visible = sorted(name for name in names if not name.startswith((".", "__MACOSX/")))
        archives = [name for name in visible if ARCHIVE.search(f"{name}/")]
        if len(archives) < 2 or any("/" in name for name in visible):
            return []
        found = []
        for name in archives:
            if member := self.member(f"{folder}/{name}/"):
                _check_one_class(member[0].blob.name, inside := member[0].below(""))
                found += [f"{name}/{each}" for each in ("", *inside) if each != "./"]
        return found


def _local_children(folder: str) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:  # Whoever lists it next reports the error.
        return [entry.name + "/" * entry.is_dir() for entry in entries]
    return []


def _check_one_class(archive: str, names: list[str]) -> None:
    """Raise for a shard or a whole split, either of which would pass for a class."""
    pictures = {name.rpartition(".")[0] for name in names if has_extension(name) and "/._" not in f"/{name}"}
    if any(name.endswith((".cls", ".txt", ".json")) and name.rpartition(".")[0] in pictures for name in names):
        raise DataNotFoundError(f"{archive} has labels beside its pictures, so it is a shard. Use ImageRecords.")
    if _NO_CLASS.match(archive.rpartition("/")[2]) or len({name.rpartition("/")[0] for name in pictures}) > 1:
        raise DataNotFoundError(
            f"{archive} seems to hold more than one class. Pass it as the root, or use ImageRecords for shards. "
            "If it is one class, extract it."
        )
