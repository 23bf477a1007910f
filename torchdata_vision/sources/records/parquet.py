"""Parquet files, of which no less than a row group can be read."""

import functools
from typing import Any

import numpy as np

from ..stores.blobs import Blob, BlobFile
from .row_groups import MOST_LANES, check_groups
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
    return Shard(image, label, count, places, packed, unlabelled, classes, fields=fields, grouped=True)


def read_row_group(blob: Blob, number: int, column: str) -> Any:
    """One row group's pictures, as an Arrow array."""
    pictures = _open(blob, _footer(blob)).read_row_group(number, [column], use_threads=False)[column]
    return pictures.chunk(0) if pictures.num_chunks == 1 else pictures.combine_chunks()
