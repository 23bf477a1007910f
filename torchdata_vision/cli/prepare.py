from typing import Annotated

from typer import Option

from .cache import describe_cache
from .options import Data, Json, Keywords, Recipe, Root, Split
from .output import heading, show


def prepare(
    data: Data,
    root: Root = None,
    split: Split = None,
    recipe: Recipe = None,
    keywords: Keywords = None,
    download: Annotated[bool, Option(help="Download Flowers-102 or CIFAR-100 if it is missing.")] = True,
    as_json: Json = False,
) -> None:
    """Download the data if need be, and fill the cache."""
    from ..tools.caching import fill_cache
    from ..tools.selection import select

    result = fill_cache(select(data, root, split, recipe, keywords), download)
    state = describe_cache(result["cache"]) if result["cache"] else ["Ready. Nothing is cached."]
    show(result, [heading(result), *state], as_json)
