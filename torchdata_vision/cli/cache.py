import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .options import Json, Keywords, Root, Split
from .output import counted, show


def cache(
    data: Annotated[
        str | None,
        Argument(help="Only the caches of this config, list or image folder, or the one so named.", show_default=False),
    ] = None,
    root: Root = None,
    split: Split = None,
    keywords: Keywords = None,
    folder: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="The folder that was given as cache=.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Delete the listed caches, and nothing else.")] = False,
    as_json: Json = False,
) -> None:
    """List caches with their sizes and sources, or clear them."""
    from ..cache.budget import default_root
    from ..cache.listing import list_caches

    if data is None and (root or split or keywords):
        raise ValueError(
            "--root, --split and --set describe DATA, and none was given. For a cache folder, use --folder."
        )
    found = list_caches(folder)
    if named := [each for each in found if each.path.name == data]:
        found = named
    elif data is not None:
        from ..tools.caching import caches_of
        from ..tools.selection import select

        folder, found = caches_of(select(data, root, split, None, keywords), folder)
    for each in found if clear else ():
        shutil.rmtree(each.path)
    caches = [asdict(each) | {"path": str(each.path)} for each in found]
    where, size = str(folder or default_root()), _size(sum(each.nbytes for each in found))
    total = f"{'Cleared ' if clear else ''}{counted(len(found), 'cache')} in {where}: {size}"
    lines = [line for each in caches for line in describe_cache(each)]
    show({"folder": where, "caches": caches, "cleared": clear}, [*lines, total], as_json)


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:,.1f} MB"


def describe_cache(summary: dict[str, Any]) -> list[str]:
    return [
        f"{Path(summary['path']).name}: {counted(summary['entries'], 'file')}, {_size(summary['nbytes'])}",
        f"  from {summary['source']}",
        f"  after {', '.join(summary['recipe'])}",
    ]
