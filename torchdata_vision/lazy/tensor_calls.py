"""torch's own functions on a lazy tensor: views, arithmetic with a constant, flips, padding and stacking.

Each recorder takes the function's arguments, and gives None, or raises, where torch must have the pixels.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from .._compat.torchvision_functions import results_are_plain
from ..kernels import parameters as p
from ..memory.collation import is_ordinary
from ..ops.geometry import Crop, Flip
from ..ops.tensors import Block, Paste
from . import methods
from .contents import Contents, View
from .jobs import Picture
from .recording import current
from .tensors import RECORDERS, lazy_tensor, showing, view_of
from .value_tables import Constant, ValueTable

Change = Callable[[Picture], Picture | None]
Sides = tuple[int, int, int, int]  # Top, left, bottom and right.

_EVERYTHING = slice(None)
_MOST_VIEWS = 24  # Of one picture. Code that takes more is cutting it into patches, which are too small to gain.
_CASTS = {"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16, "byte": torch.uint8}
# For each operation, the names under which torch reports it, with the lazy tensor as its first argument.
_ARITHMETIC: dict[Callable[..., torch.Tensor], tuple[str, ...]] = {
    torch.add: ("add", "__add__", "__radd__"),
    torch.sub: ("sub", "subtract", "__sub__"),
    torch.mul: ("mul", "multiply", "__mul__", "__rmul__"),
    torch.div: ("div", "divide", "true_divide", "__truediv__", "__div__"),
    torch.rsub: ("__rsub__",),
}


def _records(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For the methods of ``Tensor``, and the functions of ``torch``, that have these names."""

    def register(record: Callable[..., Any]) -> Callable[..., Any]:
        for owner in torch.Tensor, torch:
            RECORDERS.update({function: record for name in names if callable(function := getattr(owner, name, None))})
        return record

    return register


def _view(tensor: Any) -> View:
    """Raises TypeError unless it is a lazy tensor of which torch's functions make a plain one."""
    if (view := view_of(tensor)) is None or not (tensor.stands_for is torch.Tensor or results_are_plain()):
        raise TypeError
    return view


def derive(tensor: Any, call: str, change: Change, container: type, interleaved: bool | None = None) -> Any:
    """A new lazy tensor with each picture changed, or None if one can't be. By default it has the same layout."""
    view = view_of(tensor)
    if view is None or not _has_plain_layout(view) or (changed := _changed(view, change)) is None:
        return None
    contents = Contents.of(changed, view.contents.interleaved if interleaved is None else interleaved)
    return lazy_tensor(contents, container, call, view.leading)


def _has_plain_layout(view: View) -> bool:
    """torch reads a layout from strides. Those of an axis of length 1 follow no one rule, and yet have a say."""
    channels, height, width = view.shape[-3:]
    return channels == 1 or (min(height, width) > 1 and not (view.leading and view.contents.interleaved))


def edit(tensor: Any, call: str, change: Change) -> bool:
    """Change the pictures in place, for every tensor that shows them. False if they can't be."""
    view, recording = view_of(tensor), current.get()
    if not (view and recording) or view.window or view.contents.repeats_a_channel:
        return False
    changed = _changed(view, change)
    if changed is None or any(picture.table.dtype != view.contents.layout[1] for picture in changed):
        return False
    view.contents.pictures[view.places] = changed
    recording.note_recorded(call)
    return True


def _changed(view: View, change: Change) -> list[Picture] | None:
    changed: list[Any] = list(map(change, view.pictures() or ()))
    return changed if changed and all(changed) else None


def converting(function: Callable[..., torch.Tensor], *arguments: Hashable) -> Change:
    """The change that `ValueTable.then` makes."""

    def convert(picture: Picture) -> Picture | None:
        table = picture.table.then(function, *arguments)
        if table is None or (picture.is_patched and not _keeps_patches(picture, table)):
            return None
        return Picture(picture.trace, table)

    return convert


def _keeps_patches(picture: Picture, table: ValueTable) -> bool:
    """Patches are converted by a scale and a shift, whose rounding won't do for one channel, which may hold ids."""
    is_linear = table.units is not None and table.dtype != torch.uint8
    return table is picture.table or (is_linear and picture.trace.mode == "RGB")


# Views


@_records("unsqueeze")
def _unsqueeze(tensor: Any, dim: int) -> Any:
    view = _view(tensor)
    if (axis := range(len(view.leading) + 4)[operator.index(dim)]) > len(view.leading):
        return None
    return showing(view._replace(leading=(*view.leading[:axis], 1, *view.leading[axis:])), torch.Tensor)


@_records("squeeze")
def _squeeze(tensor: Any, dim: int | None = None) -> Any:
    view = _view(tensor)
    axes = range(len(view.shape))
    dropped = [axis for axis in (axes if dim is None else [axes[operator.index(dim)]]) if view.shape[axis] == 1]
    if any(axis >= len(view.leading) for axis in dropped):
        return None
    leading = tuple(length for axis, length in enumerate(view.leading) if axis not in dropped)
    return showing(view._replace(leading=leading), torch.Tensor)


@_records("reshape", "view")
def _reshape(tensor: Any, *shape: Any) -> Any:
    """Of the leading axes alone."""
    view, sides = _view(tensor), tuple(map(operator.index, shape[0] if isinstance(shape[0], Sequence) else shape))
    if sides[-3:] != view.shape[-3:] or min(sides) < -1:
        return None
    if 1 in sides[-2:]:  # torch gives such an axis a new stride, which decides later layouts.
        return None
    leading = np.empty(view.leading, "V0").reshape(sides[:-3]).shape
    return showing(view._replace(leading=leading), torch.Tensor)


@_records("unbind")
def _unbind(tensor: Any, dim: int = 0) -> Any:
    view = _view(tensor)
    return None if dim != 0 else tuple(showing(_member(view, at), torch.Tensor) for at in range(view.leading[0]))


def _member(view: View, place: int) -> View:
    first = view.first + range(view.leading[0])[place] * math.prod(view.leading[1:])
    return view._replace(first=first, leading=view.leading[1:])


@_records("__getitem__")
def _get(tensor: Any, index: Any) -> Any:
    view = _view(tensor)
    if index is None:
        return _unsqueeze(tensor, 0)
    if type(index) is int:
        return showing(_member(view, index), torch.Tensor)
    if len(view.contents.tensors) > _MOST_VIEWS * len(view.contents.pictures):
        return None
    corner, size = _rectangle(view, index)
    if view.window:
        corner = corner[0] + view.window.corner[0], corner[1] + view.window.corner[1]
    window = None if size == view.contents.layout[0][1:] else Crop(corner, size)
    return showing(view._replace(window=window), torch.Tensor)


def _rectangle(view: View, index: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    """The corner and size that an index selects of every channel. Raises ValueError for any other index."""
    parts, shape = list(index if type(index) is tuple else [index]), view.shape
    at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [_EVERYTHING] * (len(shape) - len(parts) + (at < len(parts)))
    if len(parts) != len(shape) or not all(type(part) is slice for part in parts):
        raise ValueError
    *others, rows, columns = (range(length)[part] for length, part in zip(shape, parts))
    has_steps = any(part.step not in (None, 1) for part in parts)
    if has_steps or others != list(map(range, shape[:-2])) or not (rows and columns):
        raise ValueError
    return (rows.start, columns.start), (len(rows), len(columns))


@_records("detach")
def _detach(tensor: Any) -> Any:
    return showing(_view(tensor), tensor.stands_for)


@_records("requires_grad_")
def _requires_grad(tensor: Any, requires_grad: bool = True) -> Any:
    """``tv_tensors.Image`` calls it."""
    return tensor if requires_grad is False and view_of(tensor) else None


# New values


RECORDERS[torch.Tensor.clone] = lambda tensor: derive(tensor, "Tensor.clone", lambda same: same, tensor.stands_for)


@_records("to")
def _to(tensor: Any, *arguments: Any, dtype: Any = None, device: Any = "cpu", memory_format: Any = None) -> Any:
    for argument in arguments:
        dtype, device = (argument, device) if type(argument) is torch.dtype else (dtype, argument)
    view = _view(tensor)
    is_contiguous = memory_format is torch.contiguous_format and not (view.contents.interleaved or view.window)
    is_cpu = isinstance(device, str | torch.device) and str(device) == "cpu"
    if not (is_cpu and (memory_format is None or is_contiguous)):
        return None
    return _cast(dtype or tensor.dtype, tensor, tensor.stands_for)


def _cast(dtype: torch.dtype, tensor: Any, container: type = torch.Tensor) -> Any:
    if (view := _view(tensor)).contents.layout[1] == dtype:
        return tensor if container is tensor.stands_for else showing(view, container)
    return derive(tensor, "Tensor.to", converting(torch.Tensor.to, dtype), container)


for _name, _dtype in _CASTS.items():
    RECORDERS[getattr(torch.Tensor, _name)] = functools.partial(_cast, _dtype)


def _constant(value: Any, view: View) -> Any:
    """Raises TypeError unless it is one number, or one for each channel."""
    if isinstance(value, numbers.Real):
        return value
    if not (type(value) is torch.Tensor and is_ordinary(value) and value.ndim <= len(view.shape)):
        raise TypeError
    if value.numel() != 1 and (value.numel(), *value.shape[-3:]) != (view.shape[-3], view.shape[-3], 1, 1):
        raise TypeError
    return Constant(tuple(value.flatten().tolist()), value.dtype, value.ndim > 0)


def _calculate(function: Callable[..., torch.Tensor], tensor: Any, other: Any) -> Any:
    change = converting(function, _constant(other, _view(tensor)))
    return derive(tensor, f"Tensor.{function.__name__}", change, torch.Tensor)


def _calculate_in_place(function: Callable[..., torch.Tensor], tensor: Any, other: Any) -> Any:
    view = _view(tensor)
    if not edit(tensor, f"Tensor.{function.__name__}_", converting(function, _constant(other, view))):
        return None
    return tensor if tensor.stands_for is torch.Tensor else showing(view, torch.Tensor)


for _function, _names in _ARITHMETIC.items():
    _records(*_names)(functools.partial(_calculate, _function))
    _in_place = (name.replace("__", "__i", 1) if name.startswith("__") else f"{name}_" for name in _names)
    _records(*_in_place)(functools.partial(_calculate_in_place, _function))


@_records("flip")
def _flip(tensor: Any, *arguments: Any, dims: Any = None) -> Any:
    count, given = len(_view(tensor).shape), arguments or dims
    axes = [range(count)[dim] - count + 2 for dim in (given[0] if isinstance(given[0], Sequence) else given)]
    return derive(tensor, "Tensor.flip", flipping(axes), torch.Tensor) if sorted(axes) in ([0], [1], [0, 1]) else None


def flipping(axes: Sequence[int]) -> Change:
    """Axis 0 is that of the rows."""

    def flip(picture: Picture) -> Picture | None:
        trace = functools.reduce(lambda trace, axis: trace.then(Flip(axis)), axes, picture.trace)
        return None if picture.is_patched else Picture(trace, picture.table)

    return flip


@_records("__setitem__")
def _set(tensor: Any, index: Any, value: Any) -> Any:
    """``tensor[:, rows, columns] = value``, which is how erasing steps write."""
    corner, size = _rectangle(view := _view(tensor), index)
    if view.leading or view_of(value):
        return None
    values = torch.empty((view.shape[0], *size), dtype=tensor.dtype, device="cpu")
    try:
        values[...] = value
        block = Block(values.numpy())
    except RuntimeError:
        return None
    return edit(tensor, "Tensor.__setitem__", lambda picture: _pasted(picture, corner, size, block)) or None


def _pasted(picture: Picture, corner: tuple[int, int], size: tuple[int, int], block: Block) -> Picture | None:
    trace, table = picture
    if table.units is None or (trace.mode != "RGB" and table.exact is not table.linear):  # See `Picture.conversion`.
        return None
    return Picture(trace.then(Paste(corner, size, table.units, block)), table)


def padded(tensor: Any, sides: Sides, border: int, fill: Sequence[float], container: type) -> Any:
    """``fill`` has one value, or one for each channel, in the tensor's own units."""
    is_a_clone = border == p.CONSTANT and not any(sides)  # Only that keeps the layout.
    return derive(tensor, "pad", padding(sides, border, fill), container, None if is_a_clone else False)


def padding(sides: Sides, border: int, fill: Sequence[float]) -> Change:
    top, left, bottom, right = sides

    def pad(picture: Picture) -> Picture | None:
        trace, table = picture
        if picture.is_patched or not methods.can_pad(trace, sides, border):
            return None
        levels = _levels_of(table, tuple(fill)) if border == p.CONSTANT else (0, 0, 0)
        padded: Picture | None = Picture(methods.padded(trace, *sides, border, levels or (0, 0, 0)), table)
        if levels is not None or table.dtype != torch.float32:
            return padded if levels else None
        (width, height), values = trace.size, np.array(fill, np.float32).reshape(-1, 1, 1)
        margins = [((0, 0), (top, left + width + right)), ((top + height, 0), (bottom, left + width + right))]
        for corner, size in [*margins, ((top, 0), (height, left)), ((top, left + width), (height, right))]:
            if padded and all(size):
                padded = _pasted(padded, corner, size, Block(np.broadcast_to(values, (len(trace.mode), *size))))
        return padded

    return pad


@functools.lru_cache(64)
def _levels_of(table: ValueTable, fill: tuple[float, ...]) -> tuple[int, ...] | None:
    """A level for each of three planes that has that value, if there are such."""
    found = table.values[:, 0].double() == torch.tensor(fill, dtype=torch.float64, device="cpu")[:, None]
    if len(found) != len(table.values) or not found.any(1).all():
        return None
    return tuple(found.byte().argmax(1).tolist() * 3)[:3]


def _pad(tensor: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    left, right, top, bottom, *others = (*pad, 0, 0)
    if mode != "constant" or any(others) or len(pad) not in (2, 4, 6) or not _view(tensor):
        return None
    return padded(tensor, (top, left, bottom, right), p.CONSTANT, [value or 0], torch.Tensor)


RECORDERS[torch.nn.functional.pad] = _pad


@_records("stack")
def stack(tensors: Any, dim: int = 0) -> Any:
    """None unless some are lazy, and the others are ordinary tensors of the same shape and type."""
    joined = _joined(tensors, 0) if dim == 0 else None
    return joined and lazy_tensor(joined, torch.Tensor, "torch.stack", (len(tensors), *tensors[0].shape[:-3]))


@_records("cat", "concat")
def _cat(tensors: Any, dim: int = 0) -> Any:
    if dim != 0 or tensors[0].ndim < 4 or (joined := _joined(tensors, 1)) is None:
        return None
    return lazy_tensor(joined, torch.Tensor, "torch.cat", (sum(map(len, tensors)), *tensors[0].shape[1:-3]))


def _joined(tensors: Any, first_alike: int) -> Contents | None:
    """The pictures of all the tensors, whose shapes must be the same from the axis ``first_alike`` on."""
    views = list(map(view_of, tensors)) if type(tensors) in (list, tuple) else []
    if not any(views) or not results_are_plain():
        return None
    layouts, pictures = set(), list[Picture | torch.Tensor]()
    for tensor, view in zip(tensors, views):
        if view and (own := view.pictures()):
            layouts.add((view.shape[first_alike:], view.contents.layout[1]))
            pictures += own
        elif not view and is_ordinary(tensor) and tensor.ndim >= 3 and tensor.numel():
            layouts.add((tuple(tensor.shape[first_alike:]), tensor.dtype))
            pictures += tensor.as_subclass(torch.Tensor).clone().reshape(-1, *tensor.shape[-3:])
        else:
            return None
    (shape, dtype), *others = layouts
    return None if others else Contents(pictures, (shape[-3:], dtype), interleaved=False)
