"""Tensors that have no memory yet, and get it in place."""

import importlib
from typing import Any

import torch

from .assumptions import assumption

_CPU = torch.device("cpu")
_NO_MEMORY = (
    "This tensor's pixels are made with the rest of its batch, and native code has asked for them before that."
    " Pass it tensor.contiguous(), which has them."
)


def without_memory(kind: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    """A tensor of this subclass, whose ``__torch_dispatch__`` gets every operation on it.

    Native code that takes its pointer past the dispatcher gets an error, and never a crash.
    """
    tensor = torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=_CPU)
    torch._C._set_storage_access_error_msg(tensor, _NO_MEMORY)
    return tensor


def swap_contents(one: torch.Tensor, other: torch.Tensor) -> None:
    """The heart of ``torch.utils.swap_tensors``, which itself refuses a tensor that is weakly referred to."""
    torch._C._swap_tensor_impl(one, other)


def as_plain_tensors() -> Any:
    """A context in which subclasses' ``__torch_function__`` is passed over."""
    return torch._C.DisableTorchFunctionSubclass()


def plain_view(tensor: torch.Tensor) -> torch.Tensor:
    """A ``torch.Tensor`` on the memory of a subclass's instance, made without asking the subclass."""
    with as_plain_tensors(), torch._C._DisableTorchDispatch():
        return tensor.detach()


def start_of_compiled_code() -> tuple[dict[str, Any], str]:
    """Where ``torch.compile`` looks up a function that it calls on each entry. The argument is None if it is off."""
    return vars(importlib.import_module("torch._dynamo.eval_frame")), "_callback_from_stance"


class _Probe(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *arguments: Any, **keywords: Any) -> Any:
        return NotImplemented


@assumption(f"torch {torch.__version__}", "the recording of ToTensor and Normalize")
def can_be_lazy() -> bool:
    """A tensor without memory knows its shape, refuses its pointer, and can take over another's contents."""
    namespace, name = start_of_compiled_code()
    if name not in namespace or plain_view(torch.ones(1, device=_CPU).as_subclass(_Probe)).item() != 1:
        return False
    tensor = without_memory(_Probe, (2, 3), torch.uint8)
    with as_plain_tensors():
        try:
            tensor.data_ptr()
        except RuntimeError:
            shape, tensor.__class__ = tensor.shape, torch.Tensor
            swap_contents(tensor, torch.ones(2, 3, dtype=torch.uint8, device=_CPU))
            return bool(shape == (2, 3) and tensor.tolist() == [[1] * 3] * 2)
    return False
