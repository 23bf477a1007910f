"""The columns of Arrow's tables, from any file or from Hugging Face. Importing this needs pyarrow."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ..urls import without_query
from .fields import choose_image, field_error, find_label, is_label_name, label_remedy
from .shards import Choice
from .targets import PackedColumn, pack_values

_BOOKKEEPING = re.compile(r"__(index_level_\d+|key|url)__")  # What pandas and WebDataset add to a user's columns.
_BINARY = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view


class Columns(NamedTuple):
    image: str
    labels: list[str]
    classes: list[str] | None  # The names that the label's type declares.


def _is_picture(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _is_picture(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _is_picture(kind.value_type)
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _is_picture(kind.field("bytes").type)
    return any(is_kind(kind) for is_kind in _BINARY)


def contents(pictures: Any) -> Any:
    """The array of bytes within an array of pictures."""
    if isinstance(pictures.type, pa.BaseExtensionType):
        return contents(pictures.storage)
    if pa.types.is_struct(pictures.type):
        return contents(pictures.flatten()[pictures.type.get_field_index("bytes")])
    return pictures


def choose_columns(name: str, schema: Any, choice: Choice, features: Any = None) -> Columns:
    """``features`` are Hugging Face's, as a dict. By default they come from the schema."""
    if features is None:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    kinds = {column: each.get("_type") for column, each in features.items() if isinstance(each, dict)}
    binary = [field.name for field in schema if _is_picture(field.type)]
    if choice.mask is not None and choice.mask not in binary:
        remedy = f"Pass mask= with one of {binary}, which hold picture files." if binary else ""
        raise field_error(name, f"has no masks called {choice.mask!r}", schema.names, remedy)
    others = [column for column in binary if column != choice.mask]
    pictures = [column for column in others if kinds.get(column) == "Image" and choice.image is None] or others
    image = choose_image(name, choice.image, pictures, schema.names)
    fields = [column for column in dict.fromkeys([*schema.names, *choice.partition]) if column != image]
    candidates = [column for column in fields if column not in binary]
    declared = [column for column in candidates if kinds.get(column) == "ClassLabel"]
    if (labels := choice.labels) is None:
        fields, candidates = (
            [each for each in some if not _BOOKKEEPING.fullmatch(each)] for some in (fields, candidates)
        )
        labels = find_label(name, fields, candidates, declared, set(choice.above) - set(schema.names))
    elif unknown := [label for label in labels if label not in candidates]:
        raise field_error(name, f"has no label called {unknown[0]!r}", fields, label_remedy(candidates))
    return Columns(
        image, labels, features[labels[0]].get("names") if len(labels) == 1 and labels[0] in declared else None
    )


def read_labels(
    name: str, table: Any, count: int, labels: Sequence[str], partition: Mapping[str, Any]
) -> tuple[list[PackedColumn], Integers]:
    """`Shard.labels` and `Shard.unlabelled` of ``count`` rows. A label that ``table`` lacks is the partition's."""
    columns = [
        table[label] if label in table.column_names else pa.chunked_array([pa.repeat(partition[label], count)])
        for label in labels
    ]
    missing = np.zeros(count, bool)
    for column in columns:
        missing |= column.is_null().to_numpy()
    packed = []
    for label, column in zip(labels, columns):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            column = column.filter(~missing) if missing.any() else column
            packed.append(
                PackedColumn((column.cast(pa.int64()) if pa.types.is_integer(column.type) else column).to_numpy())
            )
            continue
        try:
            packed.append(pack_values([value for value, lacks in zip(column.to_pylist(), missing) if not lacks]))
        except TypeError as error:
            problem = f"has {column.type} in {label!r}. A label holds numbers or text: pass another label=."
            raise UnreadableError.of(name, problem) from error
    return packed, np.flatnonzero(missing)


def partitions(locations: Sequence[str], asked: Sequence[str] | None) -> list[dict[str, Any]]:
    """For each file, the columns that its folders stand for, as in "label=3/part-0.parquet"."""
    paths = [without_query(location).replace("\\", "/") for location in locations]
    if not (keys := sorted({key for path in paths for key in re.findall(r"(?<=/)([^/=]+)=[^/]*/", path)})):
        return [{} for _ in paths]
    from pyarrow import dataset

    hive = dataset.partitioning(pa.schema(dict.fromkeys(keys, pa.string())), flavor="hive")
    parsed = [dataset.get_partition_keys(hive.parse(path)) for path in paths]
    columns = {}
    for key in keys:
        values = pa.array([each.get(key) for each in parsed], pa.string())
        # A folder above all of the files, such as "lr=0.1", is no column.
        if len(values.unique()) > 1 or is_label_name(key) or key in (asked or ()):
            with contextlib.suppress(pa.ArrowInvalid):  # As pyarrow infers them: whole numbers, or else text.
                values = values.cast(pa.int32())
            columns[key] = values.to_pylist()
    return [{key: values[at] for key, values in columns.items()} for at in range(len(paths))]
