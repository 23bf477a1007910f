from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .options import Data, Json, Keywords, Root, Split
from .output import FOUND_FAULTS, counted, frequencies, heading, show

_LISTED = 20


def check(
    data: Data,
    root: Root = None,
    split: Split = None,
    keywords: Keywords = None,
    write_list: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the readable samples to this new list.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find unreadable images and faulty masks; exit with 1 if any."""
    from ..tools.faults import find_faults
    from ..tools.selection import select

    result = find_faults(select(data, root, split, None, keywords), write_list)
    show(result, _describe(result), as_json)
    if result["faults"]:
        raise typer.Exit(FOUND_FAULTS)


def _first(lines: list[str], count: int) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:count])
    if len(lines) > count:
        yield f"  ({len(lines) - count:,} more in --json)"


def _describe(result: dict[str, Any]) -> Iterator[str]:
    yield from (heading(result), *frequencies(result["classes"], result["counted"]), "")
    if rotated := result["rotated"]:
        served = "upright (exif=true)" if result["exif"] else "as stored, not upright (exif=false)"
        yield f"EXIF turns or mirrors {counted(len(rotated), 'image')}, served {served}:"
        yield from _first(rotated, 5)
    faults = [fault["reason"] for fault in result["faults"]]
    yield f"{counted(len(faults), 'sample')} can't be read:" if faults else "Every sample can be read."
    yield from _first(faults, _LISTED)
    if result["list"]:
        yield f"Wrote {result['list']}, with {counted(result['listed'], 'sample')}."
