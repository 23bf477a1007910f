"""Arrow's tables as Hugging Face lays them out. Importing this needs pyarrow."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import MachineError, UnreadableError
from ..stores.blobs import Blob
from ..stores.tars import NOWHERE, Span, check_span, checksum
from .choices import choose_image, choose_labels
from .rows import Shard
from .targets import Encoded, encode

try:
    import pyarrow as pa
except ImportError as error:
    raise ImportError("Parquet and Arrow files need pyarrow. Run: pip install 'torchdata-vision[arrow]'") from error


def _is_picture(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _is_picture(kind.field("bytes").type)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def contents(column: Any) -> Any:
    """The bytes in an array of pictures."""
    return column.flatten()[column.type.get_field_index("bytes")] if pa.types.is_struct(column.type) else column


def choose_columns(
    name: str, schema: Any, image: str | None, label: Sequence[str] | None, features: Any = None
) -> tuple[str, list[str], list[str] | None]:
    """The picture's column, the labels', and the names of the classes."""
    if features is None:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    kinds = {column: each.get("_type") for column, each in features.items() if isinstance(each, dict)}
    binary = [field.name for field in schema if _is_picture(field.type)]
    pictures = [column for column in binary if kinds.get(column) == "Image" and image is None] or binary
    image = choose_image(name, image, pictures, schema.names)
    others = [column for column in schema.names if column not in binary]
    classed = [column for column in others if kinds.get(column) == "ClassLabel"]
    label = choose_labels(name, label, others, schema.names, classed)
    return image, label, features[label[0]].get("names") if len(label) == 1 and label[0] in classed else None


def label_columns(name: str, table: Any, label: Sequence[str]) -> list[Encoded]:
    def encoded(title: str) -> Encoded:
        if (column := table[title]).null_count:
            problem = f"has {column.null_count:,} rows with no {title!r}. Fill them in, or pass another label=."
            raise UnreadableError.of(name, problem)
        if pa.types.is_integer(column.type):
            return Encoded(column.cast(pa.int64()).to_numpy())
        if pa.types.is_floating(column.type):
            return Encoded(column.to_numpy())
        try:
            return encode(column.to_pylist())
        except TypeError as error:
            problem = f"has {column.type} in {title!r}. A label holds numbers or text: pass another label=."
            raise UnreadableError.of(name, problem) from error

    return list(map(encoded, label))


def scan_arrow(blob: Blob, image: str | None, label: Sequence[str] | None) -> Shard:
    """Arrow reads in place, so the addresses of its arrays tell where each picture lies in the file."""
    whole = pa.py_buffer(blob.read(0, blob.size)) if blob.remote else pa.memory_map(blob.location).read_buffer()
    if whole[:6].to_pybytes() == b"ARROW1":
        table = pa.ipc.open_file(whole).read_all()
    else:
        table = pa.ipc.open_stream(whole).read_all()
    image, label, classes = choose_columns(blob.name, table.schema, image, label)
    table.select([image, *label]).validate(full=True)
    places = [np.zeros((0, 4), np.int64)]
    for chunk in filter(len, map(contents, table[image].chunks)):
        _, offsets, data = chunk.buffers()
        kind = np.int64 if pa.types.is_large_binary(chunk.type) else np.int32
        bounds = np.frombuffer(offsets, kind, chunk.offset + len(chunk) + 1)[chunk.offset :].astype(np.int64)
        sizes, start = np.diff(bounds), data.address - whole.address if data else 0
        if data and not 0 <= start <= blob.size - bounds[-1]:
            raise UnreadableError.of(blob.name, "is compressed. Write it again with compression='uncompressed'.")
        spans = np.stack([start + bounds[:-1], start + bounds[1:], sizes, 0 * sizes], axis=1)
        spans[chunk.is_null().to_numpy(zero_copy_only=False)] = NOWHERE
        places.append(spans)
    spans = np.concatenate(places)
    if blob.remote:  # A local file's times are checked at each read instead.
        spans[:, 3] = [checksum(whole[start:end]) for start, end in spans[:, :2].tolist()]
    if len(spans) and (spans[:, 2] < 0).all():
        raise UnreadableError.of(blob.name, "holds no pictures, at most their paths. Pass a loaded datasets.Dataset.")
    return Shard(image, label, classes, len(table), spans, None, label_columns(blob.name, table, label))


def read_arrow_cell(blob: Blob, name: str, span: Span) -> bytes:
    check_span(name, span)
    data = blob.read(span.start, span.end)
    if blob.remote and checksum(data) != span.check:
        raise MachineError(f"{name} has changed since the data set was made. Make the data set again.")
    return data
