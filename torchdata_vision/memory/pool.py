"""Shared memory for batches, recycled: fresh pages cost more than all the rest of a cached epoch. Linux only.

One sparse memfd holds every slot. Whoever has an array in a slot also has a descriptor with a read lock on
it, closed when the last view dies. A slot is free when a write lock can be had. The locks belong to open file
descriptions, so the kernel accounts for forked children and killed processes.

A worker *claims* a slot, fills it and sends a *ticket*, which the training process *redeems* for a view of the slot.
In between, the worker keeps its lock: until the slot's record counts as many receipts as it has sent tickets.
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
from dataclasses import dataclass
from multiprocessing import context, reduction
from typing import Any, NamedTuple

import numpy as np

from .._compat.storages import can_customize
from .regions import Region, memory_file

if sys.platform == "linux":
    import fcntl

    _F_OFD_SETLK = getattr(fcntl, "F_OFD_SETLK", 37)  # A Python that was built against an old C library lacks the name.

_SLOTS, _SLOT_BYTES = 512, 1 << 33
_RECORD = struct.Struct("qq")  # For each slot, before the first: how often it was claimed, and the receipts.
_FLOCK = struct.Struct("hhqqi4x")
_MADV_POPULATE_READ = 22

_pools: weakref.WeakValueDictionary[int, "Pool"] = weakref.WeakValueDictionary()
_own: "weakref.ref[Pool] | None" = None


class Ticket(NamedTuple):
    """How another process finds a part of a claimed slot."""

    pool: int  # The inode of its file.
    path: str  # To that file, for a process that doesn't have it open.
    slot: int
    claim: int  # How often the slot had been claimed. If that has changed, the batch is lost.
    slot_bytes: int
    offset: int
    nbytes: int
    slot_limit: int  # A receiver that holds this many slots takes a copy, and lets this one go.


@dataclass
class _Lease:
    """A slot that this process has claimed."""

    region: weakref.ref[Region]
    address: int
    claim: int
    sent: int = 0  # Tickets.
    in_transit: Region | None = None  # Holds the lock until they are all redeemed.


def _lock(file: io.FileIO, slot: int, kind: int) -> bool:
    """Take a read or write lock on a slot if that needs no waiting, and return whether it was taken."""
    try:
        fcntl.fcntl(file, _F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, slot, 1, 0))
    except BlockingIOError:
        return False
    return True


class Pool:
    """One process's view of a file of slots. It takes over ``fd``, and lives as long as any batch in it."""

    def __init__(self, fd: int) -> None:
        weakref.finalize(self, os.close, fd)
        self._fd, self._id = fd, os.fstat(fd).st_ino
        self._reset_local_state()
        _pools[self._id] = self

    def _reset_local_state(self) -> None:
        self._mutex = threading.RLock()  # A worker's queue, and the pinning of memory, have threads.
        self._maps: dict[int, tuple[mmap.mmap, int]] = {}  # With its address.
        self._claimed: dict[int, _Lease] = {}
        self._received: weakref.WeakValueDictionary[int, Region] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """A starting child shares the pool. Any other copy takes that of the process in which it lands."""
        return (_inherit, (reduction.DupFd(self._fd),)) if context.get_spawning_popen() else (process_pool, ())

    def _record(self, slot: int) -> tuple[int, int]:
        """How often the slot was claimed, and how many tickets of the last claim were redeemed."""
        return _RECORD.unpack(os.pread(self._fd, _RECORD.size, slot * _RECORD.size))

    def _open(self) -> io.FileIO:
        """Open the file anew, so that it has locks of its own. An object closes once, wherever Ctrl-C strikes."""
        return io.FileIO(f"/proc/self/fd/{self._fd}", "r+")

    def _release(self, lock: io.FileIO) -> None:
        lock.close()  # Not unlocking: a forked child that still has a view must keep the lock.

    def _region(self, slot: int, nbytes: int, lock: io.FileIO) -> Region:
        """Map a slot's first bytes. They take over ``lock``, and keep the pool: a batch may outlive its data set."""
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
        """Return uninitialised memory that no other process sees until `ticket` lets it. None if no slot is free.

        The slot is free again once every view of the region, in every process, is gone.
        """
        if nbytes > _SLOT_BYTES:
            return None
        with self._mutex:
            self._release_delivered()
            held = {slot for slot, lease in self._claimed.items() if lease.region()}
            lock, region = self._open(), None
            try:
                for slot in itertools.chain(self._maps, range(_SLOTS)):  # Those that are mapped already come first.
                    if slot not in held and _lock(lock, slot, fcntl.F_WRLCK):
                        region = self._lease(slot, nbytes, lock)
                        break
            finally:
                if region is None:
                    lock.close()
            return region

    def _release_delivered(self) -> None:
        for slot, lease in self._claimed.items():
            if lease.in_transit and self._record(slot)[1] >= lease.sent:
                lease.in_transit = None

    def _lease(self, slot: int, nbytes: int, lock: io.FileIO) -> Region:
        """Record a new claim of a slot on which ``lock`` is a write lock, and turn that into a read lock."""
        claim = self._record(slot)[0] + 1
        os.pwrite(self._fd, _RECORD.pack(claim, 0), slot * _RECORD.size)
        _lock(lock, slot, fcntl.F_RDLCK)
        region = self._region(slot, nbytes, lock)
        self._claimed[slot] = _Lease(weakref.ref(region), self._maps[slot][1], claim)
        return region

    def held(self) -> int:
        """How many of the slots that this process claimed are still in use here, or on their way."""
        with self._mutex:
            return sum(lease.region() is not None for lease in self._claimed.values())

    def ticket(self, address: int, nbytes: int, slot_limit: int) -> Ticket | None:
        """Return a ticket for the bytes at ``address``, or None unless they lie in a slot that this process claimed.

        The slot stays claimed until the ticket is redeemed. This makes no system call, so it can't fail.
        """
        with self._mutex:
            for slot, lease in self._claimed.items():
                region, offset = lease.region(), address - lease.address
                if region and 0 <= offset <= len(region.memory) - nbytes:
                    lease.sent, lease.in_transit = lease.sent + 1, region
                    path = f"/proc/{os.getpid()}/fd/{self._fd}"
                    return Ticket(self._id, path, slot, lease.claim, len(region.memory), offset, nbytes, slot_limit)
        return None

    def redeem(self, ticket: Ticket) -> tuple[Region, bool]:
        """Return the ticket's slot, and whether this process is over its limit, and should keep only a copy."""
        with self._mutex:
            region, over_limit = self._received.get(ticket.slot), False
            if region is None:
                lock = self._open()
                try:
                    if _lock(lock, ticket.slot, fcntl.F_RDLCK):
                        region = self._region(ticket.slot, ticket.slot_bytes, lock)
                finally:
                    if region is None:
                        lock.close()
                over_limit = len(self._received) >= ticket.slot_limit
            claim, receipts = self._record(ticket.slot)
            if region is None or claim != ticket.claim:
                raise RuntimeError("A DataLoader worker died before its batch arrived. Was it out of memory?")
            os.pwrite(self._fd, _RECORD.pack(claim, receipts + 1), ticket.slot * _RECORD.size)
            if not over_limit:
                self._received[ticket.slot] = region
            return region, over_limit


def _adopt(pool: Pool) -> Pool:
    global _own
    _own = weakref.ref(pool)
    return pool


def _inherit(handle: Any) -> Pool:
    """The parent's pool replaces any that a spawned child made while it imported the main module."""
    return _adopt(Pool(handle.detach()))


def own_pool() -> Pool | None:
    """The pool in which this process claims slots, if it has one."""
    return _own() if _own else None


def create() -> Pool:
    """Make an empty pool, or raise `OSError` if this system can't have one."""
    pool = Pool(memory_file("torchdata_vision batches"))
    os.ftruncate(pool._fd, (_SLOTS + 1) * _SLOT_BYTES)
    pool.probe()
    return pool


def process_pool() -> Pool | None:
    """Return this process's pool, made if need be, or None where it can't work. It ends with its last holder."""
    if pool := own_pool():
        return pool
    try:
        return _adopt(create()) if sys.platform == "linux" and can_customize() else None
    except OSError:
        return None


def claim(nbytes: int) -> Region | None:
    """`Pool.claim` in this process's pool. None also if it has no pool, or no descriptor or address space left."""
    try:
        return own.claim(nbytes) if (own := own_pool()) else None
    except OSError:
        return None


def redeem(ticket: Ticket) -> tuple[Region, bool]:
    """`Pool.redeem` in the ticket's pool, even if the sender made that for itself."""
    return (_pools.get(ticket.pool) or Pool(os.open(ticket.path, os.O_RDWR))).redeem(ticket)


def _after_fork() -> None:
    for pool in _pools.values():
        pool._reset_local_state()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_after_fork)
