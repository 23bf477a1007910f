"""A batch as a nest of containers."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from types import SimpleNamespace
from typing import Any

_PLAIN_TYPES = {str, bytes, bytearray, range, int, float, bool, type(None)}


def map_leaves(function: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """The nest with ``function(leaf)`` for each leaf. A container is copied if one of its leaves changes.

    Containers are sequences, mappings, dataclasses and namespaces, unless ``is_leaf`` says otherwise.
    """
    if is_leaf(value) or (parts := _parts(value)) is None:
        return function(value)
    mapped = {key: map_leaves(function, part, is_leaf) for key, part in parts.items() if type(part) not in _PLAIN_TYPES}
    changed = {key: part for key, part in mapped.items() if part is not parts[key]}
    return _with_parts(value, changed) if changed else value


def moves_itself(value: Any) -> bool:
    """Whether it has a ``to`` that must be used, as ``PackedSequence`` has. Transformers' only moves each entry."""
    return callable(getattr(type(value), "to", None)) and not isinstance(value, UserDict)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else None


def _with_parts(container: Any, changed: dict[Any, Any]) -> Any:
    """Containers are rebuilt as DataLoader rebuilds them when it pins a batch."""
    build = getattr(container, "_make", type(container))
    if isinstance(container, MutableMapping | MutableSequence):
        container = copy.copy(container)
        for key, part in changed.items():
            container[key] = part
    elif isinstance(container, Mapping):
        container = build({**container, **changed})
    elif isinstance(container, Sequence):
        container = build([changed.get(place, part) for place, part in enumerate(container)])
    else:
        container = copy.copy(container)
        for name, part in changed.items():
            object.__setattr__(container, name, part)  # A dataclass may be frozen.
    return container
