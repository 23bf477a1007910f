"""Storages on our memory that behave as those of a stock worker's batch: shared already, so never moved.

torch takes a storage for shared only if it mapped the file itself, which it does anew for every batch. Any other it
moves when asked to share it, even from a queue's thread while an operation runs, and frees the old memory.
"""

import ctypes
import weakref
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._compat import torch_internals
from ..kernels.parameters import Bytes
from . import pool, regions

SMALL = 1 << 16  # Up to this many bytes leave a worker by value, so that keeping labels keeps no slot.

_restacked = 0


def private(memory: Bytes) -> Any:
    """Should torch move this storage, the old memory stays its own, for the sake of pointers that are in use."""
    storage: Any = torch.from_numpy(memory).untyped_storage()
    storage._first_memory = memory  # torch keeps a storage's attributes for as long as any tensor uses it.
    return storage


def shared(region: regions.Region, start: int, nbytes: int) -> Any:
    storage = torch.from_numpy(region.memory[start : start + nbytes]).untyped_storage()
    # Not a subclass, which torch's saving and copying refuse. Calling the weak reference returns the storage.
    vars(storage).update(_place=(region, start), is_shared=_yes, share_memory_=weakref.ref(storage))
    send_by_our_routes()
    return storage


def _yes() -> bool:
    return True


def send_by_our_routes() -> None:
    torch_internals.send_storages_with(_reduce)


def expect_restacking(nbytes: int) -> None:
    """A worker's collate_fn is getting samples of so many bytes, and may stack them in memory of its own, as timm's do.

    A copy into the pool then spares both processes the page faults of torch's fresh shared memory.
    """
    global _restacked
    _restacked = nbytes
    send_by_our_routes()


def _copy_to_pool(storage: torch.UntypedStorage, own: pool.Pool, hoard: int) -> pool.Ticket | None:
    try:
        region = own.claim(storage.nbytes())
    except OSError:
        return None
    if region is None:
        return None
    ctypes.memmove(region.memory.ctypes.data, storage.data_ptr(), storage.nbytes())
    return own.ticket(region.memory.ctypes.data, storage.nbytes(), hoard)


def _reduce(storage: torch.UntypedStorage) -> Any:
    """How to send a storage; None leaves it to torch."""
    worker, place = get_worker_info(), vars(storage).get("_place")
    if (worker is None and place is None) or storage.device.type != "cpu" or torch.UntypedStorage.is_shared(storage):
        return None
    if not (nbytes := storage.nbytes()):
        return None
    if worker:  # In its queue's thread an exception would hang the loop, so none of these routes can fail.
        if nbytes <= SMALL:
            return _from_value, (ctypes.string_at(storage.data_ptr(), nbytes),)
        # DataLoader itself holds up to two batches a worker while it puts them in order.
        own, hoard = pool.own_pool(), 2 * worker.num_workers + 6
        if ticket := own and own.ticket(storage.data_ptr(), nbytes, hoard):
            return _from_ticket, tuple(ticket)
        if own and nbytes == _restacked and place is None and (ticket := _copy_to_pool(storage, own, hoard)):
            return _from_ticket, tuple(ticket)
    if place is None or storage.data_ptr() != place[0].memory.ctypes.data + place[1]:  # Its memory was swapped.
        return None
    # With this strategy a receiver doesn't depend on the sender's being alive, as it does for a descriptor.
    by_name = torch.multiprocessing.get_sharing_strategy() == "file_system"
    return _from_region, (*place, nbytes, storage.clone() if by_name else None)


def _copy(data: Bytes) -> Any:
    if not (place := regions.room_for_copy(len(data))):
        return private(data.copy())
    region, start = place
    region.memory[start : start + len(data)] = data
    return shared(region, start, len(data))


def _from_value(data: bytes) -> Any:
    return _copy(np.frombuffer(data, np.uint8))


def _from_ticket(*fields: Any) -> Any:
    ticket = pool.Ticket(*fields)
    region, hoarding = pool.redeem(ticket)
    if hoarding:
        return _copy(region.memory[ticket.offset : ticket.offset + ticket.nbytes])
    return shared(region, ticket.offset, ticket.nbytes)


def _from_region(region: regions.Region | None, start: int, nbytes: int, spare: torch.UntypedStorage | None) -> Any:
    if region:
        return shared(region, start, nbytes)
    if spare is None:
        raise ConnectionError("The process that sent this tensor has ended. Keep it alive until the tensor arrives.")
    return spare
