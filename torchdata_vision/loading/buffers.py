"""Memory for batches, and its way from a worker to the training loop."""

import contextlib
import ctypes
import itertools
import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ..kernels.parameters import Bytes
from . import pool, torch_internals

Layout = tuple[tuple[int, ...], torch.dtype]

_SMALL = 1 << 16  # Up to this many bytes travel by value, so that keeping labels keeps no descriptor or slot.
_RECYCLED = 1 << 20  # Below this, malloc reuses private memory well enough.
_ALIGNMENT = 64
_spares: deque[Bytes] = deque(maxlen=3)


def _private(nbytes: int) -> Bytes:
    """Private memory that is kept for the next batch once every view of it is gone."""
    block = None
    for _ in range(len(_spares)):
        with contextlib.suppress(IndexError):  # Another thread was faster.
            block = _spares.popleft()
            if nbytes <= len(block) <= 2 * nbytes:
                break
            _spares.append(block)
        block = None
    if block is None:
        block = torch.empty(nbytes, dtype=torch.uint8, device="cpu").numpy()
    memory = np.frombuffer(block.data, np.uint8, nbytes)  # Through a memoryview, or views would skip it.
    weakref.finalize(memory, _spares.append, block).atexit = False
    return memory


def _shared(nbytes: int) -> Bytes | None:
    if torch_internals.AVAILABLE and (own := pool.own_pool()):
        with contextlib.suppress(OSError):  # No /proc, no such locks, or out of descriptors.
            return own.claim(nbytes)
    return None


def allocate(layouts: Sequence[Layout], *, outgoing: bool) -> list[torch.Tensor]:
    """Uninitialised tensors, each with a storage of its own. ``outgoing`` ones will leave a worker."""
    outgoing = outgoing and get_worker_info() is not None
    if outgoing and torch_internals.AVAILABLE:
        torch_internals.send_storages_with(_reduce)
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layouts]
    *offsets, total = itertools.accumulate((-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes), initial=0)
    if total <= (_SMALL if outgoing else _RECYCLED):
        return [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in layouts]
    memory = _shared(total) if outgoing else _private(total)
    if memory is None:  # Shared now, not in the queue's thread, where a failure would hang the loop.
        return [torch.empty(shape, dtype=dtype, device="cpu").share_memory_() for shape, dtype in layouts]
    return [_tensor(memory[at : at + size], *layout) for layout, at, size in zip(layouts, offsets, sizes)]


def _tensor(memory: Bytes, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    tensor.set_(_storage(memory), 0, shape)  # type: ignore[call-overload]
    return tensor


def _storage(memory: Bytes) -> Any:
    return torch.from_numpy(memory).untyped_storage()


def _reduce(storage: torch.UntypedStorage) -> Any:
    """Runs in the queue's thread, where an exception would hang the loop: it makes no system call."""
    worker, nbytes = get_worker_info(), storage.nbytes()
    if worker is None or storage.device.type != "cpu" or not nbytes or storage.is_shared():
        return None
    if nbytes <= _SMALL:
        return _from_value, (ctypes.string_at(storage.data_ptr(), nbytes),)
    # DataLoader itself holds up to two batches a worker while it puts them in order.
    own, hoard = pool.own_pool(), 2 * worker.num_workers + 6
    ticket = own and own.ticket(storage.data_ptr(), nbytes, hoard)
    return (_from_ticket, (ticket,)) if ticket else None


def _from_value(data: bytes) -> Any:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).clone().untyped_storage()


def _from_ticket(ticket: pool.Ticket) -> Any:
    return _storage(pool.redeem(ticket))
