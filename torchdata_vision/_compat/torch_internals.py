"""Every use of torch's internals. Where one has moved, batches take torch's ordinary route: slower, never wrong."""

import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any

import torch
from torch.utils.data import Subset, default_collate
from torchvision import tv_tensors

try:
    from torch.utils._pytree import register_pytree_node
    from torch.utils.data._utils.collate import collate, collate_tensor_fn, default_collate_fn_map
    from torch.utils.data._utils.fetch import _MapDatasetFetcher

    _FETCH, _SUBSET = _MapDatasetFetcher.fetch.__code__, Subset.__getitems__.__code__
    _reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    AVAILABLE = torch.UntypedStorage in _reducers
except (ImportError, AttributeError):
    AVAILABLE = False

CAN_DEFER = hasattr(torch._C, "_swap_tensor_impl") and hasattr(torch.Tensor, "_make_wrapper_subclass")
_refuse_data_pointer = getattr(torch._C, "_set_throw_on_mutable_data_ptr", lambda tensor: None)

Rules = dict[Any, Any]  # A ``collate_fn_map``: how each type is collated.

_IN_SAMPLES = frozenset({tuple, tv_tensors.Image, tv_tensors.Mask})
_KNOWN, _CPU = ("torch.", "torchdata_vision."), torch.device("cpu")
_our_reducer: object = None


def feeds_default_collate() -> bool:
    """Whether the caller's result goes straight to DataLoader's own collation, unseen by users' code."""
    if not AVAILABLE or default_collate_fn_map.get(torch.Tensor) is not collate_tensor_fn:
        return False
    if not _IN_SAMPLES.isdisjoint(default_collate_fn_map):  # The user has registered a rule for them.
        return False
    frame: FrameType | None = sys._getframe(1).f_back
    while frame and frame.f_code is _SUBSET:
        frame = frame.f_back
    if frame is None or frame.f_code is not _FETCH:
        return False
    return getattr(frame.f_locals.get("self"), "collate_fn", None) is default_collate


def has_only_known_rules() -> bool:
    """Whether ``default_collate`` runs no rule of the user's, which might look at what it has stacked."""
    return all(str(getattr(rule, "__module__", "")).startswith(_KNOWN) for rule in default_collate_fn_map.values())


def hollow(kind: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    """A tensor without memory. Every operation on it reaches its class's ``__torch_dispatch__``."""
    tensor = torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=_CPU)
    _refuse_data_pointer(tensor)  # C++ that takes the pointer unasked, as to_dlpack does, would crash on it.
    return tensor


def swap_contents(one: torch.Tensor, other: torch.Tensor) -> None:
    """The heart of ``torch.utils.swap_tensors``, which refuses a tensor that is weakly referred to."""
    torch._C._swap_tensor_impl(one, other)


def plain_tensors() -> Any:
    """A context in which subclasses' ``__torch_function__`` is passed over."""
    return torch._C.DisableTorchFunctionSubclass()


def register_collation(kind: type, function: Callable[[list[Any], Rules | None], Any]) -> None:
    if AVAILABLE:
        default_collate_fn_map[kind] = lambda batch, *, collate_fn_map=None: function(batch, collate_fn_map)


def collate_with(
    batch: list[Any], rules: Rules | None, stack: Callable[[list[torch.Tensor]], torch.Tensor | None]
) -> Any:
    """Collate by ``rules``, or else as ``default_collate`` does, with tensors offered to ``stack`` first."""
    rules = rules or default_collate_fn_map
    if rules.get(torch.Tensor) is not collate_tensor_fn:
        return collate(batch, collate_fn_map=rules)

    def tensors(column: list[torch.Tensor], **options: Any) -> Any:
        stacked = stack(column)
        return collate_tensor_fn(column, **options) if stacked is None else stacked

    return collate(batch, collate_fn_map={**rules, torch.Tensor: tensors})


def register_as_tuple(kind: type) -> None:
    """Let torchvision's steps look inside a subclass of tuple, as they do inside a tuple."""
    if AVAILABLE:
        register_pytree_node(kind, lambda items: (list(items), None), lambda items, _: tuple(items))


def register_as_leaf(kind: type, shown: Callable[[Any], Any], restored: Callable[[Any], Any]) -> None:
    """Let torchvision's steps see ``shown(value)`` in place of such a value, and return ``restored(result)``."""
    if AVAILABLE:
        register_pytree_node(kind, lambda value: ([shown(value)], None), lambda leaves, _: restored(*leaves))


def send_storages_with(reduce: Callable[[torch.UntypedStorage], Any]) -> None:
    """Offer ``reduce`` every storage that this process sends to another. Every view pickles its storage."""
    global _our_reducer
    if (others := _reducers[torch.UntypedStorage]) is not _our_reducer:
        _our_reducer = _reducers[torch.UntypedStorage] = lambda storage: reduce(storage) or others(storage)
