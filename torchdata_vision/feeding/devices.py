"""Copies batches to a device, on a stream of their own where it has streams."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..memory.narrowed import Narrowed
from ..memory.nests import map_leaves, moves_itself

_WITH_STREAMS = "cuda", "xpu"  # Only these have ``record_stream``. Apple's also lacks pinned memory.


def checked_device(device: torch.device | str | int) -> torch.device:
    """Raises ValueError if this machine has none of that kind. It starts no driver, which would break forked ranks."""
    device, accelerator = torch.device(device), usable_accelerator()
    if device.type not in ("cpu", "meta", accelerator):
        remedy = f'Pass "{accelerator}" or "cpu".' if accelerator else 'Pass "cpu", or check the driver and the build.'
        raise ValueError(f"device is {device}, but torch {torch.__version__} finds no such device. {remedy}")
    return device


def usable_accelerator() -> str | None:
    """The kind that this machine has. ``is_available`` would start CUDA, which a forked rank then can't use."""
    accelerator = torch.accelerator.current_accelerator()
    return accelerator.type if accelerator and torch.accelerator.device_count() > 0 else None


@functools.cache
def _side_stream(device: torch.device) -> torch.Stream:
    """One for all passes, since the allocator keeps memory for each stream apart."""
    return torch.Stream(device)


class Sent(NamedTuple):
    """A batch whose copies may still be running."""

    batch: Any
    copies: list[torch.Tensor]


class Transfer:
    """Takes one pass's batches to a device. Without an index, that is the current one when the pass begins."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, None
        if device.type in _WITH_STREAMS:
            index = torch.accelerator.current_device_index() if device.index is None else device.index
            self._device = torch.device(device.type, index)
            self._stream = _side_stream(self._device)

    def on_the_device(self) -> contextlib.AbstractContextManager[Any]:
        """Makes it the current one. DataLoader's pinning thread would otherwise open the first GPU too."""
        return contextlib.nullcontext() if self._stream is None else torch.accelerator.device_index(self._device.index)

    def send(self, batch: Any) -> Sent:
        """Start to copy the batch's CPU tensors. Any thread may call it.

        Without streams it leaves all to `receive`: Apple's device must not be used from two threads.
        """
        copies: list[torch.Tensor] = []
        if self._stream is None:
            return Sent(batch, copies)

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            # torch reuses pinned memory only after the copies from it have ended. Other memory may be reused at once.
            copies.append(tensor.to(self._device, non_blocking=tensor.is_pinned()))
            return copies[-1]

        def send_leaf(leaf: Any) -> Any:
            if isinstance(leaf, Narrowed):
                return leaf.moved(copy)
            is_dense = isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.layout == torch.strided
            return copy(leaf) if is_dense and not (leaf.is_nested or leaf.requires_grad) else leaf

        with self.on_the_device(), _current(self._stream):
            return Sent(map_leaves(send_leaf, batch, _is_leaf), copies)

    def receive(self, sent: Sent) -> Any:
        """The finished batch, for use on this thread's current stream. Call it before the next `send`."""
        if self._stream is not None:
            current = torch.accelerator.current_stream(self._device)
            current.wait_stream(self._stream)
            for tensor in sent.copies:  # Or a later copy could get its memory while this stream still reads it.
                tensor.record_stream(current)
        return map_leaves(self._finished, sent.batch, _is_leaf)

    def _finished(self, leaf: Any) -> Any:
        """Whatever `send` has left is moved now, by its own method."""
        if isinstance(leaf, Narrowed):
            return leaf.moved(lambda tensor: tensor.to(self._device)).widen()
        moved = leaf.to(self._device) if moves_itself(leaf) else None
        return leaf if moved is None else moved


def _is_leaf(value: Any) -> bool:
    return isinstance(value, Narrowed) or moves_itself(value)


@contextlib.contextmanager
def _current(stream: torch.Stream) -> Iterator[None]:
    """``with stream`` keeps its state in the stream, which threads share."""
    before = torch.accelerator.current_stream()
    torch.accelerator.set_stream(stream)
    try:
        yield
    finally:
        torch.accelerator.set_stream(before)
