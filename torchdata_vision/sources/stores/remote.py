"""Requests through fsspec: many at once, tried again when the network fails, and reported without secrets."""

import contextlib
import functools
import itertools
import os
import posixpath
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ...errors import MachineError, MissingError
from ...threads import Item, Result, ordered
from ..urls import is_web, shown
from . import s3, web
from .replies import RefusedError, Version, changed, status_of, wait_asked_by

_AT_ONCE = 64
_PAUSES = 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8  # Seconds between tries, on average.
_PATIENCE = 120  # Seconds for one read.
_SCHEMES = {"s3": "s3 s3a", "gcs": "gs gcs", "azure": "az abfs", "http": "http https", "datasets": "hf"}
_EXTRAS = {scheme: extra for extra, schemes in _SCHEMES.items() for scheme in schemes.split()}
_OVER_HTTP = "http", "datasets"
# A forked child must never finalise its parent's clients: that would unhook the parent's own connections.
_clients: dict[int, Any] = {}


@functools.cache
def _pool(pid: int) -> Executor:
    return ThreadPoolExecutor(_AT_ONCE, "torchdata_vision requests")


def concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """``map``, for a function that mostly waits. It must not call this itself."""
    return map(function, items) if len(items) == 1 else ordered(_pool(os.getpid()), function, items, 2 * _AT_ONCE)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        yield from itertools.chain.from_iterable(map(_texts, value.values() if isinstance(value, Mapping) else value))
    elif isinstance(value, str) and len(value) > 3 and not is_web(value):
        yield value


def _kind(url: str) -> str | None:
    """The name of the extra that reads this URL."""
    return _EXTRAS.get(url.partition("://")[0])


@dataclass(frozen=True)
class Remote:
    """Reads URLs with one data set's ``storage_options``.

    Every method raises `MissingError` if the store says that there is no such file, and `MachineError` for any
    other failure.
    """

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _hub_addresses: dict[str, str] = field(default_factory=dict, repr=False)  # The web address of each hf:// file.

    def _client(self, url: str) -> tuple[Any, str]:
        """The fsspec file system for a URL, and the path within it. fsspec keeps one for each process."""
        import fsspec

        scheme = url.partition("://")[0]
        options = dict(self.options)
        options.pop("skip_instance_cache", None)  # Each request would open a client, and none is ever closed.
        if _kind(url) == "s3":
            options["config_kwargs"] = {"max_pool_connections": _AT_ONCE, **(options.get("config_kwargs") or {})}
        try:
            if is_web(url):  # url_to_fs would take "::" in it for a chain of file systems.
                options = {**fsspec.config.conf.get("http", {}), **fsspec.config.conf.get("https", {}), **options}
                options["client_kwargs"] = web.session_options(options.get("client_kwargs") or {})
                client, path = fsspec.filesystem(scheme, **options), url
            else:
                client, path = fsspec.url_to_fs(url, **options)
        except ImportError as error:
            remedy = f"Run: pip install 'torchdata-vision[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
            raise ImportError(f"{shown(url)} needs a back end for fsspec. {remedy}") from error
        if "://" not in path and {".", ".."} & set(path.split("/")):  # A bucket would take them for part of a key.
            path = posixpath.normpath(path)
        if client.async_impl:
            _clients[id(client)] = client
        return client, path

    def _retrying(self, url: str, request: Callable[[Any, str], Result]) -> Result:
        """``request(file system, path)``. The library's own error may hold secrets, so it is never chained."""
        for pause in *_PAUSES, None:
            try:
                return request(*self._client(url))
            except (ImportError, MemoryError, MachineError):
                raise
            except Exception as error:
                cause: BaseException = error
            # Back ends report all sorts of failures as a missing file, and keep the truth as its cause.
            while not status_of(cause) and isinstance(cause, OSError) and isinstance(cause.__cause__, Exception):
                cause = cause.__cause__
            status = status_of(cause)
            if status in (404, 410) or (not status and isinstance(cause, FileNotFoundError | IsADirectoryError)):
                raise MissingError.of(shown(url), "does not exist. Restore it, or correct its URL or the root.")
            if status == 412:
                raise changed(shown(url))
            hopeless = isinstance(cause, PermissionError | ValueError | TypeError) or "Credentials" in repr(type(cause))
            if status not in (408, 429) and status < 500 if status else hopeless:
                raise RefusedError(
                    f"{shown(url)} can't be read: {self._describe(cause)}. Check the URL, your credentials and "
                    "storage_options."
                )
            if pause is not None:
                jittered = pause * random.SystemRandom().uniform(0.5, 1.5)  # The global generator is the user's.
                time.sleep(max(jittered, wait_asked_by(cause)))
        raise MachineError(
            f"{shown(url)} can't be read after {len(_PAUSES) + 1} tries: {self._describe(cause)}. "
            "The file itself may be sound. Check the network and the server."
        )

    def _describe(self, error: BaseException) -> str:
        text = f"HTTP {error.status}" if getattr(error, "status", 0) and hasattr(error, "status") else str(error)
        for secret in _texts(self.options):
            text = text.replace(secret, "(hidden)")
        return shown(f"{type(error).__name__} ({text})" if text else type(error).__name__)

    def _over_http(self, url: str, request: Callable[..., Awaitable[Result]], *more: Any, size: int = 0) -> Result:
        """Run one of `web`'s requests. The Hub's files are read this way too: its own client asks its API too often."""
        from fsspec.asyn import sync

        if is_web(url):
            remote, address, headers = self, url, {}
        else:
            from huggingface_hub.utils import build_hf_headers

            if url not in self._hub_addresses:
                self._hub_addresses[url] = self._retrying(url, lambda client, path: client.url(path))
            remote, address = Remote(), self._hub_addresses[url]
            headers = build_hf_headers(token=self._client(url)[0].token)

        def run(client: Any, path: str) -> Result:
            result: Result = sync(client.loop, request, client, path, headers, *more, timeout=_patience(size))
            return result

        return remote._retrying(address, run)

    def _info(self, url: str) -> dict[str, Any]:
        return self._retrying(url, lambda client, path: dict(_fresh(client).info(path)))

    def stat(self, url: str) -> Version:
        """The file's present version, as `read_range` expects it. A folder has no size."""
        if _kind(url) in _OVER_HTTP:
            return self._over_http(url, web.stat)
        info = self._info(url)
        return Version.in_info(info) if info["type"] == "file" else Version()

    def read(self, url: str) -> tuple[bytes, Version]:
        """The whole file and, if the store names it in its reply, the version that it is."""
        if is_web(url):
            return self._over_http(url, web.read)
        if _kind(url) == "s3":
            return self._retrying(url, lambda client, path: s3.read(client, path, _PATIENCE))
        return self._retrying(url, _read_any), Version()

    def checks_ranges(self, url: str) -> bool:
        """Whether `read_range` raises by itself if the file has changed."""
        return _kind(url) in (*_OVER_HTTP, "s3")

    def read_range(self, url: str, start: int, end: int, expected: Version) -> bytes:
        """Exactly the bytes from ``start`` up to ``end``, on condition that the file is as ``expected``."""
        if _kind(url) in _OVER_HTTP:
            return self._over_http(url, web.read_range, start, end, expected, size=end - start)

        def request(client: Any, path: str) -> bytes:
            if _kind(url) == "s3":
                condition = {"IfMatch": expected.validator} if expected.validator.startswith('"') else {}
                data, found = s3.read(
                    client, path, _patience(end - start), Range=f"bytes={start}-{end - 1}", **condition
                )
                if condition and found.contradicts(expected):  # Not every S3 server honours it.
                    raise changed(shown(url))
            else:
                data = _read_any(client, path, start, end)
            if len(data) != end - start:
                raise EOFError(f"got {len(data):,} bytes of {end - start:,}")
            return data

        return self._retrying(url, request)

    def is_file(self, url: str) -> bool:
        """For guesses. Stores refuse to say whether a name exists if it isn't signed, or can't be listed."""
        with contextlib.suppress(MissingError, RefusedError):
            if is_web(url):
                self.stat(url)  # It raises for a missing file. One that exists need not have a size.
                return True
            return bool(self._info(url)["type"] == "file")
        return False

    def exists(self, url: str) -> bool:
        """Whether a store that has listings has a file or a folder of this name. It guesses as `is_file` does."""
        with contextlib.suppress(MissingError, RefusedError):
            return bool(self._info(url))
        return False

    def children(self, folder: str) -> dict[str, str]:
        """The `Version.stamp` of each name in a folder. A folder's name ends with a slash."""
        if is_web(folder):
            raise ValueError(f"{shown(folder)} can't be listed, as HTTP has no listings. Name its files in a list.")

        def request(client: Any, path: str) -> dict[str, str]:
            found = ((info["name"].strip("/"), info) for info in _fresh(client).ls(path, detail=True))
            return {
                name.rpartition("/")[2] + "/" * (info["type"] == "directory"): Version.in_info(info).stamp
                for name, info in found
                if name != path.strip("/")
            }

        return self._retrying(folder, request)

    def glob(self, pattern: str) -> list[str]:
        """The URLs that match a pattern with at least one wildcard."""

        def request(client: Any, path: str) -> list[str]:
            fixed = min(path.index(mark) for mark in "*?[" if mark in path)
            start = pattern.removesuffix(path[fixed:])  # As it was typed, with any host and user.
            return [start + found[fixed:] for found in _fresh(client).glob(path)]

        return self._retrying(pattern, request)


def _patience(size: int) -> float:
    return _PATIENCE + (size >> 20)


def _read_any(client: Any, path: str, start: int | None = None, end: int | None = None) -> bytes:
    options = {"timeout": _patience((end or 0) - (start or 0))} if client.async_impl else {}
    return bytes(client.cat_file(path, start=start, end=end, **options))


def _fresh(client: Any) -> Any:
    client.invalidate_cache()
    return client
