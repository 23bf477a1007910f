"""Which members of a tar form one record. As in WebDataset, they share a name up to its first dot."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..extensions import has_extension
from ..stores.members import Span


class Member(NamedTuple):
    name: str
    span: Span
    content: bytes  # Empty unless it may be a label.


Record = dict[str, Member]  # By field: what follows the key and its dot, in lower case.


def is_picture(field: str) -> bool:
    return has_extension(f".{field}")


def group(members: Iterable[Member], images: Sequence[str], labels: Sequence[str]) -> list[tuple[str, Record]]:
    """Each record and its key, in the order of their first members.

    ``images`` and ``labels`` are the fields that the user named. They help to tell a dot in a key, as in
    "scan.v2.jpg", from a dot in a field, as in "0.mask.png".
    """
    records = _merged(_neighbours(members), images)
    counts = Counter(field for _, record in records for field in record)
    if not any("." in field for field in counts):
        return records
    shared = {field for field, count in counts.items() if count > 1 or len(records) == 1}
    return [part for key, record in records for part in _split(key, record, images, labels, shared)]


def _neighbours(members: Iterable[Member]) -> list[tuple[str, Record]]:
    runs: list[tuple[str, Record]] = []
    for member in members:
        folder, slash, base = member.name.rpartition("/")
        if (dot := base.find(".", 1)) < 0:
            continue
        key, field = folder + slash + base[:dot], base[dot + 1 :].lower()
        if not runs or runs[-1][0] != key or field in runs[-1][1]:
            runs.append((key, {}))
        runs[-1][1][field] = member
    return runs


def _merged(runs: list[tuple[str, Record]], images: Sequence[str]) -> list[tuple[str, Record]]:
    """Join the runs of each key. A label that comes again replaces the earlier one, as when tar unpacks it.

    Where pictures repeat too, as in shards joined end to end, only neighbours belong together.
    """
    whole: dict[str, Record] = {}
    repeated, is_joined = set(), False
    for key, run in runs:
        if (record := whole.setdefault(key, run)) is not run:
            if again := record.keys() & run.keys():
                repeated.add(key)
                is_joined |= any(is_picture(field) or field in images for field in again)
            whole[key] = record | run
    return [(key, run if is_joined and key in repeated else whole.pop(key)) for key, run in runs if key in whole]


def _split(
    key: str, record: Record, images: Sequence[str], labels: Sequence[str], shared: set[str]
) -> Iterator[tuple[str, Record]]:
    """Yield the record, less the members whose key goes on past the dot, and then those members' records."""
    own = {field for field in record if "." not in field}
    longer: dict[str, Record] = {}
    for field, member in record.items():
        part, _, rest = field.partition(".")
        if rest and not any(asked.startswith(f"{part}.") for asked in itertools.chain(images, labels)):
            longer.setdefault(part, {})[rest] = member

    def is_record(part: str) -> bool:
        fields = longer[part].keys()
        notes = {field.rpartition(".")[2] for field in fields if not is_picture(field) and field not in images}
        if not images:
            return bool(notes & own if own else notes)
        if not any(f".{field}".endswith(f".{image}") for field in fields for image in images):
            return False
        # Beside "0.jpg", "0.mask.jpg" is a field if other records have one too and it has no label of its own.
        is_rare = not own.isdisjoint(images) and not any(f"{part}.{field}" in shared for field in fields)
        return not own or bool(notes & own) or is_rare

    pictured = [part for part in longer if any(is_picture(field) or field in images for field in longer[part])]
    parts = list(filter(is_record, pictured))
    if not images and parts != pictured:  # In doubt, the record has several pictures, and an error lists them.
        parts = []
    moved = {f"{part}.{field}" for part in parts for field in longer[part]}
    if rest_of_record := {field: member for field, member in record.items() if field not in moved}:
        yield key, rest_of_record
    for part in parts:
        yield from _split(f"{key}.{part}", longer[part], images, labels, shared)
