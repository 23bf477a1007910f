"""Steps that hold a generator of their own. Every worker, in every epoch, starts with the same copy of it."""

import collections
import gc
import random
import types
from collections.abc import Iterable
from typing import Any, SupportsInt

import numpy as np
import torch
import xxhash
from torch.utils.data import Dataset, get_worker_info

KINDS = np.random.BitGenerator, np.random.RandomState, random.Random, torch.Generator

_MOST_OBJECTS = 20_000
_LONGEST = 1024  # A longer container is data, not a list of steps.
_RESEEDS_ITSELF = "torchdata_vision.transforms.albumentations"

_met: dict[int, Any] = {}  # In a worker, by id. Holding them keeps the ids apart.
_salt: list[int] = []


def find(steps: Any, ignored: Iterable[Any] = ()) -> list[Any]:
    """Those in attributes, containers and closures, and in the globals that the steps' functions name."""
    shared = torch.default_generator, np.random.random.__self__, random.random.__self__  # type: ignore[attr-defined]
    found, seen, waiting = [], set(map(id, (*shared, *ignored))), collections.deque([steps])
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.popleft()) not in seen:
            seen.add(id(value))
            if not isinstance(value, KINDS):
                waiting += _held_by(value)
            elif not isinstance(value, random.SystemRandom):
                found.append(value)
    return found


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        own = [each for each in named if isinstance(each, (*KINDS, np.random.Generator)) or _is_beside(each, value)]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *own]
    if isinstance(value, type):
        return (
            []
            if value.__module__.startswith(("torch", "builtins", "numpy"))
            else [*vars(value).values(), value.__bases__]
        )
    if isinstance(value, np.random.Generator):
        return [value.bit_generator]
    if isinstance(value, types.ModuleType | Dataset) or type(value).__module__ == _RESEEDS_ITSELF:
        return []
    if isinstance(value, list | tuple | dict | set) and len(value) > _LONGEST:
        return []
    return gc.get_referents(value)


def _is_beside(value: Any, function: types.FunctionType) -> bool:
    """A helper of the same module, or a ready-made step. Other libraries' functions and classes are not searched."""
    if isinstance(value, types.FunctionType | type):
        return value.__module__ == function.__module__
    return callable(value)


def renew(steps: Iterable[Any], key: SupportsInt) -> None:
    """In a worker, give their generators streams of its own, once. Those that ran in step with each other still do."""
    if get_worker_info() is None:
        return
    for step in steps:
        if _is_new(step):
            _salt[:] = _salt or [int(key)]
            for generator in filter(_is_new, find(step)):
                _reseed(generator, _salt[0])


def _is_new(value: Any) -> bool:
    known = id(value) in _met
    _met[id(value)] = value
    return not known


def _reseed(generator: Any, salt: int) -> None:
    def mixed(drawn: Any) -> int:
        return xxhash.xxh3_64_intdigest(repr(drawn).encode(), salt)

    if isinstance(generator, torch.Generator):
        generator.manual_seed(mixed(generator.get_state().tolist()))
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(mixed(generator.random_raw())).state
    elif isinstance(generator, np.random.RandomState):
        bits = np.random.RandomState(type(generator._bit_generator)(mixed(generator.bytes(8))))
        generator.set_state(bits.get_state(legacy=False))
    else:
        generator.seed(mixed(generator.random()))
