"""The seed for each call of an Albumentations pipeline.

Left to the library, every worker of every epoch would start with the same copy of the pipeline's generators.
"""

import os
import weakref
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
import xxhash
from torch.utils.data import get_worker_info

from ..sampling import generators

_ATTRIBUTE = "_torchdata_vision_counter"  # On the pipeline, so that it reaches a spawned worker in the same pickle.


class _Counter:
    """Gives each call of a pipeline, in any process, a position that is the same in every run of the program."""

    def __init__(self) -> None:
        # One that is made in a worker has missed the earlier workers. Only torch's seed tells them apart.
        worker = get_worker_info()
        self._start((worker.seed,) if worker else (), calls=0, children=0)

    def _start(self, lineage: tuple[int, ...], calls: int, children: int) -> None:
        self._lineage = lineage  # Which child of its parent this process is, after the same for each ancestor.
        self._calls, self._children = calls, children
        _counters.add(self)

    def next_position(self) -> tuple[int, ...]:
        self._calls += 1
        return *self._lineage, self._calls

    def count_child(self) -> None:
        self._children += 1

    def become_child(self) -> None:
        self._lineage, self._calls, self._children = (*self._lineage, self._children), 0, 0

    def __getstate__(self) -> tuple[tuple[int, ...], int, int]:
        if get_spawning_popen() is None:
            return self._lineage, self._calls, self._children
        self.count_child()
        return (*self._lineage, self._children), 0, 0

    def __setstate__(self, state: tuple[tuple[int, ...], int, int]) -> None:
        self._start(*state)


_counters: weakref.WeakSet[_Counter] = weakref.WeakSet()


def _before_fork() -> None:
    for counter in _counters:
        counter.count_child()


def _in_forked_child() -> None:
    for counter in _counters:
        counter.become_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)


def start_counting(compose: Any) -> None:
    """Count the calls and workers of a pipeline that has a ``seed``. Call it before any worker starts."""
    if getattr(compose, "seed", None) is not None and not hasattr(compose, _ATTRIBUTE):
        setattr(compose, _ATTRIBUTE, _Counter())


def share_counter(compose: Any, part: Any) -> None:
    """Give ``part``, which runs in place of ``compose``, the same sequence of seeds."""
    start_counting(compose)
    if hasattr(compose, _ATTRIBUTE):
        setattr(part, _ATTRIBUTE, getattr(compose, _ATTRIBUTE))


def next_seed(compose: Any) -> int:
    """The seed for the pipeline's next call.

    Without a ``seed`` of its own, that is a draw from torch's global generator. With one, it follows from that seed
    and the call's position, unless the sampler has seeded torch for this sample: the sampler's choice then takes the
    position's place, so that the number of workers and resuming still change nothing.
    """
    seed = getattr(compose, "seed", None)
    if seed is None:
        return _draw_from_torch()
    start_counting(compose)
    position = _draw_from_torch() if generators.are_borrowed() else getattr(compose, _ATTRIBUTE).next_position()
    return xxhash.xxh3_64_intdigest(repr((int(seed), position)).encode())


def _draw_from_torch() -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
