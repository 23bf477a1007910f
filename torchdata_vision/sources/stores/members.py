"""What zips and tars have in common: names, the places of members' bytes, and links."""

import bisect
import itertools
import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import xxhash

from ...errors import MissingError
from .blobs import check_size

_MOST_HOPS = 40  # As in Linux.
_MOST_LINKED = 20_000_000  # Folders of links to folders of links multiply their names.


class Span(NamedTuple):
    """The bytes to fetch for a member, the size of its content, and a checksum that shows they are still there."""

    start: int
    end: int
    size: int
    check: int


NOWHERE = Span(0, 0, -1, 0)  # Of a folder, a broken link or a record with no picture.


def checksum(data: bytes) -> int:
    return xxhash.xxh3_64_intdigest(data) >> 33  # It fits an int32.


def plain_name(name: str) -> str:
    """A member's name with no leading slash, and no "." or ".." in it."""
    return posixpath.normpath(name).lstrip("/")


def check_span(name: str, span: Span) -> None:
    if span.size < 0:
        raise MissingError.of(name, "holds no picture. Write the file again with one, or leave the sample out.")
    check_size(name, span.size)


def link_target(name: str, text: str) -> str:
    """The member that a symbolic link called ``name`` leads to."""
    return plain_name(posixpath.join(posixpath.dirname(name), text))


def linked_members(files: Mapping[str, Span], links: Mapping[str, str]) -> Iterator[tuple[str, Span]]:
    """Yield the names that ``links`` would give to ``files`` on a disk: a linked folder holds all of its target's.

    A link that leads out of the archive is an empty folder or, with an extension, a missing file. Either way
    an error names it later.

    Raises:
        ValueError: Links lead in a circle.
    """
    names, count = sorted([*files, *links]) if links else [], itertools.count()

    def follow(name: str, target: str, hops: int) -> Iterator[tuple[str, Span]]:
        if hops > _MOST_HOPS or next(count) > _MOST_LINKED:
            raise ValueError(f"its links lead in a circle at {name[:100]}")
        parts = itertools.accumulate(target.split("/"), posixpath.join)
        if link := next((part for part in parts if part in links), None):
            yield from follow(name, plain_name(links[link] + target[len(link) :]), hops + 1)
        elif target in files:
            yield name, files[target]
        else:
            folder = "" if target == "." else f"{target}/"
            below = names[bisect.bisect(names, folder) : bisect.bisect(names, f"{folder}\U0010ffff")]
            yield f"{name}/" if below or not posixpath.splitext(name)[1] else name, NOWHERE
            for inner in below:
                yield from follow(f"{name}/{inner[len(folder) :]}", inner, hops + 1)

    for name, target in links.items():
        yield from follow(name, target, 0)
