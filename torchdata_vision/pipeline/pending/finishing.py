"""Makes everything that is still pending at the end of a batch, together."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..._compat import torch_internals
from ...errors import UnreadableError
from ...memory import buffers, collation
from ...memory.buffers import Layout
from ...planning.form import Form
from ...reading.layers import Pictures
from ..batch import as_array, wrapped
from ..rendering import Rendering
from .deferral import Deferral, current
from .images import LateInfo, PendingImage
from .pictures import Origin, Picture, chunks, read_whole, renumbered
from .steps import standing_in
from .tensors import PendingTensor, layout_of, segment_of

Blame = Callable[[Any, UnreadableError], None]  # Hears an origin's ``sample``.

_SHARED_PIXELS = 8 << 20  # Pictures with several views are decoded whole, up to this total at a time.


class Job(NamedTuple):
    """A picture that is wanted as a tensor, in a slot of an N×C×H×W array."""

    picture: Picture
    form: Form
    images: NDArray[Any]
    slot: int


@contextlib.contextmanager
def deferring(deferral: Deferral, holder: Any) -> Iterator[None]:
    """Users' code runs within this. ``holder`` has their steps, if there are any."""
    token = current.set(deferral)
    try:
        with contextlib.nullcontext() if holder is None else standing_in(holder):
            yield
    finally:
        current.reset(token)


def collate(samples: list[Any], jobs: list[Job]) -> Any:
    """``default_collate``. A column of pending tensors becomes a batch buffer, which ``jobs`` have yet to fill."""

    columns = collation.Columns(samples)

    def stack(column: list[torch.Tensor]) -> torch.Tensor | None:
        real = [each for each in column if not isinstance(each, PendingTensor)]
        if len(real) == len(column):
            return collation.stack(columns, column)
        with torch_internals.plain_tensors():
            layouts = {(each.shape, each.dtype) for each in column}
        if len(layouts) > 1 or not all(map(collation.is_ordinary, real)):
            return None
        images = as_array(stacked := columns.room_for(column))
        for slot, each in enumerate(column):
            if isinstance(each, PendingTensor):
                jobs.append(Job(each._picture, each._form, images, slot))
            else:
                stacked[slot] = each
        return stacked

    return torch_internals.collate_with(samples, None, stack)


def _jobs_for(tensors: list[PendingTensor]) -> list[tuple[PendingTensor, Job]]:
    """All in one piece of memory. In a worker it is the pool's: a ``collate_fn`` may send them on as they are."""
    groups: dict[tuple[Layout, bool], list[PendingTensor]] = {}
    for tensor in tensors:
        kind = layout_of(tensor._form, tensor._picture.size), tensor._form.output.channels_last
        groups.setdefault(kind, []).append(tensor)
    layouts = [((len(group), *shape), dtype) for ((shape, dtype), _), group in groups.items()]
    blanks = buffers.allocate(layouts, outgoing=len(tensors) > 1 and buffers.may_lend())
    arrays = [as_array(buffers.channels_last(blank) if last else blank) for blank, (_, last) in zip(blanks, groups)]
    return [
        (tensor, Job(tensor._picture, tensor._form, images, slot))
        for group, images in zip(groups.values(), arrays)
        for slot, tensor in enumerate(group)
    ]


def finish(deferral: Deferral, blame: Blame, jobs: Sequence[Job] = ()) -> None:
    """Do the jobs, and make real whatever anyone still holds."""
    if not (jobs or deferral.tensors or deferral.images):
        return
    tensors = [tensor for reference in deferral.tensors if isinstance(tensor := reference(), PendingTensor)]
    if deferral.opener:  # A collate_fn or an outer data set may draw noise for these. Our own promise contiguity.
        for tensor in tensors:
            tensor._form = tensor.form_as_torchvisions()
    held = _jobs_for(tensors) if tensors else []
    failed = []  # Not a set: a user's index may be a list.

    def fail(sample: Any, error: UnreadableError) -> None:
        if sample not in failed:
            failed.append(sample)
            blame(sample, error)

    images = [image for reference in deferral.images if isinstance(image := reference(), LateInfo)]
    deferral.tensors.clear()
    deferral.images.clear()
    for some in _with_shared_origins([*jobs, *(job for _, job in held)], fail):
        _render(some, fail, deferral.threads)
    for tensor, (picture, form, array, slot) in held:
        if picture.origin.sample not in failed:
            tensor.fill(wrapped(array[slot], torch.Tensor, form.dtype))
    for image in images:
        sample = image._picture.origin.sample if isinstance(image, PendingImage) else None
        try:
            image.settle()
        except UnreadableError as error:
            fail(sample, error)


def _with_shared_origins(jobs: list[Job], blame: Blame) -> Iterator[list[Job]]:
    """The jobs, some at a time, such that no picture is decoded twice."""
    uses = Counter(job.picture.origin for job in jobs)
    shared: dict[Origin, list[Job]] = {origin: [] for origin, count in uses.items() if count > 1 and not origin.held}
    lone: list[Job] = []
    for job in jobs:
        shared.get(job.picture.origin, lone).append(job)
    yield lone
    runs: dict[int, list[Origin]] = {}
    for origin, spent in zip(shared, np.cumsum([origin.size[0] * origin.size[1] for origin in shared]).tolist()):
        runs.setdefault(spent // _SHARED_PIXELS, []).append(origin)
    for origins in runs.values():
        found = read_whole(origins, renumbered(blame, [origin.sample for origin in origins]))
        yield [
            job._replace(picture=job.picture._replace(origin=held))
            for origin, (shelf, item) in found.items()
            for held in [replace(origin, shelf=shelf, item=item)]
            for job in shared[origin]
        ]


def _render(jobs: list[Job], blame: Blame, threads: int) -> None:
    """Images that are each alone in their arrays, as detection's are, are decoded together all the same."""
    groups: dict[tuple[Form, int], list[Job]] = {}
    for job in jobs:
        groups.setdefault((job.form, id(job.images) if len(job.images) > 1 else 0), []).append(job)
    for (form, stacked), group in groups.items():
        samples = [job.picture.origin.sample for job in group]
        for chunk, places in chunks([job.picture for job in group], renumbered(blame, samples)):
            rendering = Rendering(chunk.before(segment_of(form)), Pictures(chunk.layer), None, threads)
            if stacked:
                failures = rendering.write([group[0].images], np.array([group[place].slot for place in places]))
            else:
                failures = rendering.write_apart([group[place].images for place in places])
            for sample, error in failures.items():
                blame(samples[places[sample]], error)
