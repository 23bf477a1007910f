from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from .options import Data, Json, Keywords, Recipe, Root, Split
from .output import counted, heading, show, table


def bench(
    data: Data,
    root: Root = None,
    split: Split = None,
    recipe: Recipe = None,
    keywords: Keywords = None,
    workers: Annotated[int | None, Option(min=0, help="By default the config's, or one for each CPU.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="By default the config's.")] = None,
    seconds: Annotated[float, Option(min=0, max=600, help="About how long each timed round lasts.")] = 3.0,
    rounds: Annotated[int, Option(min=1, help="Rounds for each loader; the median counts.")] = 3,
    as_json: Json = False,
) -> None:
    """Time loading beside torchvision, and say what would help."""
    from ..tools.selection import select
    from ..tools.speed import compare

    result = compare(select(data, root, split, recipe, keywords), workers, batch_size, seconds, rounds)
    show(result, describe(result), as_json)


def conditions(result: dict[str, Any]) -> str:
    return (
        f"Timed on {counted(result['timed_samples'], 'sample')}, in batches of {result['batch_size']}, "
        f"with {counted(result['workers'], 'worker')}:"
    )


def describe(result: dict[str, Any]) -> Iterator[str]:
    rates = result["images_per_second"]
    yield from (heading(result), "", result["plan"], "")
    yield conditions(result)
    rows = [(name, f"{rate:,.0f} images/s", f"{rate / rates['torchvision']:.1f}×") for name, rate in rates.items()]
    yield from table(rows)
    steps = result["torchvision_steps"]
    total = sum(step["milliseconds"] for step in steps)
    yield from ("", "An image's time in torchvision:")
    yield from table(
        [(each["step"], f"{each['milliseconds']:.2f} ms", f"{each['milliseconds'] / total:.0%}") for each in steps]
    )
    yield from ("", *result["advice"])
