"""The result of ``ToTensor`` and its kin on a pending image: a tensor with no memory, until anything reads it."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torchvision import tv_tensors

from ..._compat import torch_internals
from ...memory.buffers import Layout
from ...planning.form import Form
from ...planning.plan import Segment
from ...reading.layers import Pictures
from ..rendering import Rendering
from .deferral import Deferral, Disguise, note_forcing
from .pictures import Picture

_METADATA = {
    torch.Tensor.requires_grad.__get__,  # type: ignore[attr-defined]
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "device", "is_cpu", "is_nested")),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel", "is_floating_point", "__len__")),
}


class _TensorDisguise(Disguise, type(torch.Tensor)):  # type: ignore[misc]
    pass


def _force_all(values: Any, why: str) -> None:
    for value in values:
        if isinstance(value, PendingTensor):
            value.force(why)
        elif isinstance(value, list | tuple):
            _force_all(value, why)


class PendingTensor(torch.Tensor, metaclass=_TensorDisguise):  # type: ignore[metaclass]
    """It turns into the real tensor in place, so it doesn't matter who holds it, or in what."""

    stands_for: type = torch.Tensor
    _picture: Picture
    _form: Form
    _interleaved: bool  # Whether torchvision's would keep Pillow's order in memory. ``randn_like`` draws by it.

    def form_as_torchvisions(self) -> Form:
        return self._form.at(self._form.output.stage, channels_last=True) if self._interleaved else self._form

    def force(self, why: str) -> None:
        note_forcing(f"Tensor.{why}")
        chunk, form = self._picture.alone(), self.form_as_torchvisions()
        (value,) = Rendering(chunk.before(segment_of(form)), Pictures(chunk.layer), None).values()
        if isinstance(value, Exception):
            raise value
        self.fill(value)

    def fill(self, real: torch.Tensor) -> None:
        """Take over ``real``, which must not be used again."""
        del self._picture, self._form, self._interleaved
        self.__class__ = self.stands_for
        torch_internals.swap_contents(self, real)

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            with torch_internals.plain_tensors():
                return func(*args, **kwargs or {})
        _force_all([args, list((kwargs or {}).values())], getattr(func, "__name__", "an operation"))
        return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For the few functions, such as ``torch.tensor``, that pass over ``__torch_function__``."""
        _force_all([args, list((kwargs or {}).values())], str(func))
        return func(*args, **kwargs or {})

    def as_subclass(self, cls: Any) -> Any:
        self.force("as_subclass")
        return self.as_subclass(cls)


class _PendingImageTensor(PendingTensor, tv_tensors.Image):  # type: ignore[misc]
    stands_for = tv_tensors.Image


def segment_of(form: Form) -> Segment:
    return Segment(0, 0, form, [])


def layout_of(form: Form, size: tuple[int, int]) -> Layout:
    return (form.image.channels, size[1], size[0]), form.dtype


def pending_tensor(picture: Picture, form: Form, interleaved: bool, deferral: Deferral) -> PendingTensor:
    kind = PendingTensor if form.image.container is torch.Tensor else _PendingImageTensor
    tensor: PendingTensor = torch_internals.hollow(kind, *layout_of(form, picture.size))
    tensor._picture, tensor._form, tensor._interleaved = picture, form, interleaved
    deferral.tensors.append(weakref.ref(tensor))
    return tensor
