"""From what the user named to records: patterns to files, and files to their format."""

import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..stores.blobs import Blob
from ..stores.indexes import indexed
from ..stores.remote import Remote, concurrently
from ..stores.store import Store
from ..stores.tars import read_tar_member
from ..urls import is_url, shown, without_query
from .fields import field_error, label_remedy
from .patterns import expand
from .ranges import ByteRanges
from .rows import PartlyLabelled, Records
from .shards import Choice, Shard
from .targets import targets_of
from .webdataset import scan_shard

FORMAT = re.compile(r"\.(?:(parquet|arrow|feather)|tar|tgz|tar\.\w+)$", re.IGNORECASE)
_FILES_TO_JUDGE = 8  # If these have no picture or no label at all, the others aren't scanned.


class Opened(NamedTuple):
    images: Records
    masks: Records | None
    targets: Any
    classes: list[str] | None


def _format_of(locations: list[str]) -> str:
    kinds = set()
    for location in locations:
        if not (found := FORMAT.search(without_query(location))):
            raise ValueError(
                f"{shown(location)} is not a .tar, .parquet, .arrow or .feather file. For a folder of them, give a "
                "pattern, such as 'data/train-*.parquet'. For the Hugging Face Hub, pass what datasets.load_dataset "
                "gives (pip install 'torchdata-vision[datasets]')."
            )
        kinds.add((found[1] or "tar").lower().replace("feather", "arrow"))
    if len(kinds) != 1:
        raise ValueError(f"source names {' and '.join(sorted(kinds)) or 'no'} files. Give files of one format.")
    return kinds.pop()


def _check_fields(blob: Blob, shards: list[Shard]) -> None:
    """Raise if no record has a picture, or a mask, or no picture a label. That is a wrong name, not bad samples."""
    if not (shards := [shard for shard in shards if shard.count]):
        return
    fields = list(dict.fromkeys(field for shard in shards for field in shard.fields))
    pictured = [np.ones(shard.count, bool) if shard.grouped else shard.places[:, 2] >= 0 for shard in shards]
    masks = [shard.masks for shard in shards if shard.masks and not shard.grouped]
    if masks and not any((each.places[:, 2] >= 0).any() for each in masks):
        raise field_error(blob.name, f"has no masks called {masks[0].image!r}", fields, "Pass mask= with one of them.")
    if not any(rows.any() for rows in pictured):
        problem = f"has no pictures called {shards[0].image!r}" if shards[0].image else "has no pictures"
        remedy = "Pass image= with one that holds them or, if there are only paths, pass a loaded datasets.Dataset."
        raise field_error(blob.name, problem, fields, remedy)
    if not any(np.delete(rows, shard.unlabelled).any() for rows, shard in zip(pictured, shards)):
        names = " and ".join(map(repr, shards[0].label))
        problem = f"has no label called {names} beside any picture, or none that can be read"
        kinds = "A .cls member must hold a whole number; text belongs in a .txt. " if "cls" in shards[0].label else ""
        raise field_error(blob.name, problem, fields, kinds + label_remedy(fields))


def _scan_all(
    locations: list[str], choices: list[Choice], scan: Callable[[Blob, Choice], Shard], remote: Remote
) -> tuple[list[Blob], list[Shard]]:
    """The files that hold any record, and what is in them."""
    each: Any = concurrently if any(map(is_url, locations)) else map
    blobs = list(each(lambda location: Blob.at(location, remote), locations))

    def read(at: int) -> Shard:
        return Shard.from_index(
            indexed(blobs[at], choices[at].question, lambda blob: scan(blob, choices[at]).to_index())
        )

    scans = (each if scan is scan_shard else map)(read, range(len(blobs)))  # The others' scans take much memory.
    progress = iter(tqdm(scans, "Indexing", len(blobs), unit="file", delay=2, disable=None))
    _check_fields(blobs[0], first := list(itertools.islice(progress, _FILES_TO_JUDGE)))
    if not (found := [(blob, shard) for blob, shard in zip(blobs, [*first, *progress]) if shard.count]):
        raise ValueError(f"{blobs[0].name} holds no records, nor does any other file given.")
    blobs, shards = [blob for blob, _ in found], [shard for _, shard in found]
    for blob, shard in found:
        if (shard.image, shard.label, shard.classes) != (shards[0].image, shards[0].label, shards[0].classes):
            raise ValueError(
                f"{blob.name} has other fields or classes than {blobs[0].name}. Pass image= and label=, or make a "
                "data set of each."
            )
        if shard.grouped != shards[0].grouped:
            raise ValueError(f"Only one of {blob.name} and {blobs[0].name} is compressed. Make a data set of each.")
    return blobs, shards


def _partly_text(shards: list[Shard]) -> tuple[str, ...]:
    """The labels that are plain numbers in some shards and not in others."""
    columns = zip(*(shard.labels for shard in shards))
    kinds = ({bool(len(part.offsets)) for part in parts if len(part.values)} for parts in columns)
    return tuple(label for label, found in zip(shards[0].label, kinds) if len(found) > 1)


def _open_files(patterns: Iterable[Any], choice: Choice, remote: Remote) -> tuple[Records, Records | None, list[Shard]]:
    locations = [location for pattern in patterns for location in expand(os.fspath(pattern), remote)]
    if (kind := _format_of(locations)) == "tar":
        blobs, shards = _scan_all(locations, [choice] * len(locations), scan_shard, remote)
        if texts := _partly_text(shards):
            blobs, shards = _scan_all(locations, [choice._replace(texts=texts)] * len(locations), scan_shard, remote)
        ranges = ByteRanges(blobs, shards, read_tar_member)
        return ranges, ranges.masks, shards
    try:
        from . import arrow, parquet, row_groups, tables
    except ImportError as error:
        raise ImportError("Parquet and Arrow files need pyarrow. Run: pip install 'torchdata-vision[arrow]'") from error
    partitions = tables.partitions(locations, choice.labels)
    above = tuple(key for key, value in partitions[0].items() if all(each[key] == value for each in partitions))
    choices = [choice._replace(partition=each, above=above) for each in partitions]
    blobs, shards = _scan_all(locations, choices, arrow.scan_arrow if kind == "arrow" else parquet.scan_parquet, remote)
    if not shards[0].grouped:
        ranges = ByteRanges(blobs, shards, arrow.read_cell)
        return ranges, ranges.masks, shards
    groups = row_groups.RowGroups(blobs, shards, arrow.read_batch if kind == "arrow" else parquet.read_row_group)
    return groups, groups.masks, shards


def _open(source: Any, choice: Choice, store: Store) -> tuple[Records, Records | None, list[Shard]]:
    library = sys.modules.get("datasets")  # Whoever has a Dataset has imported it.
    if isinstance(source, getattr(library, "Dataset", ())):
        from .hugging_face import open_dataset

        records, masks, shard = open_dataset(source, choice, store)
        return records, masks, [shard]
    if isinstance(source, Mapping):
        raise TypeError(f"source is a {type(source).__name__}. Pass one of its splits: {list(source)}.")
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(source, getattr(library, "IterableDataset", ())) or not isinstance(patterns, Iterable):
        raise TypeError(
            f"source is a {type(source).__name__}. Pass a path, URL or pattern, a list of them, or a "
            "datasets.Dataset loaded without streaming=True."
        )
    return _open_files(patterns, choice, store.remote)


def open_records(
    source: Any, image: str | None, label: str | Sequence[str] | None, mask: str | None, store: Store
) -> Opened:
    """The arguments are those of `ImageRecords`."""
    labels = None if label is None else [label] if isinstance(label, str) else list(label)
    if mask is not None:
        if not (isinstance(mask, str) and mask) or mask == image:
            raise ValueError(f"mask is {mask!r}. Name one column or extension, other than that of the images.")
        if labels:
            raise ValueError("mask= and label= each name a sample's target. Pass one of them.")
        labels = []
    records, masks, shards = _open(source, Choice(image, labels, {}, mask=mask), store)
    firsts = itertools.accumulate((shard.count for shard in shards), initial=0)
    unlabelled = np.concatenate([first + shard.unlabelled for first, shard in zip(firsts, shards)])
    if len(unlabelled):
        records = PartlyLabelled(records, unlabelled, shards[0].label)
    targets = targets_of([shard.labels for shard in shards], unlabelled, several=not isinstance(label, str | None))
    return Opened(records, masks, targets, shards[0].classes)
