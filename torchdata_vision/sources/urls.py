"""URLs among paths, and how they are shown."""

import os
import re

import xxhash

_SCHEME = re.compile(r"([a-zA-Z][\w+.-]+::)*[a-zA-Z][\w+.-]+://")
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\r\n]*|://[^?\s]*)\?(?!\(hidden )([^\s\"]*[^\s'\",.)\]])")
# The parameters with which S3, Google, CloudFront, Azure and home-made servers sign a URL.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|sig|signature|expires|policy|key-pair-id|token|awsaccesskeyid|googleaccessid"
    r"|s[vetpr]|spr|srt|ss|sk(oid|tid|t|e|s|v)",
    re.IGNORECASE,
)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _SCHEME.match(path) is not None


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_web(path) else path


def unsigned(path: str) -> str:
    """A URL as it stays when it is signed anew. The rest of its query may be all that says which file it is."""
    place = without_query(path)
    kept = [each for each in path[len(place) + 1 :].split("&") if not _SIGNING.fullmatch(each.partition("=")[0])]
    return f"{place}?{'&'.join(kept)}" if any(kept) else place


def shown(text: str) -> str:
    """The text with no password or query in any URL. A digest stands for a query, so that two still differ."""
    if "://" not in text:
        return text
    return _QUERY.sub(lambda url: f"{url[1]}?(hidden {xxhash.xxh32_hexdigest(url[2].encode())})", _USER.sub("", text))


def absolute(path: str | os.PathLike[str]) -> str:
    """A local or remote folder in a form to which names can be joined."""
    if not is_url(text := os.fspath(path)):
        return os.path.abspath(text)
    if without_query(text) != text:
        raise ValueError(f"{shown(text)} has a query, so paths can't be joined to it. List each file's whole URL.")
    return text.rstrip("/")


def joined(folder: str, path: str) -> str:
    if is_url(path) or is_url(folder):
        return path if is_url(path) or os.path.isabs(path) else f"{folder.rstrip('/')}/{path}".removesuffix("/.")
    return os.path.normpath(os.path.join(folder, path))
