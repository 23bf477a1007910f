"""Requests through fsspec: many at once, tried again when the network fails, and reported without secrets."""

import contextlib
import functools
import itertools
import os
import posixpath
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ...errors import MachineError, MissingError
from ...threads import Item, Result, ordered
from ..urls import is_web, shown, without_query

_AT_ONCE = 64
_PAUSES = 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8  # Seconds between tries, on average.
_PATIENCE = 120  # Seconds for one read.
_VERSIONS = "ETag", "etag", "generation", "blob_id", "LastModified", "Last-Modified", "mtime", "created"
_SCHEMES = {"s3": "s3 s3a", "gcs": "gs gcs", "azure": "az abfs", "http": "http https", "datasets": "hf"}
_EXTRAS = {scheme: extra for extra, schemes in _SCHEMES.items() for scheme in schemes.split()}
# A forked child must never finalise its parent's clients: that would unhook the parent's own connections.
_clients: dict[int, Any] = {}


@functools.cache
def _pool(pid: int) -> Executor:
    return ThreadPoolExecutor(_AT_ONCE, "torchdata_vision requests")


def concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """``map``, for a function that mostly waits. It must not call this itself."""
    return map(function, items) if len(items) == 1 else ordered(_pool(os.getpid()), function, items, 2 * _AT_ONCE)


def version_in(info: Mapping[str, Any]) -> str:
    """What changes with an object's content. Empty if the store gives nothing of the kind."""
    marks = [str(info[key]) for key in _VERSIONS if info.get(key)]
    return f"{info.get('size')} {marks[0]}" if marks else ""


def _status(error: BaseException) -> int:
    response = getattr(error, "response", None)
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    status = status or getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) and status >= 400 else 0


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        yield from itertools.chain.from_iterable(map(_texts, value.values() if isinstance(value, Mapping) else value))
    elif isinstance(value, str) and len(value) > 3 and not is_web(value):
        yield value


class RefusedError(MachineError):
    """The store answered, and asking again would not help."""


@dataclass(frozen=True)
class Remote:
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def _client(self, url: str) -> tuple[Any, str]:
        """fsspec keeps one for each process."""
        import fsspec

        scheme = url.partition("://")[0]
        options = dict(self.options)
        options.pop("skip_instance_cache", None)  # Each request would open a client, and none is ever closed.
        if without_query(url) != url and url.isascii() and " " not in url:
            options.setdefault("encoded", True)  # Quoting it afresh could break its signature.
        if _EXTRAS.get(scheme) == "s3":
            options.setdefault("max_concurrency", 1)  # Or s3fs asks for each object's size before it reads it.
            options["config_kwargs"] = {"max_pool_connections": _AT_ONCE, **(options.get("config_kwargs") or {})}
        try:
            if is_web(url):  # url_to_fs would take "::" in it for a chain of file systems.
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

    def ask(self, url: str, request: Callable[[Any, str], Result]) -> Result:
        """``request(file system, path)``. The library's own error may hold secrets, so it is never chained.

        Raises:
            MissingError: The store says that there is no such file.
            MachineError: Any other failure.
        """
        for pause in *_PAUSES, None:
            try:
                return request(*self._client(url))
            except (ImportError, MemoryError, MachineError):
                raise
            except Exception as error:
                cause: BaseException = error
            # Back ends report all sorts of failures as a missing file, and keep the truth as its cause.
            while not _status(cause) and isinstance(cause, OSError) and isinstance(cause.__cause__, Exception):
                cause = cause.__cause__
            status = _status(cause)
            if status in (404, 410) or (not status and isinstance(cause, FileNotFoundError | IsADirectoryError)):
                raise MissingError.of(shown(url), "does not exist. Restore it, or correct its URL or the root.")
            hopeless = isinstance(cause, PermissionError | ValueError | TypeError) or "Credentials" in repr(type(cause))
            if status not in (408, 429) and status < 500 if status else hopeless:
                raise RefusedError(
                    f"{shown(url)} can't be read: {self._describe(cause)}. Check the URL, your credentials and "
                    "storage_options."
                )
            if pause is not None:
                asked = str((getattr(cause, "headers", None) or {}).get("Retry-After", ""))
                jittered = pause * random.SystemRandom().uniform(0.5, 1.5)  # The global generator is the user's.
                time.sleep(max(jittered, min(int(asked), 60) if asked.isdecimal() else 0))
        raise MachineError(
            f"{shown(url)} can't be read after {len(_PAUSES) + 1} tries: {self._describe(cause)}. "
            "The file itself may be sound. Check the network and the server."
        )

    def _describe(self, error: BaseException) -> str:
        text = f"HTTP {error.status}" if getattr(error, "status", 0) and hasattr(error, "status") else str(error)
        for secret in _texts(self.options):
            text = text.replace(secret, "(hidden)")
        return shown(f"{type(error).__name__} ({text})" if text else type(error).__name__)

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        """All of it, or exactly that range."""

        wanted = 0 if start is None or end is None else end - start

        def whole_file_came() -> RefusedError:
            return RefusedError(f"The server of {shown(url)} ignores Range headers. Download the file first.")

        async def check_headers(response: Any) -> None:
            """aiohttp calls this before it reads the body. Many whole shards at once would fill the memory."""
            if response.status == 200 and (response.content_length or 0) > wanted:
                response.close()
                raise whole_file_came()

        def request(client: Any, path: str) -> bytes:
            options: dict[str, Any] = {"timeout": _PATIENCE + (wanted >> 20)} if client.async_impl else {}
            if wanted and is_web(url):
                options["raise_for_status"] = check_headers
            data = bytes(client.cat_file(path, start=start, end=end, **options))
            if len(data) < wanted:
                raise EOFError(f"got {len(data):,} bytes of {wanted:,}")
            if len(data) > wanted > 0:
                raise whole_file_came()
            return data

        return self.ask(url, request)

    def info(self, url: str) -> dict[str, Any]:
        return self.ask(url, lambda client, path: dict(_fresh(client).info(path)))

    def is_file(self, url: str) -> bool:
        """For guesses. Stores refuse to say whether a name exists if it isn't signed, or can't be listed."""
        with contextlib.suppress(MissingError, RefusedError):
            return bool(self.info(url)["type"] == "file")
        return False

    def children(self, folder: str) -> dict[str, str]:
        """The version of each name in a folder. A folder's name ends with a slash."""
        if is_web(folder):
            raise ValueError(f"{shown(folder)} can't be listed, as HTTP has no listings. Name its files in a list.")

        def request(client: Any, path: str) -> dict[str, str]:
            found = ((info["name"].strip("/"), info) for info in _fresh(client).ls(path, detail=True))
            return {
                name.rpartition("/")[2] + "/" * (info["type"] == "directory"): version_in(info)
                for name, info in found
                if name != path.strip("/")
            }

        return self.ask(folder, request)

    def glob(self, pattern: str) -> list[str]:
        def request(client: Any, path: str) -> list[str]:
            fixed = min(path.index(mark) for mark in "*?[" if mark in path)
            start = pattern.removesuffix(path[fixed:])  # As it was typed, with any host and user.
            return [start + found[fixed:] for found in _fresh(client).glob(path)]

        return self.ask(pattern, request)


def _fresh(client: Any) -> Any:
    client.invalidate_cache()
    return client
