from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import DATA_HELP, Json, Keywords, Recipe, Root, Split
from .output import counted, heading, show


def preview(
    data: Annotated[
        str | None, Argument(help=f"{DATA_HELP} By default, generated pictures.", show_default=False)
    ] = None,
    root: Root = None,
    split: Split = None,
    recipe: Recipe = None,
    keywords: Keywords = None,
    out: Annotated[Path, Option(metavar="FILE", help="The picture to write.")] = Path("preview.png"),
    samples: Annotated[int, Option(min=1, max=64, help="Rows, each a sample chosen at random.")] = 4,
    views: Annotated[int, Option(min=1, max=16, help="Augmentations beside each original.")] = 4,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Chooses the samples and the augmentations.")] = 0,
    as_json: Json = False,
) -> None:
    """Draw originals beside what the model will see."""
    from ..tools.selection import select_or_generate
    from ..tools.sheet import write_preview

    with select_or_generate(samples, data, root, split, recipe, keywords) as selection:
        result = write_preview(selection, out, samples, views, seed)
    show(result, [heading(result), f"Wrote {out}, with {counted(len(result['shown']), 'sample')}."], as_json)
