"""pydantic's verdicts, as messages that say where the mistake is."""

import difflib
import inspect
import reprlib
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

_UNKNOWN = "extra_forbidden", "invalid_key"


class Keys(pydantic.BaseModel, extra="forbid", arbitrary_types_allowed=True):
    """A mapping in a config. A default only makes a key optional: what isn't given isn't passed on."""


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


def model(kinds: Mapping[str, Any], required: Iterable[str] = ()) -> type[Keys]:
    fields: dict[str, Any] = {name: (kind, ... if name in required else None) for name, kind in kinds.items()}
    return pydantic.create_model("Keys", __base__=Keys, **fields)


def checked(given: Any, keys: type[Keys], where: str) -> dict[str, Any]:
    """The keys that were given, with their converted values. A misspelling is reported before any other mistake."""
    try:
        values = keys.model_validate({} if given is None else given)
    except pydantic.ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] not in _UNKNOWN)
        if first["type"] == "model_type":
            advice = "Give lines of 'key: value', with a space after the colon."
            raise ValueError(f"{where} is {reprlib.repr(given)}. {advice}") from error
        key = choose(first["loc"][0], keys.model_fields, "key", where)
        if first["type"] == "missing" and len(first["loc"]) == 1:
            raise ValueError(f"{where}: the key {key!r} is missing. Add it.") from error
        advice = "; quote text that looks like a number, yes or no" if first["type"] == "string_type" else ""
        raise ValueError(f"{where}: {key} is {reprlib.repr(given[key])}. {first['msg']}{advice}.") from error
    return {name: getattr(values, name) for name in given or ()}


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
