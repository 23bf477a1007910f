"""Checks of names and values, with messages that say where the mistake is."""

import difflib
import inspect
import reprlib
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

_ANY_CLASS = pydantic.ConfigDict(arbitrary_types_allowed=True)


def choose(name: Any, choices: Iterable[str], what: str, where: str) -> str:
    """``name`` if it is one of ``choices``; otherwise raise, with the nearest."""
    known = list(choices)
    if isinstance(name, str) and name in known:
        return name
    # "resize_crop" is nearest to "presets.resize_crop", and "resize" to "Resize".
    plain = {spelling.lower(): choice for choice in known for spelling in (choice, choice.rpartition(".")[2])}
    nearest = difflib.get_close_matches(str(name).lower(), plain, 1, 0.6 if len(known) < 25 else 0)
    advice = f"Did you mean {plain[nearest[0]]!r}?" if nearest else f"Choose from: {', '.join(known) or 'none'}."
    raise ValueError(f"{where}: unknown {what} {reprlib.repr(name)}. {advice}")


def checked_value(value: Any, kind: Any, where: str) -> Any:
    try:
        return pydantic.TypeAdapter(kind, config=_ANY_CLASS).validate_python(value)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        advice = "; quote text that looks like a number, yes or no" if first["type"] == "string_type" else ""
        raise ValueError(f"{where} is {reprlib.repr(value)}. {first['msg']}{advice}.") from error


def checked(given: Any, kinds: Mapping[str, Any], where: str, required: Iterable[str] = ()) -> dict[str, Any]:
    """The mapping ``given``, each value converted to the type that ``kinds`` gives for its key."""
    given = {} if given is None else given
    if not isinstance(given, dict):
        raise ValueError(f"{where} is {reprlib.repr(given)}. Give lines of 'key: value', with a space after the colon.")
    values = {
        key: checked_value(value, kinds[choose(key, kinds, "key", where)], f"{where}: {key}")
        for key, value in given.items()
    }
    require(values, required, where)
    return values


def require(values: Mapping[str, Any], keys: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in values:
            raise ValueError(f"{where}: the key {key!r} is missing. Add it.")


def parameters(function: Callable[..., Any]) -> tuple[dict[str, Any], list[str]]:
    """The type of each named parameter of a function or class, and the names of those without a default."""
    hints = typing.get_type_hints(function.__init__ if inspect.isclass(function) else function)
    named = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    required = [parameter.name for parameter in named if parameter.default is parameter.empty]
    return {parameter.name: hints.get(parameter.name, Any) for parameter in named}, required
