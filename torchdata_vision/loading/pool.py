"""Shared memory for batches, recycled: fresh pages cost more than all the rest of a cached epoch. Linux only.

One sparse memfd holds every slot. Whoever has an array in a slot also has a descriptor with a read lock on
it, closed when the last view dies. A slot is free when a write lock can be had. The locks belong to open file
descriptions, so the kernel accounts for forked children and killed processes.

Between sending a batch and its arrival the worker keeps its lock, until the receipts in the slot's record
match what it sent.
"""

import contextlib
import io
import mmap
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import context, reduction
from typing import Any, NamedTuple

import numpy as np

from ..kernels.parameters import Bytes

if sys.platform == "linux":
    import fcntl

_SLOTS, _SLOT_BYTES = 512, 1 << 33
_RECORD = struct.Struct("qq")  # For each slot, before the first: how often it was claimed, and the receipts.
_MADV_POPULATE_READ = 22

_pools: weakref.WeakValueDictionary[int, "Pool"] = weakref.WeakValueDictionary()
_own: Callable[[], "Pool | None"] = lambda: None  # noqa: E731


class Ticket(NamedTuple):
    """How another process finds a part of a claimed slot."""

    pool: int
    path: str
    slot: int
    claim: int
    slot_bytes: int
    offset: int
    nbytes: int
    hoard: int  # A process that holds this many slots gets a copy.


@dataclass
class _Lease:
    memory: weakref.ref[Bytes]
    address: int
    claim: int
    sent: int = 0
    in_transit: Bytes | None = None


def _lock(file: io.FileIO, slot: int, kind: int) -> bool:
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, slot, 1, 0))
    except BlockingIOError:
        return False
    return True


class Pool:
    def __init__(self, fd: int) -> None:
        weakref.finalize(self, os.close, fd)
        self._fd, self._id = fd, os.fstat(fd).st_ino
        self._forget_parent()
        _pools[self._id] = self

    def _forget_parent(self) -> None:
        self._mutex = threading.RLock()  # A worker's queue, and the pinning of memory, have threads.
        self._maps: dict[int, mmap.mmap] = {}
        self._claimed: dict[int, _Lease] = {}
        self._received: weakref.WeakValueDictionary[int, Bytes] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """A starting child shares the pool. Any other copy takes that of the process in which it lands."""
        return (_inherit, (reduction.DupFd(self._fd),)) if context.get_spawning_popen() else (process_pool, ())

    def _record(self, slot: int) -> tuple[int, int]:
        return _RECORD.unpack(os.pread(self._fd, _RECORD.size, slot * _RECORD.size))

    def _open(self) -> io.FileIO:
        """A description of its own, unlike dup's. As an object it is closed only once, wherever Ctrl-C strikes."""
        return io.FileIO(f"/proc/self/fd/{self._fd}", "r+")

    def _release(self, lock: io.FileIO) -> None:
        lock.close()  # Not unlocking: a forked child that still has a view must keep the lock.

    def _memory(self, slot: int, nbytes: int, lock: io.FileIO) -> Bytes:
        """An array on the slot that takes over ``lock``. It keeps the pool alive: a batch may outlive its dataset."""
        if len(self._maps.get(slot, b"")) < nbytes:
            self._maps[slot] = mmap.mmap(self._fd, nbytes, offset=(slot + 1) * _SLOT_BYTES)
            with contextlib.suppress(OSError):  # One call instead of a fault for each page; since Linux 5.14.
                self._maps[slot].madvise(_MADV_POPULATE_READ)
        memory = np.frombuffer(self._maps[slot], np.uint8, nbytes)
        weakref.finalize(memory, self._release, lock).atexit = False
        return memory

    def claim(self, nbytes: int) -> Bytes | None:
        """Memory that nobody else sees, until `ticket` lets them; None if no slot is free."""
        with self._mutex, contextlib.ExitStack() as failure:
            for slot, lease in self._claimed.items():
                if lease.in_transit is not None and self._record(slot)[1] >= lease.sent:
                    lease.in_transit = None
            lock = failure.enter_context(self._open())
            candidates = (*self._maps, *range(_SLOTS)) if nbytes <= _SLOT_BYTES else ()
            for slot in candidates:
                if _lock(lock, slot, fcntl.F_WRLCK):
                    claim = self._record(slot)[0] + 1
                    os.pwrite(self._fd, _RECORD.pack(claim, 0), slot * _RECORD.size)
                    _lock(lock, slot, fcntl.F_RDLCK)
                    memory = self._memory(slot, nbytes, lock)
                    failure.pop_all()
                    self._claimed[slot] = _Lease(weakref.ref(memory), memory.ctypes.data, claim)
                    return memory
        return None

    def ticket(self, address: int, nbytes: int, hoard: int) -> Ticket | None:
        """For bytes in a slot that this process claimed. Makes no system call, so it can't fail."""
        with self._mutex:
            for slot, lease in self._claimed.items():
                memory, offset = lease.memory(), address - lease.address
                if memory is not None and 0 <= offset <= len(memory) - nbytes:
                    lease.sent, lease.in_transit = lease.sent + 1, memory
                    path = f"/proc/{os.getpid()}/fd/{self._fd}"
                    return Ticket(self._id, path, slot, lease.claim, len(memory), offset, nbytes, hoard)
        return None

    def redeem(self, ticket: Ticket) -> Bytes:
        with self._mutex, contextlib.ExitStack() as failure:
            memory, hoarding = self._received.get(ticket.slot), False
            if memory is None:
                lock = failure.enter_context(self._open())
                if _lock(lock, ticket.slot, fcntl.F_RDLCK):
                    memory = self._memory(ticket.slot, ticket.slot_bytes, lock)
                    failure.pop_all()
                    hoarding = len(self._received) >= ticket.hoard
            claim, receipts = self._record(ticket.slot)
            if memory is None or claim != ticket.claim:
                raise RuntimeError("A DataLoader worker died before its batch arrived. Was it out of memory?")
            os.pwrite(self._fd, _RECORD.pack(claim, receipts + 1), ticket.slot * _RECORD.size)
            part = memory[ticket.offset : ticket.offset + ticket.nbytes]
            if hoarding:
                return part.copy()
            self._received[ticket.slot] = memory
            return part


def _adopt(pool: Pool) -> Pool:
    global _own
    _own = weakref.ref(pool)
    return pool


def _inherit(handle: Any) -> Pool:
    """The parent's pool replaces any that a spawned child made while it imported the main module."""
    return _adopt(Pool(handle.detach()))


def own_pool() -> Pool | None:
    """The pool in which this process claims slots, if it has one."""
    return _own()


def process_pool() -> Pool | None:
    """The pool that this process's datasets share, and that ends with the last; None where it can't work."""
    if pool := own_pool():
        return pool
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        return None
    try:
        pool = Pool(os.memfd_create("torchdata_vision batches"))
        os.ftruncate(pool._fd, (_SLOTS + 1) * _SLOT_BYTES)
    except OSError:
        return None
    return _adopt(pool)


def redeem(ticket: Ticket) -> Bytes:
    """The bytes that a ticket stands for, even if the sender made its pool for itself."""
    return (_pools.get(ticket.pool) or Pool(os.open(ticket.path, os.O_RDWR))).redeem(ticket)


def _after_fork() -> None:
    for pool in _pools.values():
        pool._forget_parent()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_after_fork)
