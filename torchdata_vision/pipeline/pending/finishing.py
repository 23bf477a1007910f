"""Makes everything that is still pending at the end of a batch, together."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import UnreadableError
from ...loading import collation, torch_internals
from ...planning.form import Form
from ..batch import Batch
from ..layers import Pictures
from ..rendering import Rendering
from .deferral import Deferral, current
from .images import LateInfo, PendingImage
from .pictures import Origin, Picture, chunks, read_whole, renumbered
from .steps import standing_in
from .tensors import PendingTensor, layouts_of, segment_of

Blame = Callable[[Any, UnreadableError], None]  # Hears an origin's ``sample``.

_SHARED_PIXELS = 8 << 20  # Pictures with several views are decoded whole, up to this total at a time.


class Job(NamedTuple):
    """A picture that is wanted as a tensor, in a slot of a batch."""

    picture: Picture
    form: Form
    batch: Batch
    slot: int


@contextlib.contextmanager
def deferring(deferral: Deferral, holder: Any) -> Iterator[None]:
    """Users' code runs within this. ``holder`` has their steps."""
    token = current.set(deferral)
    try:
        with standing_in(holder):
            yield
    finally:
        current.reset(token)


def collate(samples: list[Any], jobs: list[Job]) -> Any:
    """``default_collate``. A column of pending tensors becomes a batch buffer, which ``jobs`` have yet to fill."""

    def stack(column: list[torch.Tensor]) -> torch.Tensor | None:
        pending = [each for each in column if isinstance(each, PendingTensor)]
        if not pending:
            return collation.stack(column)
        form, batch = pending[0]._form, Batch(len(column), collated=True)
        with torch_internals.plain_tensors():
            layouts = {(tuple(each.shape), each.dtype) for each in column}
        alike = all(each._form.image.container is form.image.container for each in pending)
        if len(layouts) > 1 or not alike or not all(map(collation.is_ordinary, _real(column))):
            return None
        batch.room(form, list(layouts))
        stacked = batch.images()
        for slot, each in enumerate(column):
            if isinstance(each, PendingTensor):
                jobs.append(Job(each._picture, each._form, batch, slot))
            else:
                stacked[slot] = each
        return stacked

    return torch_internals.collate_with(samples, None, stack)


def _real(column: list[torch.Tensor]) -> list[torch.Tensor]:
    return [each for each in column if not isinstance(each, PendingTensor)]


def finish(deferral: Deferral, blame: Blame, jobs: Sequence[Job] = ()) -> None:
    """Do the jobs, and make real whatever anyone still holds."""
    groups: dict[tuple[Form, tuple[int, int]], list[PendingTensor]] = {}
    for reference in deferral.tensors:
        if isinstance(tensor := reference(), PendingTensor):
            groups.setdefault((tensor._form, tensor._picture.size), []).append(tensor)
    batches = [(Batch(len(group)), group) for group in groups.values()]
    held = [Job(each._picture, each._form, batch, slot) for batch, group in batches for slot, each in enumerate(group)]
    for (form, size), (batch, _) in zip(groups, batches):
        if batch.count > 1:
            batch.room(form, layouts_of(form, size))
    failed = set()

    def fail(sample: Any, error: UnreadableError) -> None:
        if sample not in failed:
            failed.add(sample)
            blame(sample, error)

    images = [image for reference in deferral.images if isinstance(image := reference(), LateInfo)]
    deferral.tensors.clear()
    deferral.images.clear()
    for some in _with_shared_origins([*jobs, *held], fail):
        _render(some, fail, deferral.threads)
    for batch, group in batches:
        sound = [tensor._picture.origin.sample not in failed for tensor in group]
        for tensor, value in compress(zip(group, batch.values()), sound) if any(sound) else ():
            tensor.fill(value)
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
    """The only tensor of its size has no batch to be stacked in. Those are decoded together all the same."""
    groups: dict[tuple[Form, Batch | None], list[Job]] = {}
    for job in jobs:
        groups.setdefault((job.form, job.batch if job.batch.stacks else None), []).append(job)
    for (form, batch), group in groups.items():
        samples = [job.picture.origin.sample for job in group]
        for chunk, places in chunks([job.picture for job in group], renumbered(blame, samples)):
            rendering = Rendering(chunk.before(segment_of(form)), Pictures(chunk.layer), None, threads)
            if batch:
                outs = batch.room(form, rendering.layouts(0))
                assert outs
                for sample, error in rendering.write(outs, np.array([group[place].slot for place in places])).items():
                    blame(samples[places[sample]], error)
                continue
            for place, result in zip(places, rendering.values()):
                if isinstance(result, UnreadableError):
                    blame(samples[place], result)
                else:
                    group[place].batch.put(group[place].slot, result)
