"""URLs among paths, and how they are shown."""

import os
import re

import xxhash

_SCHEME = re.compile(r"([a-zA-Z][\w+.-]+::)*[a-zA-Z][\w+.-]+://")
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\r\n]*|://[^?\s]*)\?(?!\(hidden )([^\s\"]*[^\s'\",.)\]])")


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _SCHEME.match(path) is not None


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_web(path) else path


def shown(text: str) -> str:
    """With no password or query in any URL. A digest stands for a query, which may be all that tells two apart."""
    if "://" not in text:
        return text
    return _QUERY.sub(lambda url: f"{url[1]}?(hidden {xxhash.xxh32_hexdigest(url[2].encode())})", _USER.sub("", text))


def absolute(path: str | os.PathLike[str]) -> str:
    """A folder, to which names can be joined."""
    if not is_url(text := os.fspath(path)):
        return os.path.abspath(text)
    if without_query(text) != text:
        raise ValueError(f"{shown(text)} has a query, so paths can't be joined to it. List each file's whole URL.")
    return text.rstrip("/")


def joined(folder: str, path: str) -> str:
    if is_url(path) or is_url(folder):
        return path if is_url(path) or os.path.isabs(path) else f"{folder.rstrip('/')}/{path}".removesuffix("/.")
    return os.path.normpath(os.path.join(folder, path))
