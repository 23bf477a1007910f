"""The hook on DataLoader's fetchers, whose ``fetch`` spans a batch: the data set's code and the ``collate_fn``."""

import functools
from collections.abc import Callable
from typing import Any, Literal

from .._compat import fetchers
from .hook import Hook

Fetch = Callable[[Any, Any], Any]  # From a fetcher and a batch's indices to the batch.
Layer = Callable[[Fetch, Any, Any], Any]  # The same, given the way to the batch that it wraps.
User = Literal["data sets", "switch", "device"]

_OUTWARDS: tuple[User, ...] = "data sets", "switch", "device"
_layers: dict[User, Layer] = {}
_hooks: list[Hook] = []


def _layered(original: Fetch) -> Fetch:
    @functools.wraps(original)
    def fetch(fetcher: Any, possibly_batched_index: Any) -> Any:
        inner = original
        for user in _OUTWARDS:
            if layer := _layers.get(user):
                inner = functools.partial(layer, inner)
        return inner(fetcher, possibly_batched_index)

    return fetch


def add_layer(user: User, layer: Layer) -> None:
    """From now on, every DataLoader's batches pass through ``layer``. It replaces any that this user had added."""
    _layers[user] = layer
    if not _hooks:
        _hooks.extend(Hook(kind, "fetch", _layered) for kind in fetchers.fetcher_classes())
        for hook in _hooks:
            hook.put_in()


def remove_layer(user: User) -> None:
    """Once no layer is left, torch has its own methods back."""
    _layers.pop(user, None)
    while _hooks and not _layers:
        _hooks.pop().take_out()
