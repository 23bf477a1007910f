"""Finds the callables that a data set or a wrapper object holds. One that is missed merely runs as written."""

import functools
import types
from collections.abc import Iterable
from typing import Any

import torch

_MOST_OBJECTS = 600
_LONGEST = 64  # A longer container is data, not a list of steps.
_DATA = {str, int, float, bool, bytes, type(None)}
_INERT = vars(torch.nn.Module()).keys() - {"_modules"}
_LIBRARIES = {
    "builtins",
    "numpy",
    "pandas",
    "pathlib",
    "PIL",
    "torch",
    "torchvision",
    "torchdata_vision",
    "typing",
    "abc",
}
_OPAQUE = {"numpy", "pandas", "pathlib", "PIL", "logging", "pyarrow", "albumentations"}


def objects_within(holder: Any) -> list[Any]:
    """In attributes, containers and closures, and among the globals that its code names. The nearest come first."""
    found, seen = [holder], {id(holder)}
    for value in found:
        for held in _held_by(value):
            if type(held) not in _DATA and id(held) not in seen:
                seen.add(id(held))
                found.append(held)
        if len(found) > _MOST_OBJECTS:
            break
    return list(filter(callable, found))


def _library(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


def _held_by(value: Any) -> Iterable[Any]:
    """Nothing here runs code of the user's: a property or a ``__getattr__`` might open files."""
    kind = type(value)
    for container in list, tuple, dict:
        if issubclass(kind, container):
            if container.__len__(value) > _LONGEST:
                return ()
            return [*container.__iter__(value), *(dict.values(value) if container is dict else ())]
    if kind is types.FunctionType:
        named = [each for each in map(value.__globals__.get, names_in(value.__code__)) if _may_hold_steps(each)]
        own = [each for each in named if not isinstance(each, type | types.FunctionType) or _is_beside(each, value)]
        return [*own, *(value.__closure__ or ()), value.__defaults__]
    if kind is types.CellType:
        return [] if value == types.CellType() else [value.cell_contents]
    if kind is types.MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if issubclass(kind, type):
        if _library(value) in _LIBRARIES:
            return ()
        return [*filter(_may_hold_steps, list(vars(value).values())), *value.__bases__]
    if kind is types.ModuleType or not kind.__dictoffset__ or _library(kind) in _OPAQUE:
        return ()
    attributes = object.__getattribute__(value, "__dict__")
    if "_pipeline_settings" in attributes:  # One of our data sets, which sees to its own steps.
        return ()
    return [*(attributes[name] for name in list(attributes) if name not in _INERT), kind]


@functools.lru_cache(1024)
def names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that it names, with those of its comprehensions and lambdas."""
    inner = [each for each in code.co_consts if type(each) is types.CodeType]
    return [*code.co_names, *(name for each in inner for name in names_in(each))]


def _may_hold_steps(value: Any) -> bool:
    return callable(value) or type(value) in (list, tuple, dict)


def _is_beside(value: Any, function: types.FunctionType) -> bool:
    return isinstance(value, types.FunctionType) and value.__module__ == function.__module__
