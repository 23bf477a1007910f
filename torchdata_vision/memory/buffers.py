"""Memory for batches, and its way from a worker to the training loop."""

import contextlib
import errno
import math
import sys
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._compat import torch_internals
from ..kernels.parameters import Bytes
from . import pool, storages
from .regions import ALIGNMENT, Region

Layout = tuple[tuple[int, ...], torch.dtype]

_RECYCLED = 1 << 20  # Below this, malloc reuses private memory well enough.
_MOST_LENT = 16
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


def _shared(nbytes: int) -> Region | None:
    try:
        return own.claim(nbytes) if torch_internals.AVAILABLE and (own := pool.own_pool()) else None
    except OSError:  # Out of descriptors or address space.
        return None


def pool_obstacle() -> str | None:
    """Why workers' batches take torch's ordinary, slower route here; None if they are recycled."""
    if sys.platform != "linux":
        return "it needs Linux"
    if not torch_internals.AVAILABLE:
        return f"the internals of torch {torch.__version__} aren't those that it knows"
    try:
        (pool.own_pool() or pool.create()).probe()
    except OSError as error:
        hint = "; lift the limit on file size (ulimit -f)" if error.errno == errno.EFBIG else ""
        return f"this system refuses a memfd, /proc/self/fd or a lock on them ({error}){hint}"
    return None


def may_lend() -> bool:
    """Whether users' code may be given tensors in the pool. Code that keeps them all soon gets no more."""
    return torch_internals.AVAILABLE and (own := pool.own_pool()) is not None and own.held() < _MOST_LENT


def allocate(layouts: Sequence[Layout], *, outgoing: bool) -> list[torch.Tensor]:
    """Uninitialised tensors, each with a storage of its own. ``outgoing`` ones will leave a worker."""
    outgoing = (in_worker := get_worker_info() is not None) and outgoing
    if outgoing and torch_internals.AVAILABLE:
        storages.send_by_our_routes()
    spans, total = [], 0
    for shape, dtype in layouts:
        size = math.prod(shape) * dtype.itemsize
        spans.append((total, size))
        total += size + -size % ALIGNMENT
    if total <= (storages.SMALL if outgoing else _RECYCLED):
        return [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in layouts]
    if not outgoing:
        if in_worker and torch_internals.AVAILABLE:
            storages.expect_restacking(spans[0][1])
        memory = _private(total)
        return [_tensor(storages.private(memory[at : at + size]), *each) for each, (at, size) in zip(layouts, spans)]
    if region := _shared(total):
        return [_tensor(storages.shared(region, *span), *each) for each, span in zip(layouts, spans)]
    # Shared now, not in the queue's thread, where a failure would hang the loop.
    return [torch.empty(shape, dtype=dtype, device="cpu").share_memory_() for shape, dtype in layouts]


def channels_last(blank: torch.Tensor) -> torch.Tensor:
    """A fresh N×C×H×W tensor's memory, laid out with the channels last."""
    count, channels, height, width = blank.shape
    return blank.view(count, height, width, channels).permute(0, 3, 1, 2)


def _tensor(storage: torch.UntypedStorage, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    tensor.set_(storage, 0, shape)  # type: ignore[call-overload]
    return tensor
