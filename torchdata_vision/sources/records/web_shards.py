"""WebDataset's shards: tars in which neighbours that share a name, up to its first dot, are one record."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import UnreadableError
from ..extensions import has_extension
from ..paths import PackedPaths
from ..stores.blobs import Blob, BlobFile
from ..stores.tars import LARGEST_HEADER, NOWHERE, Span, tar_members
from .choices import choose_image, choose_labels
from .rows import Shard
from .targets import encode

_PARSERS = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "inx", "id"), int),
    **dict.fromkeys(("txt", "text", "transcript"), bytes.decode),
    **dict.fromkeys(("json", "jsn"), json.loads),
}
Record = dict[str, tuple[str, Span, bytes]]  # By extension: a member's name, its span and, for a label, its content.


def _parser(field: str) -> Any:
    return _PARSERS.get(field.rpartition(".")[2])


def _records(blob: Blob, with_labels: bool) -> Iterator[tuple[str, Record]]:
    file, key, record = BlobFile(blob, LARGEST_HEADER), "", Record()
    for name, span in tar_members(blob, file):
        folder, slash, base = name.rpartition("/")
        stem, _, field = base.partition(".")
        if not (stem and field):
            continue
        if record and (folder + slash + stem != key or field.lower() in record):
            yield key, record
            record = {}
        file.seek(span.end - span.size)
        content = file.read(span.size) if with_labels and span.size > 0 and _parser(field.lower()) else b""
        key, record[field.lower()] = folder + slash + stem, (name, span, content)
    if record:
        yield key, record


def _value(blob: Blob, key: str, record: Record, label: str) -> Any:
    """``label`` is an extension, or one followed by a key of its JSON."""
    field, _, part = (label, "", "") if label in record else label.rpartition(".")
    try:
        value = _parser(field)(record[field][2])
        return value[part] if part else value
    except (KeyError, TypeError, ValueError) as error:
        problem = f"has no sound {label!r} for {key} ({error!r}). Write each record's members side by side"
        raise UnreadableError.of(blob.name, f"{problem}, or pass another label=.") from error


def _label_fields(record: Record, asked: Sequence[str] | None) -> list[str]:
    fields = list(filter(_parser, record))
    return fields + [label for label in asked or () if label not in fields and label.rpartition(".")[0] in fields]


def scan_web_shard(blob: Blob, image: str | None, label: Sequence[str] | None) -> Shard:
    records, head = _records(blob, label is None or len(label) > 0), []
    for key, record in records:
        head.append((key, record))
        if any(has_extension(f".{field}") or field == image for field in record):
            break
    if not head:
        return Shard("", [], None, 0, np.zeros((0, 4), np.int64), None, [])
    first = head[-1][1]
    pictures = [field for field in first if has_extension(f".{field}") or field == image]
    choose_image(blob.name, image, pictures, first)
    asked, label = label, choose_labels(blob.name, label, _label_fields(first, label), first)
    names, spans, columns = [], [], [list[Any]() for _ in label]
    keys = set[str]()
    for key, record in itertools.chain(head, records):
        found = [field for field in record if (field == image if image else has_extension(f".{field}"))]
        if len(found) > 1:
            choose_image(blob.name, None, found, record)
        if asked is None and not label and (found or key in keys) and (late := _label_fields(record, None)):
            _value(blob, head[-1][0], first, late[0])  # Raises: only the first record seemed to have no label.
        if not (found or record.keys() & first.keys()):  # Such as a README.
            continue
        keys.add(key)
        name, span, _ = record[found[0]] if found else (key, NOWHERE, b"")
        names.append(name)
        spans.append(span)
        for column, field in zip(columns, label):
            column.append(_value(blob, key, record, field))
    places = np.array(spans, np.int64)
    return Shard(image or "", label, None, len(names), places, PackedPaths(names), list(map(encode, columns)))
