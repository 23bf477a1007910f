from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .options import Data, Json, Keywords, Root, Split
from .output import counted, frequencies, heading, show, table


def stats(
    data: Data,
    root: Root = None,
    split: Split = None,
    keywords: Keywords = None,
    samples: Annotated[int | None, Option(min=1, help="Measure only so many, chosen at random.")] = None,
    mean_image: Annotated[Path | None, Option(metavar="FILE", help="Write a mean image for mean_meta.")] = None,
    mean_size: Annotated[
        int | None, Option(min=1, max=4096, help="The mean image's side: by default the recipe's image_size, or 256.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure channel statistics, sizes and class frequencies."""
    from ..tools.measures import measure_data
    from ..tools.selection import select

    result = measure_data(select(data, root, split, None, keywords), samples, mean_image, mean_size)
    show(result, _describe(result), as_json)


def _describe(result: dict[str, Any]) -> Iterator[str]:
    yield from (heading(result), "", f"{counted(result['measured'], 'image')} as decoded, on a scale of 0 to 1:")
    for name in "mean", "std":
        yield f"  {name + ':':5} [{', '.join(f'{value:.4f}' for value in result[name])}]"
    sizes = [(side, *(f"{value:,}" for value in result[side].values())) for side in ("width", "height")]
    yield from ("", *table([("", *result["width"]), *sizes]))
    yield from frequencies(result["classes"], result["counted"])
    if result["mean_image"]:
        yield from ("", f"Wrote {result['mean_image']}.")
