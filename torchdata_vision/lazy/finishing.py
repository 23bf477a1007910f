"""Realizes together everything that is still lazy at the end of a batch."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._compat import collate_rules
from ..engine.outputs import Destination, Separate, Stacked, as_array
from ..engine.realize import realize
from ..engine.values import as_tensor
from ..errors import UnreadableError
from ..memory import buffers, collation
from ..memory.buffers import Layout
from ..ops.tensors import Convert
from . import images, tensors
from .recording import Recording
from .tensors import Contents, contents_of
from .trace import Origin, Trace, groups, levels_of, read_whole, renumbered

Blame = Callable[[Any, UnreadableError], None]  # Hears the ``sample`` of an origin that can't be read.

_SHARED_PIXELS = 8 << 20  # Pictures with several views are decoded whole, up to this total at a time.


class Job(NamedTuple):
    """A trace that is wanted as a tensor, in one slot of an N×C×H×W array."""

    trace: Trace
    conversion: Convert
    images: NDArray[Any]
    slot: int


def collate(samples: list[Any], jobs: list[Job]) -> Any:
    """``default_collate``. A column of lazy tensors becomes a batch buffer, and ``jobs`` to fill it are added."""
    columns = collation.Columns(samples)

    def stack(column: list[torch.Tensor]) -> torch.Tensor | None:
        lazy = list(map(contents_of, column))
        if not any(lazy):
            return collation.stack(columns, column)
        layouts = {contents.layout if contents else (each.shape, each.dtype) for each, contents in zip(column, lazy)}
        if len(layouts) > 1 or not all(contents or collation.is_ordinary(each) for each, contents in zip(column, lazy)):
            return None
        arrays = as_array(stacked := columns.room_for(column))
        for slot, (each, contents) in enumerate(zip(column, lazy)):
            if contents:
                jobs.append(Job(contents.trace, contents.conversion, arrays, slot))
            else:
                stacked[slot] = each
        return stacked

    return collate_rules.collate_with(samples, stack)


def finish(recording: Recording, blame: Blame, jobs: Sequence[Job] = ()) -> None:
    """Do the jobs, and make real every lazy value of the recording that anyone still holds.

    ``blame`` hears once of each sample that can't be read. Its values stay lazy, and raise when they are used.
    """
    if not (jobs or recording.tensors or recording.images):
        return
    failed = []  # Not a set: a user's index may be a list.

    def fail(sample: Any, error: UnreadableError) -> None:
        if sample not in failed:
            failed.append(sample)
            blame(sample, error)

    kept = [contents for reference in recording.tensors if (contents := reference()) and _is_in_use(contents)]
    kept_jobs = _jobs_for(kept, recording.torchvision_strides) if kept else {}
    for some in _decoding_once([*jobs, *kept_jobs.values()], fail):
        _run(some, fail, recording.threads)
    for contents, job in kept_jobs.items():
        if job.trace.origin.sample not in failed:
            contents.fill(as_tensor(job.images[job.slot], job.conversion.form.dtype))
    _fill_images(recording, fail)


def force_all(recording: Recording, call: str) -> None:
    """Make every lazy value of the recording real now, one at a time. ``call`` is what needs them."""
    for image in recording.images:
        images.force(image(), call)
    for reference in recording.tensors:
        if contents := reference():
            tensors.force([view() for view in contents.views], call)
    recording.images.clear()
    recording.tensors.clear()


def _is_in_use(contents: Contents) -> bool:
    return any(contents_of(view()) for view in contents.views)


def _jobs_for(kept: list[Contents], torchvision_strides: bool) -> dict[Contents, Job]:
    """Memory for them all, in one piece. In a worker it is the pool's, as a ``collate_fn`` may send them on."""
    alike: dict[tuple[Layout, bool], list[tuple[Contents, Convert]]] = {}
    for contents in kept:
        conversion = contents.conversion_with_torchvision_strides() if torchvision_strides else contents.conversion
        alike.setdefault((contents.layout, conversion.form.output.channels_last), []).append((contents, conversion))
    layouts = [((len(group), *shape), dtype) for ((shape, dtype), _), group in alike.items()]
    blanks = buffers.allocate(layouts, outgoing=len(kept) > 1 and buffers.may_lend())
    arrays = [as_array(buffers.channels_last(blank) if last else blank) for blank, (_, last) in zip(blanks, alike)]
    return {
        contents: Job(contents.trace, conversion, array, slot)
        for group, array in zip(alike.values(), arrays)
        for slot, (contents, conversion) in enumerate(group)
    }


def _decoding_once(jobs: list[Job], blame: Blame) -> Iterator[list[Job]]:
    """The jobs, some at a time, such that no picture is decoded twice."""
    uses = Counter(job.trace.origin for job in jobs)
    shared: dict[Origin, list[Job]] = {
        origin: [] for origin, count in uses.items() if count > 1 and origin.pixels is None
    }
    lone: list[Job] = []
    for job in jobs:
        shared.get(job.trace.origin, lone).append(job)
    yield lone
    if not shared:
        return
    runs: dict[int, list[Origin]] = {}
    for origin, spent in zip(shared, np.cumsum([origin.size[0] * origin.size[1] for origin in shared]).tolist()):
        runs.setdefault(spent // _SHARED_PIXELS, []).append(origin)
    for origins in runs.values():
        copies = list(map(copy.copy, origins))  # Their pixels are freed after this run, whoever holds the originals.
        read_whole(copies, renumbered(blame, [origin.sample for origin in origins]))
        yield [
            job._replace(trace=job.trace._replace(origin=read))
            for origin, read in zip(origins, copies)
            if read.pixels is not None
            for job in shared[origin]
        ]


def _run(jobs: list[Job], blame: Blame, threads: int) -> None:
    """Images that are each alone in their arrays, as detection's are, are realized together all the same."""
    alike: dict[tuple[Convert, int], list[Job]] = {}
    for job in jobs:
        alike.setdefault((job.conversion, id(job.images) if len(job.images) > 1 else 0), []).append(job)
    for (conversion, stacked), group in alike.items():
        fail = renumbered(blame, [job.trace.origin.sample for job in group])
        for pictures, places in groups([job.trace for job in group], fail):
            out: Destination
            if stacked:
                out = Stacked(conversion, group[0].images, np.array([group[place].slot for place in places]))
            else:
                out = Separate(conversion, [group[place].images[0] for place in places])
            pictures.ops.add(conversion)
            for number, error in realize(pictures.images, pictures.ops, out, threads).items():
                fail(places[number], error)


def _fill_images(recording: Recording, blame: Blame) -> None:
    kept = [(image, trace) for each in recording.images if (trace := images.trace_of(image := each()))]
    fail = renumbered(blame, [trace.origin.sample for _, trace in kept])
    for arena, numbers in levels_of([trace for _, trace in kept], fail, recording.threads):
        for place, number in numbers.items():
            image, trace = kept[place]
            try:
                images.fill(image, trace, arena.picture(number))
            except UnreadableError as error:  # Finding its ``info`` may read the file.
                fail(place, error)
