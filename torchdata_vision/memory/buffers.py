"""Allocates the tensors of a batch, in memory that is recycled once the batch is no longer used."""

import contextlib
import errno
import math
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from .._compat.storages import can_customize
from ..kernels.parameters import Bytes
from . import pool, storages
from .regions import ALIGNMENT

Layout = tuple[tuple[int, ...], torch.dtype]  # The shape and type of one tensor.

_RECYCLED = 1 << 20  # Below this, malloc reuses private memory well enough.
_MOST_LENT = 16  # Slots of the pool that users' code in one process may hold.
_spares: deque[Bytes] = deque(maxlen=3)


def _private(nbytes: int) -> Bytes:
    """Return memory of this process, which is kept for a later batch once every view of it is gone."""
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


def pool_obstacle() -> str | None:
    """Why workers' batches take torch's ordinary, slower route here; None if they are recycled."""
    if sys.platform != "linux":
        return "it needs Linux"
    if not can_customize():
        return f"the internals of torch {torch.__version__} aren't those that it knows"
    try:
        (pool.own_pool() or pool.create()).probe()
    except OSError as error:
        hint = "; lift the limit on file size (ulimit -f)" if error.errno == errno.EFBIG else ""
        return f"this system refuses a memfd, /proc/self/fd or a lock on them ({error}){hint}"
    return None


def may_lend() -> bool:
    """Whether users' code may be given tensors in the pool. Code that keeps them all soon gets no more."""
    return (own := pool.own_pool()) is not None and own.held() < _MOST_LENT


def allocate(layouts: Sequence[Layout], *, outgoing: bool) -> list[torch.Tensor]:
    """Return an uninitialised, contiguous CPU tensor for each layout. Each has a storage of its own.

    The caller owns them. Their memory, which is one piece, is reused only after every view of all of them is gone.

    Args:
        outgoing: Whether they will be sent from a worker to the training loop. If so, they lie in shared memory and
            travel without a copy. Outside a worker it has no effect.
    """
    in_worker, recycles = get_worker_info() is not None, can_customize()
    spans, total = [], 0  # The start and size of each, in bytes.
    for shape, dtype in layouts:
        size = math.prod(shape) * dtype.itemsize
        spans.append((total, size))
        total += size + -size % ALIGNMENT
    if in_worker and outgoing:
        if recycles:
            storages.install_reducer()
        if total <= storages.SMALL:
            return ordinary(layouts)
        if region := pool.claim(total):
            return [_tensor(storages.shared(region, *span), *each) for each, span in zip(layouts, spans)]
        # Shared now, not in the queue's thread, where a failure would hang the loop.
        return [tensor.share_memory_() for tensor in ordinary(layouts)]
    if total <= _RECYCLED or not recycles:
        return ordinary(layouts)
    if in_worker:
        storages.expect_restacking(spans[0][1])
    memory = _private(total)
    return [_tensor(storages.private(memory[at : at + size]), *each) for each, (at, size) in zip(layouts, spans)]


def channels_last(blank: torch.Tensor) -> torch.Tensor:
    """Return a view of an uninitialised, contiguous N×C×H×W tensor that has the same shape and the channels last."""
    count, channels, height, width = blank.shape
    return blank.view(count, height, width, channels).permute(0, 3, 1, 2)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """A view of the tensor. NumPy has no bfloat16, so int16 holds its bits."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def ordinary(layouts: Sequence[Layout]) -> list[torch.Tensor]:
    """Return an uninitialised CPU tensor for each layout, in memory of its own from torch's allocator."""
    return [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in layouts]


def _tensor(storage: torch.UntypedStorage, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    tensor.set_(storage, 0, shape)  # type: ignore[call-overload]
    return tensor
