"""Looking over a data set's files: all of them in parallel, or a sample for an estimate."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from ..kernels.parameters import Integers
from ..machine import usable_cpus
from ..threads import ordered

Result = TypeVar("Result")
_SAMPLED = 100


def in_parallel(function: Callable[[int], Result], count: int, title: str, step: int = 1) -> Iterator[Result]:
    """``function`` of every ``step``-th index, in order, with a progress bar on a terminal.

    Threads do: decoders and kernels release the GIL, and a script needs no ``__main__`` guard.
    """
    threads = min(usable_cpus(), 16)
    with ThreadPoolExecutor(threads) as pool:
        results = ordered(pool, function, tasks := range(0, count, step), 4 * threads)
        yield from tqdm(results, desc=title, total=len(tasks), unit="image", unit_scale=step > 1 and step, disable=None)


def spread(count: int) -> Integers:
    """The same sample of indices every time."""
    return np.random.default_rng(0).choice(count, min(count, _SAMPLED), replace=False)


def mostly_faulty(fault: Callable[[int], object], count: int) -> bool:
    indices, lead = spread(count).tolist(), 0
    for index in indices:
        lead += 1 if fault(index) else -1
        if abs(lead) >= 20:
            break
    return lead > 0
