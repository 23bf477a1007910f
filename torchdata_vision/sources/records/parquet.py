"""Parquet files, of which no less than a row group can be read."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..stores.blobs import Blob, BlobFile
from .row_groups import LARGEST_GROUP, MOST_LANES, check_groups
from .shards import Choice, Shard
from .tables import choose_columns, read_labels


def _open(blob: Blob, metadata: Any = None) -> Any:
    import pyarrow.parquet

    file = BlobFile(blob, ahead=False)
    return pyarrow.parquet.ParquetFile(file, metadata=metadata, pre_buffer=False, page_checksum_verification=True)


@functools.lru_cache(4 * MOST_LANES)
def _footer(blob: Blob) -> Any:
    return _open(blob).metadata


def scan_parquet(blob: Blob, choice: Choice) -> Shard:
    """Its places are the rows and the bytes of each group."""
    file = _open(blob)
    fields = file.schema_arrow.names
    image, label, classes = choose_columns(blob.name, file.schema_arrow, choice)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    places = np.array([(group.num_rows, group.total_byte_size) for group in groups], np.int64).reshape(-1, 2)
    if (count := sum(places[:, 0].tolist())) != file.metadata.num_rows or (places < 0).any():
        raise ValueError("it claims more or fewer rows than it has")
    check_groups(blob.name, places, "row_group_size=100")
    table = file.read([name for name in label if name in fields], use_threads=False)
    if table.num_columns and len(table) != count:
        raise ValueError("it claims more or fewer rows than it has")
    packed, unlabelled = read_labels(blob.name, table, count, label, choice.partition)
    shard = Shard(image, label, count, places, packed, unlabelled, classes, fields=fields, grouped=True)
    return shard.with_masks(choice.mask, places) if choice.mask else shard


def _holding(blob: Blob, group: Any, columns: Sequence[str]) -> Blob:
    """Fetch these columns of a row group in one request, unless most of it would be other columns."""
    chunks = [
        (chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size)
        for chunk in map(group.column, range(group.num_columns))
        if any(f"{chunk.path_in_schema}.".startswith(f"{column}.") for column in columns)
    ]
    start, end = min(at for at, _ in chunks), min(max(at + size for at, size in chunks), blob.size)
    is_worthwhile = 0 <= start < end <= start + min(2 * sum(size for _, size in chunks), LARGEST_GROUP)
    return blob.holding(start, end) if is_worthwhile else blob


def read_row_group(blob: Blob, number: int, columns: Sequence[str]) -> list[Any]:
    """One row group's pictures, as an Arrow array for each column."""
    footer = _footer(blob)
    if blob.remote:
        blob = _holding(blob, footer.row_group(number), columns)
    table = _open(blob, footer).read_row_group(number, list(columns), use_threads=False)
    found = (table[column] for column in columns)
    return [pictures.chunk(0) if pictures.num_chunks == 1 else pictures.combine_chunks() for pictures in found]
