"""WebDataset's shards: tars in which the members that share a key are one record."""

import io
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import PIL.Image

from ...errors import UnreadableError
from ...kernels.parameters import Integers
from ..extensions import has_extension
from ..paths import PackedPaths
from ..stores.blobs import Blob, BlobFile
from ..stores.members import NOWHERE
from ..stores.tars import tar_members
from .field_values import LARGEST_VALUE, as_numbers, decode, is_plain
from .fields import field_error, find_label, is_label_name
from .grouping import Member, Record, group, is_picture
from .shards import Choice, Shard
from .targets import pack_values


def _alternatives(field: str) -> list[str]:
    """As in WebDataset's ``to_tuple``, "jpg;png" is the first of the two that a record has."""
    return field.lower().split(";")


def _members(blob: Blob, labels: Sequence[str] | None) -> Iterator[Member]:
    """Labels are read as they pass, so that a remote shard is fetched once."""
    file = BlobFile(blob, LARGEST_VALUE)
    asked = {part for label in labels or () for each in _alternatives(label) for part in each.split(".")}
    wanted: dict[str, bool] = {}  # By all that follows the first dot.
    for name, span in tar_members(blob, file):
        if name.endswith("/") or "/._" in f"/{name}" or name.startswith("__MACOSX/"):  # macOS adds the last two.
            continue
        if (field := name.rpartition("/")[2].partition(".")[2].lower()) not in wanted:
            is_label = is_label_name(field) if labels is None else field.rpartition(".")[2] in asked
            wanted[field] = is_label and is_plain(field)
        content = b""
        if wanted[field] and span.size > 0:
            file.seek(span.end - span.size)
            content = file.read(span.size)
        yield Member(name, span, content)


def _picture_in(blob: Blob, key: str, record: Record, images: Sequence[str], masks: Sequence[str]) -> str | None:
    """The field of the record's picture, or None if it has none."""
    if images:
        return next((field for field in images if field in record), None)
    if len(found := [field for field in record if is_picture(field) and field not in masks]) > 1:
        remedy = f"Pass image= with one of {found[:10]}, or with a last extension alone if each is a record."
        raise field_error(blob.name, f"has {len(found)} pictures called {key}", list(record)[:20], remedy)
    return found[0] if found else None


def _holds_picture(blob: Blob, member: Member) -> bool:
    """Whether a member's bytes are in a format of pictures, whatever its name."""
    if member.span.size <= 0:
        return False
    start = member.span.end - member.span.size
    end = min(member.span.end, start + LARGEST_VALUE)
    with blob.reading(start, end) as read:
        data = read(start, end)
    formats = [kind for extension, kind in PIL.Image.registered_extensions().items() if has_extension(extension)]
    try:
        PIL.Image.open(io.BytesIO(data), formats=formats).close()
    except Exception as error:  # Any other error is from a picture that is damaged or too large.
        return not isinstance(error, PIL.UnidentifiedImageError)
    return True


def _value(record: Record, label: str) -> Any:
    """A field's value, or None if it is missing or damaged. ``label`` may end in a key of the field's dict."""
    for each in label.split(";"):
        field, _, part = (each, "", "") if each.lower() in record else each.rpartition(".")
        if (member := record.get(field := field.lower())) and member.span.size >= 0 and is_plain(field):
            try:
                value = decode(field, member.content)
                return value[part] if part else value
            except ImportError:
                raise
            except Exception:  # Parsers raise all sorts of things on damaged data.
                return None
    return None


def _stray_labels(records: list[tuple[str, Record]], pictures: list[str | None]) -> list[str]:
    """The fields of members such as "labels/1.cls" beside "images/1.jpg", which must not pass for no labels."""
    if all(pictures):
        return []
    names = {posixpath.basename(key) for (key, _), picture in zip(records, pictures) if picture}
    strays = (
        record for (key, record), picture in zip(records, pictures) if not picture and posixpath.basename(key) in names
    )
    return [field for record in strays for field in record]


def _spans(members: Sequence[Member]) -> Integers:
    return np.array([member.span for member in members], np.int64).reshape(-1, 4)


def scan_shard(blob: Blob, choice: Choice) -> Shard:
    """Its places are the `Span` of each record's picture."""
    images = _alternatives(choice.image) if choice.image else []
    masks = _alternatives(choice.mask) if choice.mask else []
    labels = [each for label in choice.labels or () for each in _alternatives(label)]
    if refused := [label for label in labels if not is_plain(label)]:
        problem = f"can't give {refused[0]!r} as a label: it is a picture, or a pickle, which could run code."
        raise UnreadableError.of(blob.name, f"{problem} Write labels as .cls, .txt, .json or .npy.")
    records = group(_members(blob, choice.labels), images, [*labels, *masks])
    pictures = [_picture_in(blob, key, record, images, masks) for key, record in records]
    beside = (
        field for (_, record), picture in zip(records, pictures) if picture for field in record if field != picture
    )
    others = [field for field in dict.fromkeys([*beside, *_stray_labels(records, pictures)]) if field not in images]
    if any(pictures):
        # A record without its picture is a bad sample. Something unlike any record, such as a README, is none.
        known = {*others, *filter(None, pictures)}
        kept = []
        for at, (_, record) in enumerate(records):
            if known & record.keys() or any(map(is_picture, record)):
                kept.append(at)
            elif found := [field for field, member in record.items() if _holds_picture(blob, member)]:
                kept.append(at)
                pictures[at] = found[0] if len(record) == 1 and not images and found[0] not in masks else None
        records, pictures = [records[at] for at in kept], [pictures[at] for at in kept]
    label = choice.labels
    if label is None:
        label = find_label(blob.name, others, list(filter(is_plain, others)))
    members = [
        record[picture] if picture else Member(next(iter(record.values())).name, NOWHERE, b"")
        for (_, record), picture in zip(records, pictures)
    ]
    values = [[_value(record, field) for _, record in records] for field in label]
    values = [each if field in choice.texts else as_numbers(each) for field, each in zip(label, values)]
    unlabelled = {row for column in values for row, value in enumerate(column) if value is None}
    shard = Shard(
        image=choice.image or "",
        label=list(label),
        count=len(records),
        places=_spans(members),
        labels=[pack_values([value for row, value in enumerate(each) if row not in unlabelled]) for each in values],
        unlabelled=np.array(sorted(unlabelled), np.int64),
        names=PackedPaths(member.name for member in members),
        fields=list(dict.fromkeys(field for _, record in records for field in record))[:50],
    )
    if not choice.mask:
        return shard
    members = [
        next((record[field] for field in masks if field in record), Member(f"{key}.{masks[0]}", NOWHERE, b""))
        for key, record in records
    ]
    return shard.with_masks(choice.mask, _spans(members), PackedPaths(member.name for member in members))
