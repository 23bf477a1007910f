"""The members of a zip, and their bytes. Each is read with one request, and with no handle that processes share."""

import contextlib
import os
import stat
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import imagecodecs

from ...errors import MachineError, UnreadableError
from .blobs import Blob, BlobFile
from .members import NOWHERE, Span, check_span, link_target, linked_members, plain_name

_HEADER = struct.Struct("<8xH16xHH")  # The method, and the lengths of the name and of the extra field.
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 1, 1 << 11
_BEST_RATIO = 1032  # Of deflate.


def _is_legacy(member: zipfile.ZipInfo) -> bool:
    """Whether zipfile found no Unicode name for it, by the flag or in an extra field, and so assumed cp437."""
    return not member.flag_bits & _UTF8 and member.filename == member.orig_filename.replace(os.sep, "/")


def _decoded(name: bytes, encoding: str | None) -> str:
    if encoding:
        return name.decode(encoding)
    with contextlib.suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
        return name.decode()
    return name.decode("cp437")


def zip_members(blob: Blob, encoding: str | None) -> Iterator[tuple[str, Span]]:
    """Yield files and folders, with links followed. ``encoding`` is the code page of names that aren't in UTF-8."""
    file: Any = BlobFile(blob)
    try:
        with zipfile.ZipFile(file) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    except zipfile.BadZipFile as error:
        if isinstance(error.__context__, MachineError):  # zipfile takes any failed read for "not a zip file".
            raise error.__context__ from None
        raise
    with contextlib.suppress(UnicodeError):  # One short name in GBK may pass for UTF-8, but hardly all of them.
        "/".join(member.orig_filename for member in filter(_is_legacy, members)).encode("cp437").decode()
        encoding = None
    files, links = dict[str, Span](), dict[str, str]()
    for member, following in zip(members, [*(member.header_offset for member in members[1:]), blob.size]):
        written, start = member.filename, member.header_offset
        if _is_legacy(member):
            try:
                written = _decoded(member.orig_filename.encode("cp437"), encoding)
            except (UnicodeError, LookupError) as error:
                problem = (
                    f"has a name that isn't {encoding}: {error}. Pass encoding= with its code page, such as 'gbk'."
                )
                raise UnreadableError.of(blob.name, problem) from error
        name = plain_name(written.replace("\\", "/"))
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            problem = f"holds {name} encrypted, or compressed other than by deflate. Pack it again with zip -0."
            raise UnreadableError.of(blob.name, problem)
        packed = member.compress_size
        if not 0 <= start <= start + packed <= following or member.file_size > _BEST_RATIO * packed:
            raise ValueError(f"{name} claims a size that it can't have")
        span = Span(start, min(following, start + _LONGEST_HEADER + packed), member.file_size, member.CRC)
        if written.endswith(("/", "\\")):
            yield f"{name}/", NOWHERE
        elif stat.S_ISLNK(member.external_attr >> 16):
            links[name] = link_target(name, _decoded(read_zip_member(blob, name, span), encoding))
        else:
            files[name] = span
            yield name, span
    yield from linked_members(files, links)


def read_zip_member(blob: Blob, name: str, span: Span) -> bytes:
    check_span(name, span)
    with contextlib.suppress(struct.error, imagecodecs.DeflateError), blob.reading(span.start, span.end) as read:
        method, *lengths = _HEADER.unpack(read(span.start, span.start + _HEADER.size))
        start = min(span.start + _HEADER.size + sum(lengths), span.end)
        if method == zipfile.ZIP_STORED or not span.size:
            data = read(start, min(start + span.size, span.end))
        else:
            data = bytes(imagecodecs.deflate_decode(read(start, span.end), raw=True, out=span.size))
        if imagecodecs.deflate_crc32(data) == span.check:
            return data
    blob.check_unchanged()
    raise UnreadableError.of(name, "is damaged: its size or checksum is wrong. Replace the zip, or leave it out.")
