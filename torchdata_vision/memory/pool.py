"""Shared memory for batches, recycled: fresh pages cost more than all the rest of a cached epoch. Linux only.

One sparse memfd holds every slot. Whoever has an array in a slot also has a descriptor with a read lock on
it, closed when the last view dies. A slot is free when a write lock can be had. The locks belong to open file
descriptions, so the kernel accounts for forked children and killed processes.

Between sending a batch and its arrival the worker keeps its lock, until the receipts in the slot's record
match what it sent.
"""

import contextlib
import io
import itertools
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

from .regions import Region, memory_file

if sys.platform == "linux":
    import fcntl

    _F_OFD_SETLK = getattr(fcntl, "F_OFD_SETLK", 37)  # A Python that was built against an old C library lacks the name.

_SLOTS, _SLOT_BYTES = 512, 1 << 33
_RECORD = struct.Struct("qq")  # For each slot, before the first: how often it was claimed, and the receipts.
_FLOCK = struct.Struct("hhqqi4x")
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
    region: weakref.ref[Region]
    address: int
    claim: int
    sent: int = 0
    in_transit: Region | None = None


def _lock(file: io.FileIO, slot: int, kind: int) -> bool:
    try:
        fcntl.fcntl(file, _F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, slot, 1, 0))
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
        self._maps: dict[int, tuple[mmap.mmap, int]] = {}  # With its address.
        self._claimed: dict[int, _Lease] = {}
        self._received: weakref.WeakValueDictionary[int, Region] = weakref.WeakValueDictionary()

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

    def _region(self, slot: int, nbytes: int, lock: io.FileIO) -> Region:
        """The slot's start, which takes over ``lock``. It keeps the pool alive: a batch may outlive its dataset."""
        offset = (slot + 1) * _SLOT_BYTES
        if slot not in self._maps or len(self._maps[slot][0]) < nbytes:
            mapping = mmap.mmap(self._fd, nbytes, offset=offset)
            with contextlib.suppress(OSError):  # One call instead of a fault for each page; since Linux 5.14.
                mapping.madvise(_MADV_POPULATE_READ)
            self._maps[slot] = mapping, np.frombuffer(mapping, np.uint8).ctypes.data
        memory = np.frombuffer(self._maps[slot][0], np.uint8, nbytes)
        weakref.finalize(memory, self._release, lock).atexit = False
        return Region(lock, offset, memory)

    def probe(self) -> None:
        """Raise `OSError` if this system can't lock a slot."""
        with self._open() as lock:
            _lock(lock, _SLOTS, fcntl.F_RDLCK)

    def claim(self, nbytes: int) -> Region | None:
        """Memory that nobody else sees, until `ticket` lets them; None if no slot is free."""
        with self._mutex:
            held = set()
            for slot, lease in self._claimed.items():
                if lease.in_transit and self._record(slot)[1] >= lease.sent:
                    lease.in_transit = None
                if lease.region():
                    held.add(slot)
            lock, region = self._open(), None
            try:
                for slot in itertools.chain(self._maps, range(_SLOTS)) if nbytes <= _SLOT_BYTES else ():
                    if slot not in held and _lock(lock, slot, fcntl.F_WRLCK):
                        claim = self._record(slot)[0] + 1
                        os.pwrite(self._fd, _RECORD.pack(claim, 0), slot * _RECORD.size)
                        _lock(lock, slot, fcntl.F_RDLCK)
                        region = self._region(slot, nbytes, lock)
                        self._claimed[slot] = _Lease(weakref.ref(region), self._maps[slot][1], claim)
                        break
            finally:
                if region is None:
                    lock.close()
            return region

    def held(self) -> int:
        """How many of the slots that this process claimed are still in use here, or on their way."""
        with self._mutex:
            return sum(lease.region() is not None for lease in self._claimed.values())

    def ticket(self, address: int, nbytes: int, hoard: int) -> Ticket | None:
        """For bytes in a slot that this process claimed. Makes no system call, so it can't fail."""
        with self._mutex:
            for slot, lease in self._claimed.items():
                region, offset = lease.region(), address - lease.address
                if region and 0 <= offset <= len(region.memory) - nbytes:
                    lease.sent, lease.in_transit = lease.sent + 1, region
                    path = f"/proc/{os.getpid()}/fd/{self._fd}"
                    return Ticket(self._id, path, slot, lease.claim, len(region.memory), offset, nbytes, hoard)
        return None

    def redeem(self, ticket: Ticket) -> tuple[Region, bool]:
        with self._mutex:
            region, hoarding = self._received.get(ticket.slot), False
            if region is None:
                lock = self._open()
                try:
                    if _lock(lock, ticket.slot, fcntl.F_RDLCK):
                        region = self._region(ticket.slot, ticket.slot_bytes, lock)
                finally:
                    if region is None:
                        lock.close()
                hoarding = len(self._received) >= ticket.hoard
            claim, receipts = self._record(ticket.slot)
            if region is None or claim != ticket.claim:
                raise RuntimeError("A DataLoader worker died before its batch arrived. Was it out of memory?")
            os.pwrite(self._fd, _RECORD.pack(claim, receipts + 1), ticket.slot * _RECORD.size)
            if not hoarding:
                self._received[ticket.slot] = region
            return region, hoarding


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


def create() -> Pool:
    pool = Pool(memory_file("torchdata_vision batches"))
    os.ftruncate(pool._fd, (_SLOTS + 1) * _SLOT_BYTES)
    pool.probe()
    return pool


def process_pool() -> Pool | None:
    """The pool that this process's datasets share, and that ends with the last; None where it can't work."""
    if pool := own_pool():
        return pool
    try:
        return _adopt(create()) if sys.platform == "linux" else None
    except OSError:
        return None


def redeem(ticket: Ticket) -> tuple[Region, bool]:
    """The ticket's slot, even if the sender made its pool for itself, and whether to copy from it and let it go."""
    return (_pools.get(ticket.pool) or Pool(os.open(ticket.path, os.O_RDWR))).redeem(ticket)


def _after_fork() -> None:
    for pool in _pools.values():
        pool._forget_parent()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_after_fork)
