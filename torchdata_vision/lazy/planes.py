"""A stand-in for a C×H×W NumPy array, for the length of one call of a Transformers image processor.

It is no array, so native code refuses it and never reads memory that isn't there. Whoever makes one must see to it that
none outlives that call, and must run the call again on real arrays if it raises.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ..kernels import parameters as p
from . import conversions, methods, tensor_calls, tensor_functions
from .tensors import view_of

_DTYPES = {torch.uint8: np.dtype(np.uint8), torch.float32: np.dtype(np.float32)}

# Whoever allows `Planes` to be made sets this to a list, which then tells whether any is still alive.
made: ContextVar[list[weakref.ref["Planes"]]] = ContextVar("planes")


class Planes(NDArrayOperatorsMixin):
    """What `resize` and its kin here make of it stays lazy. Anything else gets the pixels of its tensor."""

    ndim = 3

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tuple(tensor.shape), _DTYPES[tensor.dtype]
        made.get().append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @functools.cached_property
    def array(self) -> NDArray[Any]:
        return self.tensor.numpy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.array, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype, copy=copy)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return getattr(function, method)(*with_arrays(inputs), **with_arrays(keywords))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        padded = _pad(*arguments, **keywords) if function is np.pad else None
        return function(*with_arrays(arguments), **with_arrays(keywords)) if padded is None else padded

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[with_arrays(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[with_arrays(index)] = with_arrays(value)


def with_arrays(value: Any) -> Any:
    """The value with a real array for each `Planes`, within plain lists, tuples and dicts too."""
    if type(value) in (list, tuple):
        return type(value)(map(with_arrays, value))
    if type(value) is dict:
        return {key: with_arrays(each) for key, each in value.items()}
    return value.array if type(value) is Planes else value


def _planes(tensor: Any) -> Planes | None:
    return None if tensor is None else Planes(tensor)


def _converted(image: Planes, call: str, function: Callable[..., torch.Tensor], *arguments: Any) -> Planes | None:
    return _planes(tensor_calls.derive(image.tensor, call, tensor_calls.converting(function, *arguments), torch.Tensor))


# These take the arguments of Transformers' functions, for channels that come first. None leaves the work to those.


def resize(image: Planes, size: Any, resample: Any = None, reducing_gap: Any = None) -> Planes | None:
    (height, width), resample = size, 2 if resample is None else resample
    return _planes(
        tensor_functions.on_levels(
            image.tensor,
            "Image.resize",
            lambda trace: methods.resize(trace, (width, height), resample, None, reducing_gap),
        )
    )


def center_crop(image: Planes, size: Any) -> Planes | None:
    height, width = map(int, size)
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    return Planes(image.tensor[:, top : top + height, left : left + width]) if min(top, left) >= 0 else None


def _rescaled(values: torch.Tensor, scale: float) -> torch.Tensor:
    return (values.double() * scale).float()


def rescale(image: Planes, scale: float) -> Planes | None:
    return _converted(image, "rescale", _rescaled, scale)


def _normalized(values: torch.Tensor, mean: Any, std: Any) -> torch.Tensor:
    mean, std = (torch.tensor(each, dtype=torch.float32, device="cpu").view(-1, 1, 1) for each in (mean, std))
    return (values.float() - mean) / std  # type: ignore[no-any-return]


def normalize(image: Planes, mean: Any, std: Any) -> Planes | None:
    mean, std = ([each] * len(image) if type(each) in (int, float) else each for each in (mean, std))
    statistics = conversions.statistics(mean, std)
    if statistics is None or not len(mean) == len(std) == len(image):
        return None
    return _converted(image, "normalize", _normalized, *statistics)


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0, **others: Any) -> Planes | None:
    if others or mode != "constant" or np.shape(pad_width) != (3, 2) or any(pad_width[0]) or not view_of(array.tensor):
        return None
    (top, bottom), (left, right) = pad_width[1:]
    fills = np.unique(constant_values[1:] if np.shape(constant_values) == (3, 2) else constant_values).tolist()
    change = tensor_calls.padding((top, left, bottom, right), p.CONSTANT, fills)
    return _planes(tensor_calls.derive(array.tensor, "numpy.pad", change, torch.Tensor)) if len(fills) == 1 else None
