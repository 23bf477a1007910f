"""Arrow's own files and streams, which Feather and Hugging Face write."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ..stores.blobs import Blob, BlobFile
from ..stores.members import NOWHERE, Span, check_span, checksum
from ..stores.replies import changed
from .row_groups import check_groups
from .shards import Choice, Shard
from .tables import choose_columns, contents, read_labels

_VIEW = np.dtype([("size", "<i4"), ("prefix", "<i4"), ("buffer", "<i4"), ("offset", "<i4")])
_LONGEST_INLINE = 12  # Bytes that a view holds itself.


def _addresses(pictures: Any) -> tuple[Integers, Integers]:
    """Where in memory each value of a binary array starts, and its size. A null's are meaningless."""
    kind, rows = pictures.type, np.arange(pictures.offset, pictures.offset + len(pictures))
    if pa.types.is_dictionary(kind):
        starts, sizes = _addresses(contents(pictures.dictionary))
        chosen = pictures.indices.fill_null(0).to_numpy()
        return starts[chosen], sizes[chosen]
    _, layout, *buffers = pictures.buffers()
    if pa.types.is_fixed_size_binary(kind):
        return layout.address + rows * kind.byte_width, np.full(len(rows), kind.byte_width)
    bases = np.array([buffer.address if buffer else 0 for buffer in buffers] or [0], np.int64)
    if pa.types.is_binary_view(kind):
        views = np.frombuffer(layout, _VIEW, rows[-1] + 1)[rows]
        outside = bases.take(views["buffer"], mode="clip") + views["offset"]
        inline = layout.address + rows * _VIEW.itemsize + 4
        return np.where(views["size"] > _LONGEST_INLINE, outside, inline), views["size"].astype(np.int64)
    offsets = np.frombuffer(layout, np.int64 if pa.types.is_large_binary(kind) else np.int32, rows[-1] + 2)
    return bases[0] + offsets[rows].astype(np.int64), (offsets[rows + 1] - offsets[rows]).astype(np.int64)


def _spans(pictures: Any, whole: Any) -> Integers | None:
    """Arrow reads in place, so addresses tell where pictures lie in the file. None if they were decompressed."""
    layout = pictures.buffers()[1]  # Offsets, views or indices: even a column of nulls has them.
    if len(pictures) and layout and not 0 <= layout.address - whole.address < whole.size:
        return None
    spans = np.tile(np.array(NOWHERE, np.int64), (len(pictures), 1))
    if pictures.null_count < len(pictures):
        starts, sizes = _addresses(pictures)
        held = pictures.is_valid().to_numpy(zero_copy_only=False) & (sizes > 0)
        starts, sizes = starts[held] - whole.address, sizes[held]
        if ((starts < 0) | (starts + sizes > whole.size)).any():
            return None
        spans[held] = np.stack([starts, starts + sizes, sizes, 0 * sizes], axis=1)
    return spans


def scan_arrow(blob: Blob, choice: Choice) -> Shard:
    """Its places are the `Span` of each picture or, in a compressed file, its record batches as groups."""
    whole = pa.py_buffer(blob.read(0, blob.size)) if blob.remote else pa.memory_map(blob.location).read_buffer()
    is_file = whole[:6].to_pybytes() == b"ARROW1"
    reader = pa.ipc.open_file(whole) if is_file else pa.ipc.open_stream(whole)
    image, label, classes = choose_columns(blob.name, reader.schema, choice)
    stored = [name for name in dict.fromkeys(label) if name in reader.schema.names]
    spans = {column: [np.zeros((0, 4), np.int64)] for column in ([image, choice.mask] if choice.mask else [image])}
    groups, labels, grouped = [], [], False
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.select([*spans, *stored]).validate(full=True)
        groups.append((len(batch), sum(batch[column].nbytes for column in spans)))
        labels.append(batch.select(stored))
        for column, parts in spans.items():
            if (found := _spans(contents(batch[column]), whole)) is not None:
                parts.append(found)
            elif is_file:
                grouped = True
            else:
                problem = "is a compressed stream, which can only be read from its start."
                raise UnreadableError.of(blob.name, f"{problem} Write it again with pyarrow.feather.write_feather.")
    count = sum(rows for rows, _ in groups)
    places = [np.array(groups, np.int64) if grouped else np.concatenate(parts) for parts in spans.values()]
    if grouped:
        check_groups(blob.name, places[0], "chunksize=100")
    elif blob.remote:  # A local file's times are checked at each read instead.
        for each in places:
            each[:, 3] = [checksum(whole[start:end]) for start, end in each[:, :2].tolist()]
    table = pa.Table.from_batches(labels, pa.schema(map(reader.schema.field, stored)))
    packed, unlabelled = read_labels(blob.name, table, count, label, choice.partition)
    fields = reader.schema.names
    shard = Shard(image, label, count, places[0], packed, unlabelled, classes, fields=fields, grouped=grouped)
    return shard.with_masks(choice.mask, places[1]) if choice.mask else shard


def read_cell(blob: Blob, name: str, span: Span) -> bytes:
    check_span(name, span)
    data = blob.read(span.start, span.end)
    if blob.remote and checksum(data) != span.check:
        raise changed(blob.name)
    return data


def read_batch(blob: Blob, number: int, columns: Sequence[str]) -> list[Any]:
    """One record batch's pictures, as an Arrow array for each column."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    batch = pa.ipc.open_file(BlobFile(blob, ahead=False), options=options).get_batch(number)
    return [batch[column] for column in columns]
