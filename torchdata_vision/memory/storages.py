"""Torch storages on recycled memory, and how they travel between processes.

To users, one that comes from a worker behaves as that of a stock worker's batch: it is shared already, so it never
moves. Call these functions only if ``_compat.storages.can_customize()`` is true.
"""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._compat import storages as torch_storages
from .._compat.storages import Reduction
from ..kernels.parameters import Bytes
from . import copies, pool
from .regions import ALIGNMENT, Region

SMALL = 1 << 16  # Up to this many bytes leave a worker by value, so that keeping labels keeps no slot.

_restacked_bytes = 0


class _Place(NamedTuple):
    region: Region
    start: int  # In bytes.


class _Staged(NamedTuple):
    """The room into which an ordinary storage is copied when it is sent. None once it has been."""

    place: _Place | None
    nbytes: int = 0


def private(memory: Bytes) -> torch.UntypedStorage:
    """Return a storage on ``memory``. It keeps that alive even if torch moves it, since NumPy views may remain."""
    storage = torch.from_numpy(memory).untyped_storage()
    torch_storages.attach(storage, memory)
    return storage


def shared(region: Region, start: int, nbytes: int) -> torch.UntypedStorage:
    """Return a storage on some bytes of a region. It keeps the region alive, and is sent on without a copy."""
    storage = torch.from_numpy(region.memory[start : start + nbytes]).untyped_storage()
    torch_storages.attach(storage, _Place(region, start))
    torch_storages.mark_as_shared(storage)
    install_reducer()
    return storage


def install_reducer() -> None:
    """From now on, this process sends our storages, and a worker its small ones, by the routes of this module."""
    torch_storages.send_with(_reduce)


def expect_restacking(nbytes: int) -> None:
    """Send a worker's ordinary storages of this size through the pool.

    Its ``collate_fn`` is getting samples of so many bytes in all, and may stack them in memory of its own, as timm's
    do. A copy into the pool then spares both processes the page faults of torch's fresh shared memory.
    """
    global _restacked_bytes
    _restacked_bytes = nbytes
    install_reducer()


def stage(tensors: Sequence[torch.Tensor]) -> None:
    """Have the large ordinary tensors of a worker's batch leave through one slot of the pool, as they are by then.

    That spares both processes the page faults of torch's fresh shared memory. A storage that leaves a second time is
    one that the data set keeps, and is left to torch, which shares it once and for all.
    """
    whole = (
        tensor.untyped_storage() for tensor in tensors if SMALL < tensor.nbytes == tensor.untyped_storage().nbytes()
    )
    ordinary = (each for each in whole if torch_storages.attached(each) is None and not each.is_shared())
    wanted = list({id(each): each for each in ordinary}.values())
    starts = [0, *itertools.accumulate(each.nbytes() + -each.nbytes() % ALIGNMENT for each in wanted)]
    if wanted and (region := pool.claim(starts[-1])):
        install_reducer()
        for storage, start in zip(wanted, starts):
            torch_storages.attach(storage, _Staged(_Place(region, start), storage.nbytes()))


def _reduce(storage: torch.UntypedStorage) -> Reduction | None:
    """How to send a storage. None leaves it to torch."""
    worker, owner = get_worker_info(), torch_storages.attached(storage)
    if isinstance(owner, _Staged) and owner.place and owner.nbytes == storage.nbytes():  # It may have been resized.
        torch_storages.attach(storage, _Staged(None))
        storage, ordinary = shared(*owner.place, owner.nbytes), storage
        ctypes.memmove(storage.data_ptr(), ordinary.data_ptr(), owner.nbytes)
        owner = owner.place
    place = owner if isinstance(owner, _Place) else None
    if worker is None and place is None:
        return None
    if storage.device.type != "cpu" or torch_storages.is_shared_by_torch(storage) or not storage.nbytes():
        return None
    if worker and (reduction := _reduce_in_worker(storage, worker.num_workers, may_copy=place is None)):
        return reduction
    if place is None or storage.data_ptr() != place.region.memory.ctypes.data + place.start:  # Its memory was swapped.
        return None
    # With this strategy a receiver doesn't depend on the sender's being alive, as it does for a descriptor.
    by_name = torch.multiprocessing.get_sharing_strategy() == "file_system"
    return _from_region, (*place, storage.nbytes(), storage.clone() if by_name else None)


def _reduce_in_worker(storage: torch.UntypedStorage, workers: int, may_copy: bool) -> Reduction | None:
    """By value, or as a ticket for the pool. Neither may fail: in the queue's thread, an exception hangs the loop."""
    address, nbytes = storage.data_ptr(), storage.nbytes()
    if nbytes <= SMALL:
        return _from_value, (ctypes.string_at(address, nbytes),)
    if (own := pool.own_pool()) is None:
        return None
    slot_limit = 2 * workers + 6  # DataLoader itself holds up to two batches a worker while it puts them in order.
    ticket = own.ticket(address, nbytes, slot_limit)
    if ticket is None and may_copy and nbytes == _restacked_bytes and (region := pool.claim(nbytes)):
        ctypes.memmove(region.memory.ctypes.data, address, nbytes)
        ticket = own.ticket(region.memory.ctypes.data, nbytes, slot_limit)
    return None if ticket is None else (_from_ticket, tuple(ticket))


def _copy_of(data: Bytes) -> torch.UntypedStorage:
    """In shared memory outside the pool or, where there is no more of that, in private memory."""
    if not (room := copies.reserve(len(data))):
        return private(data.copy())
    region, start = room
    region.memory[start : start + len(data)] = data
    return shared(region, start, len(data))


def _from_value(data: bytes) -> torch.UntypedStorage:
    return _copy_of(np.frombuffer(data, np.uint8))


def _from_ticket(*fields: Any) -> torch.UntypedStorage:
    ticket = pool.Ticket(*fields)
    region, over_limit = pool.redeem(ticket)
    if over_limit:
        return _copy_of(region.memory[ticket.offset : ticket.offset + ticket.nbytes])
    return shared(region, ticket.offset, ticket.nbytes)


def _from_region(
    region: Region | None, start: int, nbytes: int, fallback: torch.UntypedStorage | None
) -> torch.UntypedStorage:
    if region:
        return shared(region, start, nbytes)
    if fallback is None:
        raise ConnectionError("The process that sent this tensor has ended. Keep it alive until the tensor arrives.")
    return fallback
