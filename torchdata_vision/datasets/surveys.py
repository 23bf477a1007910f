"""Looking over a data set's files: all of them in parallel, or a sample for an estimate."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from ..cache.folder import CacheFolder, on_disk
from ..decoding.images import UnreadableError
from ..kernels.parameters import Integers
from ..machine import usable_cpus
from ..pipeline.cached import Prefix
from ..pipeline.layers import FileLayer

Result = TypeVar("Result")
_SAMPLED = 100


def in_parallel(function: Callable[[int], Result], count: int, title: str) -> Iterator[Result]:
    """``function`` of every index, in order, with a progress bar on a terminal.

    Threads do: decoders and kernels release the GIL, and a script needs no ``__main__`` guard.
    """
    threads, indices = min(usable_cpus(), 16), iter(range(count))
    with ThreadPoolExecutor(threads) as pool, tqdm(desc=title, total=count, unit="image", disable=None) as bar:
        running = deque(pool.submit(function, index) for index in itertools.islice(indices, 4 * threads))
        while running:
            yield running.popleft().result()
            running.extend(pool.submit(function, index) for index in itertools.islice(indices, 1))
            bar.update()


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


def _opened(paths: list[str], open_one: Callable[[list[str]], Result]) -> list[Result]:
    found = []
    for path in paths:
        with contextlib.suppress(UnreadableError):
            found.append(open_one([path]))
    return found


def _amount(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:,.1f} MB"


def cache_note(files: list[tuple[list[str], Prefix]], count: int, folder: CacheFolder | None) -> list[str]:
    if folder is None:
        return ["No cache. With cache=True, decoding and the leading fixed steps are done once."]
    needed = 0.0
    for paths, prefix in files:
        channels = 1 if prefix.of_masks else prefix.segment.form.channels
        areas = [np.prod(renderer.sizes) for _, renderer in _opened(paths, prefix.start)]
        needed += count * sum(on_disk(int(area) * channels + 1) for area in areas) / max(len(areas), 1)
    try:
        limit = folder.limit()
    except OSError as error:
        return [f"Cache: {folder.path} can't be used: {error.strerror}."]
    share = "all" if needed <= limit else f"about {limit / needed:.0%}"
    return [f"Cache: can hold {share} of the data (about {_amount(needed)}, limit {_amount(limit)}), in {folder.path}"]


def draft_note(paths: list[str], prefix: Prefix) -> list[str]:
    headroom = prefix.segment.headroom
    layers = _opened(paths, lambda path: FileLayer(path, prefix.opener, headroom)) if headroom else []
    shrunk = [layer.shrink is not None and layer.shrink[0] > 1 for layer in layers]
    share = sum(shrunk) / max(len(shrunk), 1)
    if prefix.headroom:
        return [f"draft=True: the decoder shrinks about {share:.0%} of the images."]
    if share >= 0.1:
        return [f"draft=True would decode about {share:.0%} of the images faster, at reduced size, with a small error."]
    return []
