from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from .bench import conditions
from .options import Json, Keywords, Root, Split
from .output import heading, say, show, table

_ROWS = {
    "torchvision": "A torchvision script",
    "switch": "The same, under torchdata-vision run",
    "switch, cached": "The same, under run --cache",
    "no cache": "Our data set",
    "cached": "Our data set, with cache=True",
    "torchdata_vision": "Our data set",
}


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
    """Time a training recipe in torchvision, under the switch and in our data sets. It needs no network."""
    say(f"Timing torchvision and torchdata_vision{'' if quick else ' for about a minute'}...", err=True)
    from ..tools.selection import select_or_generate
    from ..tools.speed import compare

    with select_or_generate(12 if quick else 192, data, root, split, None, keywords) as selection:
        batch_size, seconds, rounds = (8, 0.1, 1) if quick else (None, 1.5, 3)
        result = compare(selection, None, batch_size, seconds, rounds, with_switch=True)
    show(result, describe(result), as_json)


def describe(result: dict[str, Any]) -> Iterator[str]:
    rates = result["images_per_second"]
    rows = [
        (title, f"{rates[name]:,.0f}", f"{rates[name] / rates['torchvision']:.1f}×")
        for name, title in _ROWS.items()
        if name in rates
    ]
    yield from (heading(result), conditions(result), "")
    yield from table([("", "images/s", "gain"), *rows])
    yield from ("", "Next, try a script of your own: torchdata-vision run python train.py")
