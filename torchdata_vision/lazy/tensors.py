"""The result of ``ToTensor`` and its kin in a batch: a tensor with no memory, until anything reads it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torchvision import tv_tensors

from .._compat import tensor_objects
from ..memory import buffers
from .contents import Contents, View, jobs_for
from .disguise import Disguise
from .jobs import Picture, run_jobs
from .locking import becoming_real
from .recording import Recording, current, note_forced
from .trace import raise_it

# For a function of torch: what records it. That takes its arguments, and gives None if it needs pixels after all.
RECORDERS: dict[Callable[..., Any], Callable[..., Any]] = {}

_AS_GOOD_AS_A_BATCH = 16  # So many pictures, realized together, count as fused.
_PROPERTIES = (
    "shape",
    "dtype",
    "ndim",
    "device",
    "layout",
    "requires_grad",
    "is_cpu",
    "is_cuda",
    "is_nested",
    "is_quantized",
)
_METHODS = "size", "dim", "ndimension", "numel", "element_size", "is_floating_point", "is_complex", "__len__"
_METADATA = {
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(torch.Tensor, name) for name in _METHODS),
    torch.is_floating_point,
    torch.numel,
}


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


class LazyTensor(torch.Tensor):
    """It turns into the real tensor in place, so it doesn't matter who holds it, or in what."""

    stands_for: type
    _view: View

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _METADATA:
            with tensor_objects.as_plain_tensors():
                return func(*args, **kwargs)
        if (record := RECORDERS.get(func)) and current.get():
            try:
                if (result := record(*args, **kwargs)) is not None:
                    return result
            except (TypeError, ValueError, LookupError):  # torch has the last word on arguments.
                pass
        force([args, list(kwargs.values())], getattr(func, "__name__", "an operation"))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For the few functions, such as ``torch.tensor``, that pass over ``__torch_function__``."""
        force([args, list((kwargs or {}).values())], str(func))
        return func(*args, **kwargs or {})

    def as_subclass(self, cls: Any) -> Any:
        if (view := view_of(self)) and cls in _LAZY_CLASSES and current.get():
            return showing(view, cls)
        force(self, "as_subclass")
        return self.as_subclass(cls)


# Neither derives from the other. torchvision would find a plain tensor's kernels among an image's base classes.


class _LazyPlainTensor(LazyTensor, metaclass=_TensorDisguise):  # type: ignore[metaclass]
    stands_for = torch.Tensor


class _LazyImageTensor(LazyTensor, tv_tensors.Image, metaclass=_TensorDisguise):  # type: ignore[misc]
    stands_for = tv_tensors.Image

    @staticmethod
    def wrap(wrappee: torch.Tensor, like: Any, **_: Any) -> torch.Tensor:
        """``tv_tensors.wrap`` looks for this. Without it, a real result would be given this class."""
        image: torch.Tensor = wrappee.as_subclass(tv_tensors.Image)
        return image


_LAZY_CLASSES: dict[type, type[LazyTensor]] = {torch.Tensor: _LazyPlainTensor, tv_tensors.Image: _LazyImageTensor}


def lazy_tensor(contents: Contents, container: type, call: str, leading: tuple[int, ...] = ()) -> LazyTensor:
    """The result of a recorded ``call``, with contents of its own. If it is kept, it is made real with its batch."""
    recording = current.get()
    assert recording
    recording.tensors.append(weakref.ref(contents))
    recording.note_recorded(call)
    return showing(View(contents, 0, leading), container)


def showing(view: View, container: type) -> LazyTensor:
    """A new tensor on contents that exist already."""
    tensor: LazyTensor = tensor_objects.without_memory(_LAZY_CLASSES[container], view.shape, view.contents.layout[1])
    tensor._view = view
    view.contents.tensors.append(weakref.ref(tensor))
    return tensor


def view_of(value: Any) -> View | None:
    """None unless it is a lazy tensor."""
    return value.__dict__.get("_view") if isinstance(value, LazyTensor) else None


def picture_of(value: Any) -> Picture | None:
    """None unless it is a lazy C×H×W tensor."""
    pictures = view.pictures() if (view := view_of(value)) and not view.leading else None
    return pictures[0] if pictures else None


def still_lazy(recording: Recording) -> list[Contents]:
    """The recording's contents that some lazy tensor shows."""
    alive = (contents for reference in recording.tensors if (contents := reference()))
    return [contents for contents in alive if any(view_of(tensor()) for tensor in contents.tensors)]


def fill(contents: Contents, real: torch.Tensor) -> None:
    """Make every tensor on the contents a real view of ``real``, unless another thread has been faster."""
    with becoming_real:
        for reference in contents.tensors:
            if view := view_of(tensor := reference()):
                assert tensor is not None
                part = view.of_real(real)
                tensor_objects.swap_contents(tensor, hollow := part.detach())
                hollow.__class__, hollow.__dict__["real"] = _Replaced, part
                tensor.__class__ = tensor.stands_for
                del tensor._view


def force(value: Any, call: str) -> None:
    """Make a lazy tensor real now, or those in lists and tuples. ``call`` is the name of what needs their pixels."""
    if wanted := _contents_in(value):
        realize_early(list(dict.fromkeys(wanted)), f"Tensor.{call}")


def _contents_in(value: Any) -> list[Contents]:
    if isinstance(value, list | tuple):
        return [contents for each in value for contents in _contents_in(each)]
    if view := view_of(value):
        return [view.contents]
    if isinstance(value, LazyTensor):
        with becoming_real:
            if isinstance(value, LazyTensor):  # A real tensor that got the class from ``as_subclass(type(lazy))``.
                tensor_objects.swap_contents(value, tensor_objects.plain_view(value))
                value.__class__ = value.stands_for
    return []


def realize_early(wanted: Sequence[Contents], call: str) -> None:
    """Give these contents their memory before their batch is complete."""
    recording = current.get() or Recording()
    wanted = [*wanted, *_wanted_next(recording, wanted)]
    pictures = [each for contents in wanted for each in contents.pictures if isinstance(each, Picture)]
    if len(pictures) >= _AS_GOOD_AS_A_BATCH:
        recording.finished += len(pictures)
    else:
        note_forced(call, len(pictures))
        for picture in pictures:
            picture.trace.prepare_to_force()
    with torch.inference_mode(wanted[0].inference), torch.no_grad():
        jobs, reals = jobs_for(wanted, functools.partial(_allocate, len(pictures) > 1), stock_strides=True, exact=True)
        run_jobs(jobs, raise_it, recording.threads)
        for contents, real in zip(wanted, reals):
            fill(contents, real)


def _wanted_next(recording: Recording, wanted: Sequence[Contents]) -> list[Contents]:
    """Code that asks for one sample's pixels after another's, and records nothing between, is collating them all."""
    (origin, table), before = _kind_of(wanted[0]), recording.last_forced
    recording.last_forced = len(recording.tensors), id(origin)
    if before is None or before[0] != len(recording.tensors) or before[1] == id(origin):
        return []
    others = (each for each in still_lazy(recording) if each not in wanted and each.inference == wanted[0].inference)
    return [each for each in others if _kind_of(each)[1] is table]


def _kind_of(contents: Contents) -> tuple[Any, Any]:
    first = contents.pictures[0]
    return (first.trace.origin, first.table) if isinstance(first, Picture) else (None, None)


def _allocate(may_be_sent: bool, layouts: list[buffers.Layout]) -> list[torch.Tensor]:
    if may_be_sent and buffers.may_lend():
        return buffers.allocate(layouts, outgoing=True)
    return buffers.ordinary(layouts)
