"""Realizes together everything that is still lazy at the end of a batch."""

import functools
import numbers
from collections import UserDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils.data import get_worker_info

from ..errors import UnreadableError
from ..memory import buffers, storages
from ..memory.collation import is_ordinary
from ..memory.narrowed import Narrowed
from . import images, tensors
from .contents import Allocate, Contents, jobs_for
from .jobs import Blame, Job, run_jobs
from .recording import Recording, current
from .trace import levels_of, renumbered

_EVERYTHING = object()
_PLAIN_TYPES = {str, bytes, int, float, bool, type(None)}
_REAL_BYTES = {"RGB": 4, "L": 1, "P": 1}  # What Pillow takes for a pixel.


def finish(recording: Recording, blame: Blame, jobs: Sequence[Job] = (), leaving: Any = _EVERYTHING) -> None:
    """Do the jobs, and make real the lazy values of the recording that anyone still holds.

    ``blame`` hears once of each sample that can't be read. Its values stay lazy, and raise when they are used.

    Args:
        leaving: The batch, if it is known. Only its tensors then get memory that suits a worker's way to the training
            loop. And an image outside it, as in a shuffle buffer, stays lazy if it is no more than an opened file.
    """
    if not (jobs or recording.tensors or recording.images or recording.last_opened):
        return
    failed = []  # Not a set: a user's index may be a list.

    def fail(sample: Any, error: UnreadableError) -> None:
        if sample not in failed:
            failed.append(sample)
            blame(sample, error)

    found: list[Any] = []
    is_known = leaving is not _EVERYTHING and _find_values(leaving, found)
    if recording.spans_a_fetch and get_worker_info() and not current.get() and buffers.may_lend():
        storages.stage([each for each in found if not tensors.view_of(each) and is_ordinary(each)])
    all_jobs, reals = [*jobs], dict[Contents, torch.Tensor]()
    for wanted, allocate in _by_memory(
        tensors.still_lazy(recording), found if is_known else None, recording.spans_a_fetch
    ):
        own_jobs, own_reals = jobs_for(wanted, allocate, recording.torchvision_strides)
        all_jobs += own_jobs
        reals.update(zip(wanted, own_reals))
    run_jobs(all_jobs, fail, recording.threads)
    recording.finished += len(all_jobs)
    for job in all_jobs:
        job.origin.was_served = True
    for contents, real in reals.items():
        if not (failed and any(origin.sample in failed for origin in contents.origins())):
            tensors.fill(contents, real)
    held = [image for reference in recording.images if (image := reference()) and not (is_known and _may_wait(image))]
    _fill_images([*held, *found], fail, recording.threads)


def force_all(recording: Recording, call: str) -> None:
    """Make every lazy value of the recording real now. ``call`` is what needs them."""
    for image in recording.images:
        images.force(image(), call)
    for contents in tensors.still_lazy(recording):
        tensors.force([tensor() for tensor in contents.tensors], call)
    recording.images.clear()
    recording.tensors.clear()


def _find_values(value: Any, found: list[Any]) -> bool:
    """Add the tensors and images within it to ``found``. False if it holds an object that may hide others."""
    if isinstance(value, torch.Tensor | PIL.Image.Image):
        found.append(value)
        return True
    if isinstance(value, Narrowed):
        value = [value.levels, value.patch_values]
    if isinstance(value, dict | UserDict):
        value = list(dict.values(value if isinstance(value, dict) else value.data))
    if isinstance(value, list | tuple):
        return set(map(type, value)) <= _PLAIN_TYPES or min(_find_values(each, found) for each in value)
    is_array = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
    return is_array or type(value) in _PLAIN_TYPES or isinstance(value, numbers.Number)


def _by_memory(
    kept: list[Contents], leaving: list[Any] | None, spans_a_fetch: bool
) -> Iterator[tuple[list[Contents], Allocate]]:
    """Those that leave lie in one piece, which in a worker is the pool's. Any other has its own, as a real one has."""
    within = set(kept) if leaving is None else {view.contents for view in map(tensors.view_of, leaving) if view}
    yield from (([contents], buffers.ordinary) for contents in kept if contents not in within)
    if together := [contents for contents in kept if contents in within]:
        # A lone sample's tensor is likely to be stacked with others, and so not worth a slot of the pool.
        outgoing = spans_a_fetch or sum(len(contents.pictures) for contents in together) > 1
        yield together, functools.partial(buffers.allocate, outgoing=outgoing and buffers.may_lend())


def _may_wait(image: Any) -> bool:
    """Whether it holds only a file, which is no larger than its pixels would be."""
    if (trace := images.trace_of(image)) is None or trace.ops or trace.origin.decoded_as is None:
        return False
    return trace.origin.nbytes <= _REAL_BYTES[trace.mode] * trace.size[0] * trace.size[1]


def _fill_images(values: list[Any], blame: Blame, threads: int) -> None:
    kept = [
        (image, trace) for image in {id(each): each for each in values}.values() if (trace := images.trace_of(image))
    ]
    fail = renumbered(blame, [trace.origin.sample for _, trace in kept])
    for arena, numbers_there in levels_of([trace for _, trace in kept], fail, threads):
        for place, number in numbers_there.items():
            image, trace = kept[place]
            try:
                images.fill(image, trace, arena.picture(number))
            except UnreadableError as error:  # Finding its ``info`` may read the file.
                fail(place, error)
