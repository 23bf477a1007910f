"""The result of ``ToTensor`` and its kin in a batch: a tensor with no memory, until anything reads it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torchvision import tv_tensors

from .._compat import tensor_objects
from ..engine.values import as_values
from ..memory.buffers import Layout
from ..ops.form import Stage
from ..ops.tensors import Block, Convert, Paste, converting
from .disguise import Disguise
from .locking import becoming_real
from .recording import current, note_forced
from .trace import Trace

_METADATA = {
    torch.Tensor.requires_grad.__get__,  # type: ignore[attr-defined]
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "device", "is_cpu", "is_nested")),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel", "is_floating_point", "__len__")),
}


@dataclass(eq=False, slots=True, weakref_slot=True)
class Contents:
    """What a lazy tensor will hold. Tensors that would share memory share this, and an edit in place changes it."""

    trace: Trace
    conversion: Convert  # Its form's container is always torch.Tensor.
    interleaved: bool  # Whether torchvision's would keep Pillow's order in memory. ``randn_like`` draws by it.
    views: list[weakref.ref["LazyTensor"]] = field(default_factory=list)
    inference: bool = field(default_factory=torch.is_inference_mode_enabled)  # As when it was made, whoever reads it.

    @property
    def layout(self) -> Layout:
        form, (width, height) = self.conversion.form, self.trace.size
        return (form.image.channels, height, width), form.dtype

    def conversion_with_torchvision_strides(self) -> Convert:
        """The conversion, with the strides that torchvision's tensor would have."""
        form = self.conversion.form
        return converting(form.at(form.output.stage, channels_last=True)) if self.interleaved else self.conversion

    def fill(self, real: torch.Tensor) -> None:
        """Make every view a real one of ``real``, unless another thread has been faster."""
        with becoming_real:
            for reference in self.views:
                if isinstance(view := reference(), LazyTensor):
                    tensor_objects.swap_contents(view, hollow := real.detach())
                    hollow.__class__, hollow.__dict__["real"] = _Replaced, real
                    view.__class__ = view.stands_for
                    del view._contents


class _Replaced(torch.Tensor):
    """What a lazy tensor was. C++ code that holds it, such as TorchScript, goes on using it after it is forced."""

    @classmethod
    def __torch_dispatch__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return func(*_as_real(args), **{name: _as_real(value) for name, value in (kwargs or {}).items()})


def _as_real(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_real, value))
    return vars(value)["real"] if type(value) is _Replaced else value


class _TensorDisguise(Disguise, type(torch.Tensor)):  # type: ignore[misc]
    pass


class LazyTensor(torch.Tensor, metaclass=_TensorDisguise):  # type: ignore[metaclass]
    """It turns into the real tensor in place, so it doesn't matter who holds it, or in what."""

    stands_for: type = torch.Tensor
    _contents: Contents

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            with tensor_objects.as_plain_tensors():
                return func(*args, **kwargs or {})
        force([args, list((kwargs or {}).values())], getattr(func, "__name__", "an operation"))
        return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For the few functions, such as ``torch.tensor``, that pass over ``__torch_function__``."""
        force([args, list((kwargs or {}).values())], str(func))
        return func(*args, **kwargs or {})

    def as_subclass(self, cls: Any) -> Any:
        if (contents := contents_of(self)) and cls in _LAZY_CLASSES and current.get():
            return view_of(contents, cls)
        force(self, "as_subclass")
        return self.as_subclass(cls)

    def clone(self, *arguments: Any, **keywords: Any) -> Any:
        if (contents := contents_of(self)) and not (arguments or keywords) and current.get():
            return lazy_tensor(replace(contents, views=[]), type(self))
        force(self, "clone")
        return self.clone(*arguments, **keywords)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not ((contents := contents_of(self)) and _record_paste(contents, index, value)):
            force(self, "__setitem__")
            self[index] = value


class _LazyImageTensor(LazyTensor, tv_tensors.Image):  # type: ignore[misc]
    stands_for = tv_tensors.Image


_LAZY_CLASSES: dict[type, type[LazyTensor]] = {torch.Tensor: LazyTensor, tv_tensors.Image: _LazyImageTensor}


def lazy_tensor(contents: Contents, container: type) -> LazyTensor:
    """The first tensor of new contents, during a recording. If it is kept, it is made real with its batch."""
    recording = current.get()
    assert recording
    recording.tensors.append(weakref.ref(contents))
    return view_of(contents, container)


def view_of(contents: Contents, container: type) -> LazyTensor:
    tensor: LazyTensor = tensor_objects.without_memory(_LAZY_CLASSES[container], *contents.layout)
    tensor._contents = contents
    contents.views.append(weakref.ref(tensor))
    return tensor


def contents_of(value: Any) -> Contents | None:
    """None unless it is a lazy tensor."""
    return value.__dict__.get("_contents") if isinstance(value, LazyTensor) else None


def force(value: Any, call: str) -> None:
    """Make a lazy tensor real now, or those in lists and tuples. ``call`` is the name of what needs their pixels."""
    if isinstance(value, list | tuple):
        for each in value:
            force(each, call)
    elif contents := contents_of(value):
        _realize(contents, call)
    elif isinstance(value, LazyTensor):
        with becoming_real:
            if isinstance(value, LazyTensor):  # A real tensor that got the class from ``as_subclass(type(lazy))``.
                tensor_objects.swap_contents(value, tensor_objects.plain_view(value))
                value.__class__ = value.stands_for


def _realize(contents: Contents, call: str) -> None:
    note_forced(f"Tensor.{call}")
    pictures, conversion = contents.trace.open_alone(), contents.conversion_with_torchvision_strides()
    pictures.ops.add(conversion)
    with torch.inference_mode(contents.inference), torch.no_grad():
        (value,) = as_values(pictures, conversion, pictures.images.info)
        if isinstance(value, Exception):
            raise value
        contents.fill(value)


def _record_paste(contents: Contents, index: Any, value: Any) -> bool:
    """Record ``tensor[:, rows, columns] = value``, which is how erasing steps write. False for any other assignment."""
    (channels, height, width), dtype = contents.layout
    form, recording = contents.conversion.form, current.get()
    if not (recording and type(index) is tuple and len(index) == 3 and form.output.stage <= Stage.PATCHED):
        return False
    planes, down, across = slice(None) if index[0] is ... else index[0], index[1], index[2]
    if not (type(planes) is slice and type(down) is slice and type(across) is slice and planes == slice(None)):
        return False
    try:
        rows, columns = range(height)[down], range(width)[across]
        values = torch.empty((channels, len(rows), len(columns)), dtype=dtype, device="cpu")
        values[...] = value
        block = Block(values.numpy())
    except (TypeError, ValueError, IndexError, RuntimeError):  # torch has the last word on arguments.
        return False
    if rows.step != 1 or columns.step != 1:
        return False
    paste = Paste((rows.start, columns.start), (len(rows), len(columns)), form.image, block)
    contents.trace, contents.conversion = contents.trace.then(paste), converting(form.at(Stage.PATCHED))
    recording.note_recorded("Tensor.__setitem__")
    return True
