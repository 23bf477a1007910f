"""Work spread over threads. Reads, decoders and kernels release the GIL."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _pool(threads: int, pid: int) -> Executor:
    """Kept, since threads have scratch memory. A forked child has none of its parent's threads, so it gets its own."""
    return ThreadPoolExecutor(threads, "torchdata_vision")


def background() -> Executor:
    """One thread, for work that may itself call `in_threads`. That never uses a pool of one."""
    return _pool(1, os.getpid())


def ordered(pool: Executor, function: Callable[[Item], Result], items: Sequence[Item], ahead: int) -> Iterator[Result]:
    """``map``, with no more than ``ahead`` results waiting to be taken."""
    waiting = iter(items)
    running = deque(pool.submit(function, item) for item in itertools.islice(waiting, ahead))
    while running:
        result = running.popleft().result()
        running.extend(pool.submit(function, item) for item in itertools.islice(waiting, 1))
        yield result


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """``map``. The function must not itself use more than one thread, or the pool could wait for itself."""
    if threads == 1 or len(items) == 1:
        return map(function, items)
    return ordered(_pool(threads, os.getpid()), function, items, 2 * threads)
