"""HTTP requests as RFC 9110 has them, on the aiohttp session of an fsspec client."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ..extensions import has_extension
from ..urls import shown
from .replies import RefusedError, Version, changed, seconds_of

if TYPE_CHECKING:  # aiohttp and yarl come with an extra.
    from aiohttp import ClientResponse

_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(?:(\d+)|\*)", re.IGNORECASE)
_PROXY_VARIABLES = "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"
_UNSENDABLE = re.compile(r"[^!-~]+")


def _parsed(url: str, encoded: bool) -> Any:
    import yarl

    return yarl.URL(url, encoded=encoded)


async def _quote_unsendable(request: Any, send: Any) -> Any:
    """Quote only spaces and the like, which some servers leave in a redirect: a signature covers all else."""
    if _UNSENDABLE.search(request.url.raw_path_qs):
        text = _UNSENDABLE.sub(lambda found: quote(found[0], errors="surrogateescape"), str(request.url))
        request.url = _parsed(text, encoded=True)
    return await send(request)


def session_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords for aiohttp's session: ours, unless the user has ``given`` others."""
    # trust_env costs each request two trips to a thread, so it is on only where there is a proxy to find.
    ours = {"requote_redirect_url": False, "trust_env": any(map(os.environ.get, _PROXY_VARIABLES))}
    return {**ours, **given, "middlewares": (_quote_unsendable, *given.get("middlewares", ()))}


def _address(url: str, encoded: bool) -> Any:
    path, mark, query = url.partition("?")
    if has_extension(path) or not has_extension(path.partition("#")[0]):
        path = path.replace("#", "%23")  # Part of a file's name. As a fragment, it would fetch another file.
    signed = bool(query) and url.isascii() and " " not in url  # Quoting it afresh could break its signature.
    return _parsed(path + mark + query, encoded=encoded or signed)


async def _send(client: Any, method: str, url: str, headers: Mapping[str, str]) -> "ClientResponse":
    options = {"allow_redirects": True, **client.kwargs}
    # Ranges and sizes would count the bytes of a compressed reply.
    options["headers"] = {**(options.get("headers") or {}), "Accept-Encoding": "identity", **headers}
    session = await client.set_session()
    reply: ClientResponse = await session.request(method, _address(url, client.encoded), **options)
    return reply


def _is_compressed(reply: "ClientResponse") -> bool:
    return reply.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate", "br", "zstd")


def _version(reply: "ClientResponse") -> Version:
    size = reply.content_length if reply.status == 200 and not _is_compressed(reply) else None
    if (part := _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))) and part[2]:
        size = int(part[2])
    modified = reply.headers.get("Last-Modified", "")
    if modified == reply.headers.get("Date"):  # The file may change again within this second.
        modified = ""
    return Version(size, reply.headers.get("ETag") or modified)


async def stat(client: Any, url: str, headers: Mapping[str, str]) -> Version:
    """The file's version, without its content."""
    async with await _send(client, "HEAD", url, headers) as reply:
        if reply.ok and (version := _version(reply)).size:
            return version
    # A signature may hold for GET alone, and a reply to HEAD need not give the size.
    async with await _send(client, "GET", url, {**headers, "Range": "bytes=0-0"}) as reply:
        if reply.status == 416:
            return Version(0)
        reply.raise_for_status()
        return _version(reply)


async def read(client: Any, url: str, headers: Mapping[str, str]) -> tuple[bytes, Version]:
    """The whole file, and the version that it is."""
    async with await _send(client, "GET", url, headers) as reply:
        reply.raise_for_status()
        return await reply.read(), _version(reply)


async def read_range(
    client: Any, url: str, headers: Mapping[str, str], start: int, end: int, expected: Version
) -> bytes:
    """Bytes ``start`` up to ``end`` of the ``expected`` version, in as many parts as the server likes.

    Raises:
        MachineError: The file has changed, or the server can't send ranges.
    """
    if expected.validator.startswith('"'):  # A weak ETag never matches, so it is only compared with the reply's.
        headers = {**headers, "If-Match": expected.validator}
    elif seconds_of(expected.validator):
        headers = {**headers, "If-Unmodified-Since": expected.validator}
    parts = []
    while start < end:
        async with await _send(client, "GET", url, {**headers, "Range": f"bytes={start}-{end - 1}"}) as reply:
            if reply.status in (412, 416) or (reply.ok and _version(reply).contradicts(expected)):
                raise changed(shown(url))
            reply.raise_for_status()
            # Before the body is read: many whole shards at once would fill the memory.
            if not _holds_range(reply, start, is_all=(start, end) == (0, expected.size)):
                raise RefusedError(f"The server of {shown(url)} ignores Range headers. Download the file first.")
            if not (part := (await reply.read())[: end - start]):
                raise EOFError("the reply is empty")
        parts.append(part)
        start += len(part)
    return b"".join(parts)


def _holds_range(reply: "ClientResponse", start: int, is_all: bool) -> bool:
    if reply.status != 206:
        return is_all and reply.status == 200
    part = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    return part is not None and part[1] == str(start) and not _is_compressed(reply)
