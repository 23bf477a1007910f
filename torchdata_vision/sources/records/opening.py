"""From what the user named to records: patterns to files, and files to their format."""

import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from braceexpand import braceexpand
from tqdm import tqdm

from ...errors import DataNotFoundError
from ..stores.blobs import Blob
from ..stores.indexes import indexed
from ..stores.remote import Remote, concurrently
from ..stores.store import Store
from ..stores.tars import read_tar_member
from ..urls import is_url, is_web, shown, without_query
from .rows import Records, Shard, Spans
from .targets import targets_of
from .web_shards import scan_web_shard

FORMAT = re.compile(r"\.(?:(parquet|arrow)|tar|tgz|tar\.\w+)$", re.IGNORECASE)


def _expand(pattern: str, remote: Remote) -> list[str]:
    if not is_url(pattern):
        pattern = os.path.abspath(os.path.expanduser(pattern))
        if os.path.isfile(pattern):
            return [pattern]
    found = []
    for each in braceexpand(pattern, escape=False):
        if is_web(each) and "*" in without_query(each):
            raise ValueError(f"{shown(each)} can't be matched, as HTTP has no listings. Use a range: {{000..099}}.")
        if is_web(each) or not re.search(r"[*?[]", each):
            found.append(each)
        elif matches := remote.glob(each) if is_url(each) else glob.glob(each, recursive=True):
            found += sorted(matches)
        else:
            raise DataNotFoundError(f"No file matches {shown(each)}. Correct the pattern.")
    return found


def _format(locations: list[str]) -> tuple[Callable[..., Shard], Callable[[list[Blob], list[Shard]], Records]]:
    kinds = set()
    for location in locations:
        if not (found := FORMAT.search(without_query(location))):
            raise ValueError(
                f"{shown(location)} is not a .tar, .parquet or .arrow file. For a folder of them, give a pattern, "
                "such as 'data/train-*.parquet'. For the Hugging Face Hub, pass what datasets.load_dataset gives "
                "(pip install 'torchdata-vision[datasets]')."
            )
        kinds.add((found[1] or "tar").lower())
    if len(kinds) != 1:
        raise ValueError(f"source names {' and '.join(sorted(kinds)) or 'no'} files. Give files of one format.")
    if "tar" in kinds:
        return scan_web_shard, functools.partial(Spans, reader=read_tar_member)
    from . import arrow, parquet

    if "arrow" in kinds:
        return arrow.scan_arrow, functools.partial(Spans, reader=arrow.read_arrow_cell)
    return parquet.scan_parquet, parquet.RowGroups


def _open_files(
    patterns: Iterable[Any], image: str | None, label: Sequence[str] | None, remote: Remote
) -> tuple[Records, list[Shard]]:
    locations = [location for pattern in patterns for location in _expand(os.fspath(pattern), remote)]
    scan, assemble = _format(locations)
    each: Any = concurrently if any(map(is_url, locations)) else map
    blobs = list(each(lambda location: Blob.at(location, remote), locations))

    def read(blob: Blob) -> Shard:
        return Shard.from_index(indexed(blob, repr((image, label)), lambda _: scan(blob, image, label).to_index()))

    scans = (each if scan is scan_web_shard else map)(read, blobs)  # The others' scans take much memory.
    progress = tqdm(scans, "Indexing", len(blobs), unit="file", delay=2, disable=None)
    if not (found := [(blob, shard) for blob, shard in zip(blobs, list(progress)) if shard.count]):
        raise ValueError(f"{blobs[0].name} holds no records, nor does any other file given.")
    blobs, shards = [blob for blob, _ in found], [shard for _, shard in found]
    for blob, shard in found:
        if (shard.image, shard.label, shard.classes) != (shards[0].image, shards[0].label, shards[0].classes):
            raise ValueError(
                f"{blob.name} has other fields or classes than {blobs[0].name}. Pass image= and label=, or make a "
                "data set of each."
            )
    return assemble(blobs, shards), shards


def open_records(
    source: Any, image: str | None, label: str | Sequence[str] | None, store: Store
) -> tuple[Records, Any, list[str] | None]:
    """The pictures, the targets and the classes."""
    several = not isinstance(label, str | None)
    names = None if label is None else [label] if isinstance(label, str) else list(label)
    library = sys.modules.get("datasets")  # Whoever has a Dataset has imported it.
    if isinstance(source, getattr(library, "Dataset", ())):
        from .hugging_face import open_dataset

        records, columns, classes = open_dataset(source, image, names, store)
        return records, targets_of([columns], several), classes
    if isinstance(source, Mapping):
        raise TypeError(f"source is a {type(source).__name__}. Pass one of its splits: {list(source)}.")
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(source, getattr(library, "IterableDataset", ())) or not isinstance(patterns, Iterable):
        raise TypeError(
            f"source is a {type(source).__name__}. Pass a path, URL or pattern, a list of them, or a "
            "datasets.Dataset loaded without streaming=True."
        )
    records, shards = _open_files(patterns, image, names, store.remote)
    return records, targets_of([shard.labels for shard in shards], several), shards[0].classes
