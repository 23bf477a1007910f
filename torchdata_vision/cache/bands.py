"""An entry's bytes in a pack: bands, each after its checksum, so that a crop reads and checks only its rows.

Entries are read with system calls, not mapped, so a cut file or a failing disk can't raise SIGBUS. Every
byte that is used has been checked, so readers need no lock: a half-written entry is only a damaged one.
"""

import io
import os
import threading
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_digest

from ..kernels.parameters import Bytes, Integers

BAND = 1 << 15
# A checksum takes a whole cache line, so that bands lie in the file as they do in memory. On AMD Zen, the
# system's copy is three times slower when its target is a few bytes ahead of its source within the page.
LINE = 64
STRIDE = LINE + BAND

_BANDS_A_CALL = 512  # A system call takes 1,024 buffers.
_PADDING = bytes(LINE - 8)
Count = TypeVar("Count", int, Integers)


def stored_size(nbytes: Count) -> Count:
    return -(-nbytes // LINE) * LINE + -(-nbytes // BAND) * LINE


def _checksums(bands: list[memoryview], seed: int) -> "map[bytes]":
    return map(xxh3_64_digest, bands, range(seed, seed + len(bands)))


def encode(picture: Bytes, seal: int) -> bytes:
    pixels = np.ascontiguousarray(picture).reshape(-1).data
    bands = [pixels[at : at + BAND] for at in range(0, len(pixels), BAND)]
    pieces = [piece for band, checksum in zip(bands, _checksums(bands, seal)) for piece in (checksum, _PADDING, band)]
    return b"".join([*pieces, bytes(-len(pixels) % LINE)])


class _Lines(threading.local):
    """Where a thread's reads put the checksums."""

    def __init__(self) -> None:
        self.data = bytearray(_BANDS_A_CALL * LINE)
        self.each = [memoryview(self.data)[at : at + LINE] for at in range(0, len(self.data), LINE)]


_lines = _Lines()


def _read_into(fd: int, buffers: list[memoryview], position: int) -> int:
    if hasattr(os, "preadv"):  # A Python that was built for macOS 10 lacks it, on any macOS.
        return os.preadv(fd, buffers, position)
    return sum(map(io.BytesIO(os.pread(fd, sum(map(len, buffers)), position)).readinto, buffers))


def read(fd: int, position: int, seed: int, out: memoryview) -> bool:
    """Fill ``out`` from the bands that begin at ``position``, and say whether they are sound.

    ``seed`` is the entry's seal plus the number of the first band.
    """
    if len(out) > (most := _BANDS_A_CALL * BAND):
        following = position + _BANDS_A_CALL * STRIDE, seed + _BANDS_A_CALL
        return read(fd, position, seed, out[:most]) and read(fd, *following, out[most:])
    bands = [out[at : at + BAND] for at in range(0, len(out), BAND)]
    buffers = bands * 2
    buffers[::2], buffers[1::2] = _lines.each[: len(bands)], bands
    try:
        whole = _read_into(fd, buffers, position) == len(out) + len(bands) * LINE
    except OSError:
        return False
    return whole and _lines.data.startswith(_PADDING.join(_checksums(bands, seed)))
