"""A batch as a nest of containers."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from typing import Any

_PLAIN_TYPES = {str, bytes, int, float, bool, type(None)}


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The nest with ``function(leaf)`` for each leaf. A container is copied if one of its leaves changes, never edited.

    Containers are lists, tuples, dicts and dataclasses. One that knows how to move or pin itself is a leaf, as
    ``PackedSequence`` must be. Transformers' batches are dicts, whose own ``to`` only moves each entry.
    """
    if hasattr(type(value), "pin_memory") or (hasattr(type(value), "to") and not isinstance(value, UserDict)):
        return function(value)
    if isinstance(value, list | tuple):
        parts: dict[Any, Any] = dict(enumerate(value))
    elif isinstance(value, dict | UserDict):
        parts = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return function(value)
    mapped = {key: map_leaves(function, part) for key, part in parts.items() if type(part) not in _PLAIN_TYPES}
    changed = {key: part for key, part in mapped.items() if part is not parts[key]}
    return _with_parts(value, changed) if changed else value


def _with_parts(container: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(container, tuple):
        parts = [changed.get(place, part) for place, part in enumerate(container)]
        return getattr(container, "_make", type(container))(parts)
    container = copy.copy(container)
    for key, part in changed.items():
        if isinstance(container, list | dict | UserDict):
            container[key] = part
        else:
            object.__setattr__(container, key, part)  # A dataclass may be frozen.
    return container
