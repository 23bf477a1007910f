"""Tells within microseconds whether a transform has been edited."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._compat.step_settings import INERT_ATTRIBUTES

_LARGEST = 1024  # Larger containers and arrays are data, not settings, and are watched only for being replaced.


class Snapshot:
    """Shallow copies of every list and dict in a transform, and in the objects within it that ``opens`` accepts."""

    def __init__(self, transform: Any, opens: Callable[[Any], bool]) -> None:
        self._transform, self._dtype = transform, torch.get_default_dtype()
        self._live: list[Any] = []
        self._arrays: list[np.ndarray[Any, Any]] = []
        waiting, seen = [transform], set()
        while waiting:
            if id(value := waiting.pop()) not in seen:
                seen.add(id(value))
                waiting += self._watch(value, opens)
        self._empty = [each for each in self._live if not each]  # Most are, and these are quicker to check.
        self._live = [each for each in self._live if each]
        self._copies = [copy.copy(each) for each in self._live]
        self._bytes = [array.tobytes() for array in self._arrays]

    def _watch(self, value: Any, opens: Callable[[Any], bool]) -> list[Any]:
        """Returns what ``value`` holds."""
        if isinstance(value, list | dict | tuple):
            if len(value) > _LARGEST:
                return []
            self._live += [] if isinstance(value, tuple) else [value]
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, torch.Tensor) and value.is_cpu and value.dtype in (torch.float32, torch.float64):
            value = value.detach().numpy() if value.layout == torch.strided else None
        if isinstance(value, np.ndarray):
            self._arrays += [value] if value.size <= _LARGEST else []
        elif opens(value) and type(attributes := getattr(value, "__dict__", None)) is dict:
            self._live.append(attributes)
            return [each for name, each in attributes.items() if name not in INERT_ATTRIBUTES]
        return []

    def unchanged(self, transform: Any) -> bool:
        if transform is not self._transform or self._dtype != torch.get_default_dtype() or any(self._empty):
            return False
        try:  # Lists and dicts compare their items by identity first, so this is quick.
            return self._live == self._copies and self._bytes == [array.tobytes() for array in self._arrays]
        except (ValueError, RuntimeError):  # An array was replaced, and == gave no single answer.
            return False
