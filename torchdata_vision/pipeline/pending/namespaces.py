"""torchvision's functions that would read pixels, where users' code calls them by name, as paired transforms do.

While a batch is made, such a name in the user's own module means a stand-in, which records instead if it can.
No library's module is touched.
"""

import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from ..._compat import torch_internals
from . import functionals
from .closing import closed
from .search import names_in


@functools.lru_cache(64, typed=True)
def _step(kind: type, *arguments: Any) -> Any:
    return kind(*arguments)


def _normalizing(kind: type) -> Callable[..., Any]:
    def step(mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Any:
        plain = all(isinstance(each, list | tuple) and all(map(_is_number, each)) for each in (mean, std))
        return _step(kind, tuple(mean), tuple(std), inplace) if plain else None

    return step


def _converting(dtype: torch.dtype = torch.float32) -> Any:
    return _step(v1.ConvertImageDtype, dtype)


def _to_dtype(dtype: torch.dtype = torch.float32, scale: bool = False) -> Any:
    return _step(v2.ToDtype, dtype, scale)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


# From a function's other arguments to the step that does the same.
_CLOSING: dict[Any, Callable[..., Any]] = {
    v1.functional.to_tensor: lambda: _step(v1.ToTensor),
    v1.functional.pil_to_tensor: lambda: _step(v1.PILToTensor),
    v1.functional.convert_image_dtype: _converting,
    v1.functional.normalize: _normalizing(v1.Normalize),
    v2.functional.to_image: lambda: _step(v2.ToImage),
    v2.functional.to_dtype: _to_dtype,
    v2.functional.normalize: _normalizing(v2.Normalize),
}


def _recorded(function: Any, value: Any, *arguments: Any, **keywords: Any) -> Any:
    if function not in _CLOSING:
        return functionals.record(function.__name__, value, *arguments, **keywords)
    try:
        step = _CLOSING[function](*arguments, **keywords)
    except (TypeError, ValueError):  # torchvision has the last word on arguments.
        return None
    return step and closed(step, value) if torch_internals.CAN_DEFER else None


class _StandIn:
    """It equals its function and pickles as it: users' code may look up a setting by the function, or keep it."""

    def __init__(self, function: Any) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = _recorded(self._function, *arguments, **keywords) if arguments else None
        return self._function(*arguments, **keywords) if result is None else result

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._function], 0)


def _stand_ins() -> dict[int, Any]:
    """By the id of a function, or of a module of them."""
    found: dict[int, Any] = {}
    for module in v1.functional, v2.functional:
        found[id(module)] = twin = types.ModuleType(module.__name__)
        vars(twin)["__getattr__"] = functools.partial(getattr, module)
        for name, function in vars(module).items():
            if isinstance(function, types.FunctionType) and (function in _CLOSING or name in functionals.FUNCTIONS):
                vars(twin)[name] = found.setdefault(id(function), _StandIn(function))
    return found


_STAND_INS = _stand_ins()
_STAND_INS |= {id(each): each for each in _STAND_INS.values()}  # Another thread's batch may have put them there.


def names_to_rebind(found: Sequence[Any]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each namespace and name by which these functions reach torchvision's, with its stand-in."""
    functions = [each for each in found if type(each) is types.FunctionType]
    if any(id(function) in _STAND_INS for function in functions):
        return  # Code that holds one as a value may ask whether it ``is`` the one of that name.
    for function in functions:
        if _is_the_users(function):
            for name in names_in(function.__code__):
                if stand_in := _STAND_INS.get(id(function.__globals__.get(name))):
                    yield function.__globals__, name, stand_in


def _is_the_users(function: types.FunctionType) -> bool:
    module, path = str(function.__globals__.get("__name__")), function.__code__.co_filename
    return "-packages" not in path and module.partition(".")[0] not in ("torchdata_vision", "torchvision", "timm")
