"""The members of an uncompressed tar, and where their bytes lie."""

import tarfile
from collections.abc import Iterator
from typing import Any

from ...errors import UnreadableError
from .blobs import Blob, BlobFile
from .members import NOWHERE, Span, check_span, checksum, link_target, linked_members, plain_name
from .replies import changed

LARGEST_HEADER = 16 << 20
_BLOCK = tarfile.BLOCKSIZE
_COMPRESSED = b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"
_MOST_CHECKED = 4 << 20  # So that a scan needn't fetch all of a video.


def _checked_bytes(blob: Blob, size: int) -> int:
    """How much of a member's content its checksum covers, besides its header.

    A remote tar may be written again with the same headers, on a store that doesn't say so.
    """
    return min(size, _MOST_CHECKED) if blob.remote else 0


def tar_members(blob: Blob, file: BlobFile, start: int = 0, end: int | None = None) -> Iterator[tuple[str, Span]]:
    """Yield files and folders in their stored order, with links followed. A folder's name ends with a slash."""
    end, spans, links = blob.size if end is None else end, dict[str, Span](), dict[str, str]()
    file.seek(start)
    if file.read(6).startswith(_COMPRESSED):
        raise UnreadableError.of(
            blob.name,
            "is a compressed tar, which can only be read from its start. Decompress it to a plain .tar, "
            "with gunzip or the like: pictures take hardly more room.",
        )
    file.seek(start)
    untyped: Any = file
    with tarfile.TarFile(fileobj=untyped) as tar:
        while member := tar.next():
            vars(tar)["members"].clear()
            name, last = plain_name(member.name), member.offset_data + member.size
            if member.size < 0 or last > end or member.issparse():
                raise ValueError(f"it is cut short, or {name} is sparse or claims a wrong size")
            if member.isdir():
                yield f"{name}/", NOWHERE
            elif member.islnk() or member.issym():
                links[name] = link_target(name, member.linkname) if member.issym() else plain_name(member.linkname)
                if links[name] in spans:
                    yield name, spans.setdefault(name, spans[links.pop(name)])
            elif member.isfile():
                header = file.seek(member.offset_data - _BLOCK)
                check = checksum(file.read(_BLOCK + _checked_bytes(blob, member.size)))
                spans[name] = Span(header, last, member.size, check)
                yield name, spans[name]
        # tarfile takes a damaged header for the end, which would drop the remaining samples without a word.
        if file.seek(tar.offset) + _BLOCK > end or file.read(_BLOCK) != bytes(_BLOCK):
            raise ValueError(f"it is cut short or damaged at byte {tar.offset:,}")
    yield from linked_members(spans, links)


def read_tar_member(blob: Blob, name: str, span: Span) -> bytes:
    check_span(name, span)
    with blob.reading(span.start, span.end) as read:
        header, data = read(span.start, span.start + _BLOCK), read(span.start + _BLOCK, span.end)
    if checksum(header + data[: _checked_bytes(blob, span.size)]) != span.check:
        raise changed(blob.name)
    return data
