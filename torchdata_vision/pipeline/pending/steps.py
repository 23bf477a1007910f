"""torchvision's steps that would read pixels, and so must be known by class.

While a batch is made, each such object of the user's has a subclass as its class, which records instead if it can.
That reaches it wherever it is held, and neither torchvision nor any other instance is touched.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torchvision.transforms import v2

from ..._compat import torch_internals
from ...planning.rule import alias, is_hooked
from ...transforms.delivery import Delivery
from ...transforms.fixed import Fixed
from . import functionals
from .closing import PIL_FORMS, closed
from .deferral import current
from .images import PendingImage
from .namespaces import names_to_rebind
from .search import objects_within

_CLOSING = {
    *("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "ToDtype", "ConvertImageDtype", "Normalize"),
    *("MaybeToTensor", "MaybePILToTensor"),
}
_users: dict[int, int] = {}  # For each step that has a stand-in's class, by id: the batches that are being made.
_rebound: dict[tuple[int, str], tuple[int, Any]] = {}  # Likewise for a name, with what it meant before.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A worker forked while another thread holds it would wait for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _closing_methods(kind: Any) -> dict[str, Callable[..., Any]]:
    def call(step: Any, *values: Any, **keywords: Any) -> Any:
        result = closed(step, values[0]) if len(values) == 1 and not keywords else None
        return kind.__call__(step, *values, **keywords) if result is None else result

    def transform(step: Any, value: Any, params: Any) -> Any:
        result = closed(step, value)
        return kind.transform(step, value, params) if result is None else result

    return {"__call__": call} | ({"transform": transform} if issubclass(kind, v2.Transform) else {})


def _v2_methods(kind: Any) -> dict[str, Callable[..., Any]]:
    def call_kernel(step: Any, functional: Any, value: Any, *arguments: Any, **keywords: Any) -> Any:
        result = functionals.record(functional.__name__, value, *arguments, **keywords)
        return kind._call_kernel(step, functional, value, *arguments, **keywords) if result is None else result

    return {"_call_kernel": call_kernel}


def _policy_methods(kind: Any) -> dict[str, Callable[..., Any]]:
    def apply(step: Any, image: Any, operation: str, magnitude: float, *arguments: Any, **keywords: Any) -> Any:
        result = functionals.record_of_policy(image, operation, magnitude)
        return result or kind._apply_image_or_video_transform(step, image, operation, magnitude, *arguments, **keywords)

    return {"_apply_image_or_video_transform": apply}


def _v1_methods(kind: Any) -> dict[str, Callable[..., Any]]:
    def forward(step: Any, img: Any) -> Any:
        recordable = isinstance(img, PendingImage) and img.mode in PIL_FORMS
        return (functionals.V1_STEPS[kind] if recordable else kind.forward)(step, img)

    return {"forward": forward}


def _fixed_methods(kind: Any) -> dict[str, Callable[..., Any]]:
    def call(step: Any, image: Any) -> Any:
        deferral = current.get()
        kept = deferral.opener.fixed(step, image) if deferral and deferral.opener else None
        return kind.__call__(step, image) if kept is None else kept

    return {"__call__": call}


def _delivery_methods(kind: Any) -> dict[str, Callable[..., Any]]:
    def converted(step: Any, image: Any) -> Any:
        result = closed(step, image)
        return kind._converted(step, image) if result is None else result

    return {"_converted": converted}


@functools.cache
def _stand_in(kind: type) -> type | None:
    library = kind.__module__.partition(".")[0]
    if library in ("torchvision", "timm") and kind.__name__ in _CLOSING and torch_internals.CAN_DEFER:
        methods = _closing_methods(kind)
    elif library == "torchvision" and issubclass(kind, v2.Transform) and kind.__name__ in functionals.V2_STEPS:
        methods = _v2_methods(kind)
    elif library == "torchvision" and issubclass(kind, v2.Transform) and kind.__name__ in functionals.V2_POLICIES:
        methods = _policy_methods(kind)
    elif kind in functionals.V1_STEPS:
        methods = _v1_methods(kind)
    elif kind is Delivery:
        methods = _delivery_methods(kind)
    elif kind is Fixed:
        methods = _fixed_methods(kind)
    else:
        return None
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "_stands_for": kind, "__slots__": ()}
    stand_in = type(kind.__name__, (kind,), methods | names | {"__reduce_ex__": _as_the_original})
    alias(stand_in, kind)
    return stand_in


def _as_the_original(step: Any, protocol: int) -> tuple[Any, ...]:
    return object.__new__, (step._stands_for,), step.__getstate__()


def _original(step: Any) -> type:
    kind: type = vars(type(step)).get("_stands_for", type(step))
    return kind


@contextlib.contextmanager
def standing_in(holder: Any) -> Iterator[None]:
    """For the steps that ``holder`` holds, however deep inside, and for the functions that its code calls."""
    found = objects_within(holder)
    theirs = [each for each in found if str(type(each).__module__).startswith(("torch", "timm."))]
    steps = [each for each in theirs if _stand_in(_original(each)) and not is_hooked(each)]
    with _lock:
        for step in steps:
            _users[id(step)] = _users.get(id(step), 0) + 1
            object.__setattr__(step, "__class__", _stand_in(_original(step)))
        names = list(names_to_rebind(found))
        for namespace, name, stand_in in names:
            users, meaning = _rebound.get((id(namespace), name), (0, namespace[name]))
            _rebound[id(namespace), name], namespace[name] = (users + 1, meaning), stand_in
    try:
        yield
    finally:
        with _lock:
            for step in steps:
                if users := _users.pop(id(step)) - 1:
                    _users[id(step)] = users
                else:
                    object.__setattr__(step, "__class__", _original(step))
            for namespace, name, stand_in in names:
                users, meaning = _rebound.pop((id(namespace), name))
                if users > 1:
                    _rebound[id(namespace), name] = users - 1, meaning
                elif namespace.get(name) is stand_in:
                    namespace[name] = meaning
