"""Realizes many traces as tensors, in as few calls as it can."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.outputs import Destination, Separate, Stacked
from ..engine.realize import realize
from ..errors import UnreadableError
from ..memory.narrowed import Rectangle
from ..ops.form import Stage
from ..ops.tensors import Convert, Paste, converting
from .recording import checker
from .trace import Origin, Trace, groups, read_whole, renumbered
from .value_tables import ValueTable, levels

Blame = Callable[[Any, UnreadableError], None]  # Hears the ``sample`` of an origin that can't be read.

_SHARED_PIXELS = 8 << 20  # Pictures with several views are decoded whole, up to this total at a time.


def raise_for_sample(index: Any, error: UnreadableError) -> None:
    """The `Blame` that gives up, and names the sample if it is known."""
    raise type(error)(str(error) if index is None else f"Sample {index}: {error}") from error


class Picture(NamedTuple):
    """One C×H×W image of a lazy tensor: its levels, and what has become of each level."""

    trace: Trace
    table: ValueTable

    @property
    def is_patched(self) -> bool:
        """Whether values have been written over it. That is done last, so only linear conversions may follow."""
        return bool(self.trace.ops) and type(self.trace.ops[-1]) is Paste

    def conversion(self, channels_last: bool, exact: bool | None = None) -> Convert:
        """The op that ends it. By default it is ``exact`` for one channel, which may hold ids that code compares."""
        patched, exact = self.is_patched, self.trace.mode != "RGB" if exact is None else exact
        conversion = self.table.exact if exact and not patched else self.table.linear
        if not (patched or channels_last):
            return conversion
        form = conversion.form
        return converting(form.at(Stage.PATCHED if patched else form.output.stage, channels_last=channels_last))

    def as_levels(self) -> "Picture":
        """Without its conversion, and without what has been written over it."""
        ops = tuple(op for op in self.trace.ops if type(op) is not Paste)
        return Picture(self.trace._replace(ops=ops), levels(len(self.trace.mode)))

    def rectangles(self, conversion: Convert) -> list[Rectangle]:
        """What has been written over it, as that conversion leaves it."""
        rectangles = []
        for paste in (op for op in self.trace.ops if type(op) is Paste):
            (top, left), (height, width) = paste.corner, paste.size
            values = conversion.of_patch(paste.block.values, paste.units)
            rectangles.append(Rectangle((top, left, top + height, left + width), values))
        return rectangles


class Job(NamedTuple):
    """A picture that is wanted in one slot of an N×C×H×W array."""

    picture: Picture
    conversion: Convert
    images: NDArray[Any]
    slot: int

    @property
    def origin(self) -> Origin:
        return self.picture.trace.origin


def run_jobs(jobs: Sequence[Job], blame: Blame, threads: int = 1) -> None:
    """Fill the jobs' slots. No picture is decoded twice."""
    for some in _decoding_once(jobs, blame):
        _run(some, blame, threads)


def _decoding_once(jobs: Sequence[Job], blame: Blame) -> Iterator[list[Job]]:
    uses = Counter(job.origin for job in jobs)
    shared: dict[Origin, list[Job]] = {
        origin: [] for origin, count in uses.items() if count > 1 and origin.pixels is None
    }
    lone: list[Job] = []
    for job in jobs:
        shared.get(job.origin, lone).append(job)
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
            job._replace(picture=Picture(job.picture.trace._replace(origin=read), job.picture.table))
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
        fail = renumbered(blame, [job.origin.sample for job in group])
        for pictures, places in groups([job.picture.trace for job in group], fail):
            own = [group[place] for place in places]
            out: Destination
            if stacked:
                out = Stacked(conversion, group[0].images, np.array([job.slot for job in own]))
            else:
                out = Separate(conversion, [job.images[0] for job in own])
            pictures.ops.add(conversion)
            failures = realize(pictures.images, pictures.ops, out, threads)
            for number, error in failures.items():
                fail(places[number], error)
            if check := checker.get():
                for job in (job for number, job in enumerate(own) if number not in failures):
                    check.tensor(job.picture, job.images[job.slot])
