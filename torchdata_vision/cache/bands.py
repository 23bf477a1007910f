"""An entry's bytes in a pack: bands, each after its checksum, so that a crop reads and checks only its rows.

Entries are read with system calls, not mapped, so a cut file or a failing disk can't raise SIGBUS. Every
byte that is used has been checked, so readers need no lock: a half-written entry is only a damaged one.
Kernels make the calls and the checks: from Python, they took a fifth of a cached sample's time.
"""

import hashlib
from typing import TypeVar

import numpy as np
from numba import int64, intc, types, uint8, uint64, void

from ..kernels.arena import scratch
from ..kernels.compiling import LazyKernel, array, part
from ..kernels.parameters import Bytes, Integers
from .records import CHANNELS, CONTENT_ID, HEIGHT, OFFSET, WIDTH

BAND = 1 << 15
# A checksum takes a whole cache line, so that bands lie in the file as they do in memory. On AMD Zen, the
# system's copy is three times slower when its target is a few bytes ahead of its source within the page.
LINE = 64
STRIDE = LINE + BAND

# The columns of a *span*, which is some whole bands of an entry: where they begin in the pack, the seed of the
# first one, their bytes without the checksums, and where those go.
POSITION, SEED, LENGTH, TARGET = range(4)

_BANDS_A_CALL = 64
_KEYS = np.frombuffer(hashlib.shake_128(b"").digest(BAND), np.uint64)
_preadv = types.ExternalFunction("preadv", int64(intc, uint64, intc, int64))  # In macOS since 11, as torch needs.
Count = TypeVar("Count", int, Integers)


def stored_size(nbytes: Count) -> Count:
    return -(-nbytes // LINE) * LINE + -(-nbytes // BAND) * LINE


@part
def _checksum(band: Bytes, seed: int) -> int:
    """Multiplies the halves of each keyed word, as the NH hash does. Adding the word makes every flipped bit count."""
    words, total = band.view(np.uint64), uint64(seed)
    for i in range(len(words)):
        word = words[i] ^ _KEYS[i]
        total += (word & uint64(0xFFFFFFFF)) * (word >> uint64(32)) + word
    checksum: int = int64(total)
    return checksum


def _encode(pixels: Bytes, content_id: int, out: Bytes) -> None:
    for number, begin in enumerate(range(0, len(pixels), BAND)):
        line = out[number * STRIDE : number * STRIDE + LINE].view(np.int64)
        source, band = pixels[begin : begin + BAND], out[number * STRIDE + LINE : (number + 1) * STRIDE]
        for i in range(len(source)):
            band[i] = source[i]
        band[len(source) :] = 0
        line[:] = 0
        line[0] = _checksum(band, content_id + number)


def _locate(entries: Integers, windows: Integers, at: int, spans: Integers, frames: Integers) -> int:
    """Lay out the bands that hold the windows' rows in an arena, from ``at`` on, and say where they end."""
    for i in range(len(entries)):
        entry, top, rows = entries[i], windows[i, 0], windows[i, 2]
        row = entry[WIDTH] * entry[CHANNELS]
        first, at = top * row // BAND, at + -at % LINE
        end = min(-(-(top + rows) * row // BAND) * BAND, entry[HEIGHT] * row)
        length = end + -end % LINE - first * BAND
        for column, value in enumerate((entry[OFFSET] + first * STRIDE, entry[CONTENT_ID] + first, length, at)):
            spans[i, column] = value
        frame = at + top * row - first * BAND, top, int64(0), rows, entry[WIDTH], entry[CHANNELS]
        for column, value in enumerate(frame):
            frames[i, column] = value
        at += length
    return at


@part
def _read_bands(fd: int, position: int, seed: int, out: Bytes) -> bool:
    """The system writes only to slices of ``out`` and of ``lines``, whatever the pack or its record says."""
    count = -(-len(out) // BAND)
    lines, buffers = np.empty((count, LINE // 8), np.int64), np.empty((count, 4), np.uint64)  # Two iovecs a band.
    for number in range(count):
        band = out[number * BAND : (number + 1) * BAND]
        buffers[number, 0], buffers[number, 1] = lines[number].ctypes.data, LINE
        buffers[number, 2], buffers[number, 3] = band.ctypes.data, len(band)
    sound = _preadv(intc(fd), uint64(buffers.ctypes.data), intc(2 * count), position) == len(out) + count * LINE
    for number in range(count):  # Using `buffers` here keeps it alive until the call has returned.
        band = out[number * BAND : number * BAND + int64(buffers[number, 3])]
        sound = sound and lines[number, 0] == _checksum(band, seed + number)
    return bool(sound)


def _read(spans: Integers, fds: Integers, out: Bytes) -> bool:
    """Read each span from its descriptor, and say whether all are sound. The descriptors of the others become -1."""
    sound = True
    for i in range(len(spans)):
        target = out[spans[i, TARGET] : spans[i, TARGET] + spans[i, LENGTH]]
        for first in range(0, -(-len(target) // BAND), _BANDS_A_CALL):
            some = target[first * BAND : (first + _BANDS_A_CALL) * BAND]
            if not _read_bands(fds[i], spans[i, POSITION] + first * STRIDE, spans[i, SEED] + first, some):
                fds[i], sound = -1, False
    return sound


_table, _new_table, _new_bytes = array(int64, 2), array(int64, 2, readonly=False), array(uint8, 1, readonly=False)
_encoder = LazyKernel(void(array(uint8, 1), int64, _new_bytes), _encode)
locate = LazyKernel(int64(_table, _table, int64, _new_table, _new_table), _locate)
read = LazyKernel(types.boolean(_table, array(int64, 1, readonly=False), _new_bytes), _read)


def load_kernels() -> None:
    """Before workers fork, or each would load them in each epoch."""
    for each in _encoder, locate, read:
        each.load()


def encode(picture: Bytes, content_id: int) -> memoryview:
    """Valid until this thread encodes again."""
    out = scratch("entry", stored_size(picture.nbytes))
    _encoder(picture.ravel(), content_id - (content_id >> 63 << 64), out)
    return out.data
