from typing import Annotated

from typer import Argument, Option

from .bench import describe
from .options import Json, Keywords, Root, Split
from .output import say, show


def demo(
    data: Annotated[
        str | None, Argument(help="A list file, folder or config; by default, generated pictures.", show_default=False)
    ] = None,
    root: Root = None,
    split: Split = None,
    keywords: Keywords = None,
    quick: Annotated[bool, Option("--quick", help="Only show that it works: too brief to trust the figures.")] = False,
    as_json: Json = False,
) -> None:
    """Run a training recipe beside torchvision, offline."""
    say(f"Timing torchvision and torchdata_vision{'' if quick else ' for about half a minute'}...", err=True)
    from ..tools.selection import select_or_generate
    from ..tools.speed import compare

    with select_or_generate(12 if quick else 192, data, root, split, None, keywords) as selection:
        result = compare(selection, None, *((8, 0.1, 1) if quick else (None, 1.5, 3)))
    show(result, describe(result), as_json)
