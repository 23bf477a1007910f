"""The index's records, and the keys that find them. docs/formats.md gives the format."""

import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_digest

# A key's lowest bit. A name's record says what was last seen there; a content's record finds it under any name.
NAME, CONTENT = 0, 1
RECORD_BYTES = 64
NO_RECORD = bytes(RECORD_BYTES)

_LAYOUT = struct.Struct("<3Q8I")


class Record(NamedTuple):
    """Where a picture's entry lies and what shape it has, under the key of a file's name or of its content."""

    key: int
    fingerprint: int  # For a name, the hash of the file's identity XOR its orientation. Else half the content's hash.
    content_id: int = 0  # The content's fingerprint. It seeds the entry's checksums, which no other entry passes.
    pack: int = 0  # Zero withdraws the key.
    offset: int = 0
    height: int = 0
    width: int = 0
    channels: int = 0
    source_height: int = 0
    source_width: int = 0
    generation: int = 0  # Of a key's records, the highest counts. Nodes needn't agree on the time.

    def encode(self) -> bytes:
        fields = _LAYOUT.pack(*self)
        return fields + xxh3_64_digest(fields)

    @classmethod
    def decode(cls, data: bytes) -> "Record":
        return tuple.__new__(cls, _LAYOUT.unpack_from(data))  # Twice as fast as `_make`, and done for every sample.

    @property
    def nbytes(self) -> int:
        return self.height * self.width * self.channels

    @property
    def source_size(self) -> tuple[int, int]:
        return self[8:10]


CONTENT_ID, PACK, OFFSET, HEIGHT, WIDTH, CHANNELS = range(2, 8)  # Their places in a Record.


def as_rows(records: Sequence[Record]) -> NDArray[np.int64]:
    """The records as an int64 array with a row each, for kernels. Hashes keep their bits."""
    fields = np.fromiter(itertools.chain.from_iterable(records), np.uint64)
    return fields.view(np.int64).reshape(len(records), -1)


class Sighting(NamedTuple):
    """A file's name, and its identity (such as inode, size and times) at the moment when its bytes were read."""

    name: str
    identity: bytes  # Empty if the file may have changed during the read.
    variant: int = 0  # Tells apart the ways in which one recipe reads a file: as an image, or as some kind of mask.
    revision: int = 0  # The file's `PictureFile.revision`.
    orientation: int = 0  # The file's `PictureFile.total_orientation`, or 0 if its header wasn't read.


Records = NDArray[Any]  # Of RECORD, or one of its fields.
RECORD = np.dtype([*zip(Record._fields, ["<u8"] * 3 + ["<u4"] * 8), ("checksum", ">u8")])


def passes_checksum(data: bytes) -> bool:
    return xxh3_64_digest(data[: _LAYOUT.size]) == data[_LAYOUT.size :]


def content_record(encoded: bytes, salt: int) -> Record:
    """The key and fingerprint for these bytes, with no entry yet."""
    key, fingerprint = struct.unpack(">2Q", xxh3_128_digest(encoded, salt))
    return Record(key | CONTENT, fingerprint, content_id=fingerprint)


def orientation_in(record: Record, identity: bytes) -> int:
    """The `Sighting.orientation` in a name's record. It is above 8 if the record was made for another identity."""
    return record.fingerprint ^ xxh3_64_intdigest(identity)
