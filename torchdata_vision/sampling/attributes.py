"""What a user may edit on a data set, and on those that it wraps."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import Dataset

Route = tuple[tuple[str, Any], ...]  # From a data set to one within it: attributes, and places in them or None.
Where = tuple[Route, str]


def datasets_within(dataset: Any, route: Route = (), above: tuple[int, ...] = ()) -> Iterator[tuple[Route, Any]]:
    """Itself first."""
    if id(dataset) in above:
        return
    yield route, dataset
    for name, value in getattr(dataset, "__dict__", {}).items():
        for place, part in _parts(value):
            if _is_dataset(part):
                yield from datasets_within(part, (*route, (name, place)), (*above, id(dataset)))


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    """The items of a container that begins with a data set, or else the value itself."""
    if isinstance(value, list | tuple) and value and _is_dataset(value[0]):
        return enumerate(value)
    if isinstance(value, dict) and _is_dataset(next(iter(value.values()), None)):
        return value.items()
    return [(None, value)]


def _is_dataset(value: Any) -> bool:
    """A wrapper need not derive from torch's class."""
    held = getattr(value, "__dict__", {}).values() if hasattr(type(value), "__getitem__") else ()
    return any(isinstance(each, Dataset) for each in (value, *held))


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
