"""The members of an uncompressed tar, and where their bytes lie."""

import posixpath
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import xxhash

from ...errors import MissingError, UnreadableError
from .blobs import Blob, BlobFile, check_size

LARGEST_HEADER = 16 << 20
_BLOCK = tarfile.BLOCKSIZE
_COMPRESSED = b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"


class Span(NamedTuple):
    """The bytes to fetch for a member, the size of its content, and a checksum that shows they are still there."""

    start: int
    end: int
    size: int
    check: int


NOWHERE = Span(0, 0, -1, 0)


def checksum(data: bytes) -> int:
    return xxhash.xxh3_64_intdigest(data) >> 33  # It fits an int32.


def plain_name(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def tar_members(blob: Blob, file: BlobFile, start: int = 0, end: int | None = None) -> Iterator[tuple[str, Span]]:
    """Files and folders in their stored order. A folder's name ends with a slash. A link has its target's span."""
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
                folder = posixpath.dirname(name) if member.issym() else ""
                links[name] = plain_name(posixpath.join(folder, member.linkname))
                if links[name] in spans:
                    yield name, spans.setdefault(name, spans[links.pop(name)])
            elif member.isfile():
                header = file.seek(member.offset_data - _BLOCK)
                spans[name] = Span(header, last, member.size, checksum(file.read(_BLOCK)))
                yield name, spans[name]
        # tarfile takes a damaged header for the end, which would drop the remaining samples without a word.
        if file.seek(tar.offset) + _BLOCK > end or file.read(_BLOCK) != bytes(_BLOCK):
            raise ValueError(f"it is cut short or damaged at byte {tar.offset:,}")
    yield from ((name, spans.get(target, NOWHERE)) for name, target in links.items())  # These point ahead.


def check_span(name: str, span: Span) -> None:
    if span.size < 0:
        raise MissingError.of(name, "holds no picture. Write the file again with one, or leave the sample out.")
    check_size(name, span.size)


def read_tar_member(blob: Blob, name: str, span: Span) -> bytes:
    check_span(name, span)
    with blob.reading(span.start, span.end) as read:
        header, data = read(span.start, span.start + _BLOCK), read(span.start + _BLOCK, span.end)
    if checksum(header) != span.check:
        blob.check_unchanged()
        raise UnreadableError.of(name, "is no longer where it was. Make the data set again.")
    return data
