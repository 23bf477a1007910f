"""The members of a zip, and their bytes. Each is read with one request, and with no handle that processes share."""

import contextlib
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import imagecodecs

from ...errors import MachineError, UnreadableError
from .blobs import Blob, BlobFile
from .tars import NOWHERE, Span, check_span, plain_name

_HEADER = struct.Struct("<8xH16xHH")  # The method, and the lengths of the name and of the extra field.
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 1, 1 << 11
_BEST_RATIO = 1032  # Of deflate.


def zip_members(blob: Blob) -> Iterator[tuple[str, Span]]:
    file: Any = BlobFile(blob)
    try:
        with zipfile.ZipFile(file) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    except zipfile.BadZipFile as error:
        if isinstance(error.__context__, MachineError):  # zipfile takes any failed read for "not a zip file".
            raise error.__context__ from None
        raise
    for member, following in zip(members, [*(member.header_offset for member in members[1:]), blob.size]):
        name, start = member.filename, member.header_offset
        if not member.flag_bits & _UTF8:
            with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
                name = name.encode("cp437").decode()
        name = plain_name(name.replace("\\", "/"))
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            problem = f"holds {name} encrypted, or compressed other than by deflate. Pack it again with zip -0."
            raise UnreadableError.of(blob.name, problem)
        packed = member.compress_size
        if not 0 <= start <= start + packed <= following or member.file_size > _BEST_RATIO * packed:
            raise ValueError(f"{name} claims a size that it can't have")
        span = Span(start, min(following, start + _LONGEST_HEADER + packed), member.file_size, member.CRC)
        yield (f"{name}/", NOWHERE) if member.filename.endswith(("/", "\\")) else (name, span)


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
