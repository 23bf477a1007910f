"""A table, its transforms and its settings: all that it takes to serve a batch."""

import functools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._compat import image_objects
from ..cache.store import Cache
from ..decoding.images import explaining
from ..engine.source import MemoryPixels
from ..engine.values import Pictures
from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.parameters import Integers
from ..lazy.recording import current
from ..lazy.report import NOTHING_FUSED
from ..ops.form import Form, ImageField, MaskField
from ..ops.op import UnfitError
from ..planning.plan import Plan, Planner, Segment
from ..reading import surveys
from ..reading.reader import Reader
from ..sampling.draws import Keys, derive
from ..sampling.keys import draw_keys, own_rank
from ..sampling.seeding import Seeder
from ..sources.arrays import Arrays
from ..sources.table import Table
from ..transforms.delivery import Delivery
from .batch import Batch
from .once import WarnOnce
from .run import Run

Transform = Callable[..., Any]

_LOADER_STEP, _TARGET_STEP = -2, -1  # The positions for which a user's loader and target_transform are seeded.
_PREPARED = 8  # Samples in a task, for JPEGs decode faster together.
_WHOLE_PIXELS = 4 << 20  # Read at once when samples are read whole.
REPLACEMENT_TRIES = 100
_REPORTS_A_SURVEY = 50


class Fault(NamedTuple):
    """A sample that can't be read."""

    index: int  # type: ignore[assignment]
    path: str
    reason: str


@dataclass(frozen=True)
class Settings:
    """A data set's options, and the state that outlives a call: its plan, and the warnings that it has given.

    ``dataclasses.replace`` gives a copy whose state starts anew.
    """

    reader: Reader = field(default_factory=Reader)
    fuse: bool = True
    threads: int = 1
    replacing: bool = False
    delivery: Delivery | None = None
    planner: Planner = field(default_factory=Planner, init=False)
    reported: set[str] = field(default_factory=set, init=False)
    first_batch: WarnOnce = field(default_factory=WarnOnce, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int | np.integer) or self.threads < 1:
            raise ValueError(f"threads is {self.threads!r}. Pass a whole number, 1 or more.")

    @property
    def channels_last(self) -> bool:
        return self.delivery is not None and self.delivery.channels_last


@functools.cache
def _form_as_read(channels: int, masked: bool) -> Form:
    return Form(ImageField(channels), MaskField() if masked else None)


def positions(asked: Sequence[Any], count: int) -> Integers:
    """Indices of any integer type, counted from 0."""
    indices = list(map(operator.index, asked))
    if indices and (min(indices) < 0 or max(indices) >= count):
        if outside := [index for index in indices if not -count <= index < count]:
            raise IndexError(f"Index {outside[0]} is outside this data set of {count:,} samples.")
        indices = [index % count for index in indices]
    return np.array(indices, np.int64)


@dataclass
class Pipeline:
    """A data set makes one for each call, from its attributes as they are then.

    ``load(index)`` gives the image if the user has a ``loader=`` of their own. Nothing is then decoded or cached here.
    """

    table: Table
    transform: Transform | None
    target_transform: Transform | None
    settings: Settings
    load: Callable[[int], Any] | None = None

    def __post_init__(self) -> None:
        images, masked = self.table.images, self.table.masks is not None
        channels = images.channels if isinstance(images, Arrays) else len(self.settings.reader.mode)
        self.form = _form_as_read(channels, masked)
        self.plan = self._plan()

    def _plan(self) -> Plan:
        return self.settings.planner.plan(self.transform, self.form.fields, self.settings.fuse, self.settings.delivery)

    @property
    def decodes(self) -> bool:
        return not (self.load or isinstance(self.table.images, Arrays))

    @property
    def segment(self) -> Segment:
        """The steps that are fused with reading."""
        return self.plan.opening_segment(self.form) if self.decodes else self.plan.segment(0, self.form)

    @property
    def cache(self) -> Cache | None:
        """The one that serves a batch."""
        decoded, encoded = self.settings.reader.caches(self.table, self.segment)
        return decoded or encoded

    @property
    def runs_one_at_a_time(self) -> bool:
        """Whether to finish each sample before the next: users' code may leave state for ``target_transform``."""
        runs_users_code = self.load is not None or self.plan.last_user_step >= 0
        return not self.settings.fuse or (self.target_transform is not None and runs_users_code)

    @property
    def is_all_fused(self) -> bool:
        """Whether no step runs as written, nor any other code of the user's."""
        return not (self.load or self.target_transform or self.segment.then)

    @property
    def may_end_lazily(self) -> bool:
        """Whether it gives PIL images whose pixels can wait. A bad file then shows too late to be replaced."""
        gives_images = self.decodes and not (self.segment.then or self.form.mask) and self.segment.form.image.pil
        return gives_images and self.settings.fuse and not self.settings.replacing and image_objects.can_be_lazy()

    def fetch(self, asked: Sequence[Any], parent_rank: int | None, may_collate: bool = False) -> list[Any]:
        """The samples at these indices, with keys that are drawn now. See `Batch.samples` for ``may_collate``."""
        return self.fetch_with_keys(
            positions(asked, len(self.table)), *draw_keys(asked, own_rank(parent_rank)), may_collate
        )

    def fetch_with_keys(self, indices: Integers, keys: Keys, must_seed: bool, may_collate: bool = False) -> list[Any]:
        """`fetch`, given what `draw_keys` returned."""
        batch = Batch(len(indices), may_collate)
        with Seeder(must_seed) as seeder:
            served = self.fill_slots(batch, np.arange(len(indices)), indices, keys, seeder)
            return batch.samples(self.targets(served, keys, seeder))

    def fill_slots(self, batch: Batch, slots: Integers, indices: Integers, keys: Keys, seeder: Seeder) -> Integers:
        """Put the samples at ``indices[slots]`` into those slots. Returns the indices with any replacements."""
        failed: list[int] = []
        tries = 0

        def fail(slot: int, error: UnreadableError | UnfitError) -> None:
            self.raise_or_report(error, int(indices[slot]), hopeless=tries >= REPLACEMENT_TRIES)
            failed.append(slot)

        run = Run(self.plan, batch, keys, seeder, fail, self.settings.threads)
        run.ends_lazily = bool(
            (outer := current.get()) and outer.spans_a_fetch and batch.count > 1 and self.may_end_lazily
        )
        self.read_and_run(run, slots, indices[slots])
        while failed:
            slots, indices, tries = np.array(failed), indices.copy(), tries + 1
            failed.clear()
            indices[slots] = self.replacements(keys[slots], tries)
            self.read_and_run(run, slots, indices[slots])
        if batch.count > 1 and self.decodes:
            self.settings.first_batch.advise(NOTHING_FUSED if run.fused_nothing else "")
        return indices

    def replacements(self, keys: Keys, tries: int) -> Integers:
        """The indices to try for samples that can't be read. They follow from the keys, so a run can be repeated."""
        return (derive(keys, tries + (1 << 30)) % len(self.table)).astype(np.int64)

    def read_and_run(self, run: Run, slots: Integers, indices: Integers) -> None:
        """Take the sample at ``indices[i]`` through the plan, into ``slots[i]`` of the run's batch."""
        if self.load:
            seeds = run.seeder.seeds(run.keys[slots], _LOADER_STEP)
            run.from_values(0, self._loaded(indices, lambda place: run.seeder.seed(seeds[place])), slots)
        elif isinstance(self.table.images, Arrays):
            source = MemoryPixels(self.table.images.arena(indices))
            run.from_segment(self.segment, Pictures(source, source.new_ops()), slots)
        else:
            fail = lambda place, error: run.fail(int(slots[place]), error)  # noqa: E731
            for chunk in self.settings.reader.chunks(self.table, self.segment, indices, fail, run.threads):
                run.from_segment(self.segment, chunk.pictures, slots[chunk.places], first_action=chunk.cached_actions)

    def _loaded(self, indices: Integers, seed: Callable[[int], Any] | None = None) -> Iterator[Any]:
        assert self.load
        for place, (index, name) in enumerate(zip(indices.tolist(), self.table.images.names(indices))):
            if seed:
                seed(place)
            try:
                with explaining(name):
                    value = self.load(index)
            except UnreadableError as error:
                value = error
            yield value

    def targets(self, indices: Integers, keys: Keys, seeder: Seeder) -> list[Any] | None:
        """The samples' labels, after ``target_transform``. None where masks stand for them."""
        if self.table.masks is not None:
            return None
        targets = self.table.labels_at(indices)
        if self.target_transform is not None:
            for sample, seed in enumerate(seeder.seeds(keys, _TARGET_STEP)):
                seeder.seed(seed)
                targets[sample] = self.target_transform(targets[sample])
        return targets

    def raise_or_report(self, error: UnreadableError | UnfitError, index: int, hopeless: bool = False) -> None:
        where, reported = self.table.where(index), self.settings.reported
        if isinstance(error, UnfitError):
            name = self.table.images.names(np.array([index]))[0]
            raise ValueError(f"{': '.join(filter(None, (where, name)))}: {error}.") from None
        if not self.settings.replacing:
            raise type(error)(
                f'{where}: {error} verify() lists all such files; on_error="replace" passes over them.'
            ) from error
        new = error.path not in reported
        due = new and len(reported) % _REPORTS_A_SURVEY == 0  # Storage can also fail in the middle of a run.
        if hopeless or (due and surveys.mostly_faulty(self.fault, len(self.table))):
            raise type(error)(f"Most samples can't be read, so none is replaced. {where}: {error}") from error
        if new:
            reported.add(error.path)
            warnings.warn(f"{where}: {error} Another sample takes its place.", stacklevel=1)

    def read_whole(self, indices: Integers, reader: Reader) -> dict[int, UnreadableError]:
        """Read every pixel of these samples, which fills the reader's cache. Returns the errors, by index."""
        errors: dict[int, Any] = {}
        if self.load:
            errors = {place: each for place, each in enumerate(self._loaded(indices)) if isinstance(each, Exception)}
        elif not isinstance(self.table.images, Arrays):
            for pictures, places, _ in reader.chunks(self.table, self.segment, indices, errors.__setitem__):
                for source in filter(None, (pictures.masks, pictures.images)):
                    windows, step = arena.whole(source.sizes), max(_WHOLE_PIXELS // source.sizes.prod(1).max(), 1)
                    for at in range(0, len(places), step):
                        for place, error in source.read(slice(at, at + step), windows[at : at + step])[1].items():
                            errors[int(places[at + place])] = error
        return {int(indices[place]): error for place, error in sorted(errors.items())}

    def identities(self, indices: Integers) -> list[Any]:
        """For each sample, a value that changes whenever one of its pictures may have."""
        images, masks = self.table.images.identities(indices), self.table.masks
        return list(images if masks is None else zip(images, masks.identities(indices)))

    def fault(self, index: int) -> Fault | None:
        reader = replace(self.settings.reader, cache=None, draft=False, verifying=True)
        error = self.read_whole(np.array([index]), reader).get(index)
        return Fault(index, error.path, f"{self.table.where(index)}: {error}") if error else None

    def verify(self) -> list[Fault]:
        if isinstance(self.table.images, Arrays):
            return []
        return [fault for fault in surveys.in_parallel(self.fault, len(self.table), "Verifying") if fault]

    def prepare(self) -> None:
        if isinstance(self.table.images, Arrays) or sys.platform == "win32":  # There, cache=True has warned.
            return
        reader, count = self.settings.reader, len(self.table)
        if self.load or (folder := self.cache) is None:
            raise ValueError("This data set has no cache to prepare. Pass cache=True, or a folder.")

        def fill(begin: int) -> dict[int, UnreadableError]:
            return self.read_whole(np.arange(begin, min(begin + _PREPARED, count)), reader)

        for task, errors in enumerate(surveys.in_parallel(fill, count, "Caching", _PREPARED)):
            for index, error in errors.items():
                self.raise_or_report(error, index)
            if folder.full:
                share = task * _PREPARED / count
                warnings.warn(f"The cache {folder.path} took about {share:.0%} of the samples.", stacklevel=3)
                break
