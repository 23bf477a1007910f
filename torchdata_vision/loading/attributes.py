"""What a user may edit on a data set, and on those that it wraps."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch.utils.data import Dataset

Route = tuple[tuple[str, int | None], ...]  # From a data set to one within it: attributes, and places in them.
Where = tuple[Route, str]


def datasets_within(dataset: Any, route: Route = (), above: tuple[int, ...] = ()) -> Iterator[tuple[Route, Any]]:
    """Itself first."""
    if id(dataset) in above:
        return
    yield route, dataset
    for name, value in getattr(dataset, "__dict__", {}).items():
        several = isinstance(value, list | tuple) and value and isinstance(value[0], Dataset)
        for place, part in enumerate(value) if several else [(None, value)]:
            if isinstance(part, Dataset):
                yield from datasets_within(part, (*route, (name, place)), (*above, id(dataset)))


def read_all(dataset: Any) -> dict[Where, Any]:
    return {(route, name): value for route, part in datasets_within(dataset) for name, value in _editable(part).items()}


def write(dataset: Any, where: Where, value: Any) -> None:
    route, name = where
    for attribute, place in route:
        dataset = getattr(dataset, attribute) if place is None else getattr(dataset, attribute)[place]
    setattr(dataset, name, value)


def is_ours(dataset: Any) -> bool:
    return any(kind.__module__.startswith("torchdata_vision.") for kind in type(dataset).__mro__)


def _editable(dataset: Any) -> dict[str, Any]:
    attributes = getattr(dataset, "__dict__", {}).items()
    # Other private attributes are often handles, which each process opens for itself.
    plain = {name: each for name, each in attributes if name[0] != "_" or isinstance(each, int | float | str | list)}
    properties = inspect.getmembers(type(dataset), lambda member: isinstance(member, property))
    return plain | {name: getattr(dataset, name, None) for name, member in properties if member.fset}
