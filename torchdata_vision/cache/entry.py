"""One cached picture in one file. docs/cache.md gives the format.

Entries are read with system calls, not mapped, so a cut file or a failing disk can't raise SIGBUS. Every
byte that is used has been checked, so nothing needs a lock: a half-written entry is only a damaged one.
"""

import os
import struct
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from ..kernels.parameters import Bytes
from .folder import VERSION

_BAND = 16  # Rows under one checksum.
_FIELDS = struct.Struct("<4sIqqq5I4x")
_HEADER_BYTES = _FIELDS.size + 8

Identity = tuple[int, int, int]  # Of the source file: size, and times of modification and change.


class Entry(NamedTuple):
    file: str
    seal: int  # The header's checksum. It seeds those of the bands, which ties them to this source and size.
    height: int
    width: int
    channels: int
    source_height: int
    source_width: int

    @property
    def pixels_at(self) -> int:
        return _HEADER_BYTES + 8 * -(-self.height // _BAND)


def identify(path: str) -> Identity:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_header(file: str, salt: int, identity: Identity) -> Entry | None:
    """None unless the entry is there, of this version, and made from this very source."""
    try:
        fd = os.open(file, os.O_RDONLY)
        try:
            header = os.pread(fd, _HEADER_BYTES, 0)
        finally:
            os.close(fd)
    except OSError:
        return None
    seal = checksum(header[: _FIELDS.size], salt)
    if header[_FIELDS.size :] != seal.to_bytes(8, "little"):
        return None
    fields = _FIELDS.unpack_from(header)
    return Entry(file, seal, *fields[5:]) if fields[:5] == (b"TDVC", VERSION, *identity) else None


def _band_checksums(rows: memoryview, band_bytes: int, seal: int, begin: int) -> bytes:
    sums = [checksum(rows[at : at + band_bytes], seal ^ at) for at in range(begin, len(rows), band_bytes)]
    return struct.pack(f"<{len(sums)}Q", *sums)


def read_rows(entry: Entry, top: int, bottom: int, out: memoryview) -> bool:
    """Read these rows to their place in ``out``, and say whether they are sound."""
    row_bytes = entry.width * entry.channels
    band_bytes, first, last = _BAND * row_bytes, top // _BAND, -(-bottom // _BAND)
    begin, end = first * band_bytes, min(last * band_bytes, entry.height * row_bytes)
    try:
        fd = os.open(entry.file, os.O_RDONLY)
        try:
            expected = os.pread(fd, 8 * (last - first), _HEADER_BYTES + 8 * first)
            count = os.preadv(fd, [out[begin:end]], entry.pixels_at + begin)
        finally:
            os.close(fd)
    except OSError:
        return False
    return count == end - begin and _band_checksums(out[:end], band_bytes, entry.seal, begin) == expected


def encode(salt: int, identity: Identity, source_size: list[int], picture: Bytes) -> tuple[bytes, memoryview]:
    """An entry's header with its table of checksums, and its pixels."""
    fields = _FIELDS.pack(b"TDVC", VERSION, *identity, *picture.shape, *source_size)
    seal, pixels = checksum(fields, salt), np.ascontiguousarray(picture).reshape(-1).data
    return fields + seal.to_bytes(8, "little") + _band_checksums(pixels, _BAND * picture[0].size, seal, 0), pixels
