"""Serves samples whose transform takes the image and its target together, as detection's does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._compat import image_objects
from ..errors import UnreadableError
from ..hooks.recording import record_batch
from ..kernels.parameters import Integers
from ..lazy.recording import Recording, current
from ..lazy.report import NOTHING_FUSED, Report
from ..lazy.trace import raise_it
from ..memory.collation import keeping_layout
from ..planning.plan import Plan
from ..reading.lazy_files import LazyFileReader
from ..sampling.keys import KeyedIndex, draw_keys, own_rank
from ..sampling.seeding import Seeder
from ..transforms.delivery import Delivery
from .pipeline import REPLACEMENT_TRIES, Pipeline, positions
from .step_inputs import inputs_for_step, lazy_images

Collate = Callable[[list[Any]], Any]
Failures = dict[int, UnreadableError]  # By the sample's index.


@dataclass
class JointPipeline(Pipeline):
    """A sample is ``transform(image, make_target(label, image.size))``.

    No rule moves a box, so the plan only reads. The transform is called on lazy images, within one `Recording`.
    """

    make_target: Callable[[Any, tuple[int, int]], Any] = field(kw_only=True)

    def _plan(self) -> Plan:
        return self.settings.planner.plan(None, self.form.fields, self.settings.fuse)

    def fetch(self, asked: Sequence[Any], parent_rank: int | None, may_collate: bool = False) -> list[Any]:
        """The samples. Within a batch that users' code is making, they stay lazy until that is complete."""
        outer = current.get()
        # A picture may prove unreadable only when that batch is complete, too late to be replaced.
        joins = outer and outer.opener and self.settings.fuse and not self.settings.replacing
        samples: list[Any] = self.serve(asked, parent_rank, list, outer if joins else None)
        return samples

    def serve(
        self, asked: Sequence[Any], parent_rank: int | None, collate: Collate, outer: Recording | None = None
    ) -> Any:
        """What ``collate`` makes of the samples. A batch in which one is replaced is made again from its start."""
        indices, rank = positions(asked, len(self.table)), own_rank(parent_rank)
        # Keys are drawn only where they are needed, so that a seed gives the draws that it gives in torchvision.
        must_seed = bool(rank) or any(isinstance(index, KeyedIndex) for index in asked)
        keys, tries = draw_keys(asked, rank)[0] if must_seed else None, 0
        while True:
            with Seeder(must_seed) as seeder:
                seeds = [0] * len(indices) if keys is None else seeder.seeds(keys, 0)
                batch, failures = self._attempt(indices, seeder, seeds, collate, outer)
            if not failures:
                return batch
            for index, error in failures.items():
                self.raise_or_report(error, index, hopeless=tries >= REPLACEMENT_TRIES)
            keys, tries = draw_keys(asked, rank)[0] if keys is None else keys, tries + 1
            indices = np.where(np.isin(indices, [*failures]), self.replacements(keys, tries), indices)

    def new_recording(self, spans_a_fetch: bool = False, report: Report | None = None) -> Recording:
        return Recording(LazyFileReader(), self.settings.threads, True, report, spans_a_fetch)

    def try_first_sample(self, report: Report) -> None:
        """Make it for the report's sake, and leave the global generators as they were."""
        recording, indices, failures = self.new_recording(report=report), positions([0], len(self.table)), Failures()
        with Seeder(True) as seeder:
            record_batch(
                recording, lambda: self._samples(indices, seeder, [0], recording, failures), failures.__setitem__
            )
        if failures:
            raise next(iter(failures.values()))

    def _attempt(
        self, indices: Integers, seeder: Seeder, seeds: list[int], collate: Collate, outer: Recording | None
    ) -> tuple[Any, Failures]:
        """The batch, which is of use only if there are no failures."""
        recording, failures = outer or self.new_recording(spans_a_fetch=collate is not list), Failures()

        def make() -> Any:
            samples = self._samples(indices, seeder, seeds, None if outer else recording, failures)
            return None if failures else collate(keeping_layout(samples) if self.settings.channels_last else samples)

        try:
            batch = make() if outer or not self.settings.fuse else record_batch(recording, make, raise_it)
        except UnreadableError:  # Met within users' code or the kernels, where a file of the user's may be the cause.
            if failures := self.read_whole(np.unique(indices), self.settings.reader):
                return None, failures
            raise
        if len(indices) > 1 and not (outer or failures):
            self.settings.first_batch.advise(NOTHING_FUSED if recording.forced and not recording.recorded else "")
        return batch, failures

    def _samples(
        self, indices: Integers, seeder: Seeder, seeds: list[int], recording: Recording | None, failures: Failures
    ) -> list[Any]:
        """None are made if a file can't be opened."""
        images, samples, given = self._open(indices, failures), list[Any](), self.settings.delivery
        delivery = given and Delivery(given.dtype, given.channels_last, paired=True)
        for place, label in enumerate([] if failures else self.table.labels_at(indices)):
            if recording:
                recording.begin(int(indices[place]))
            image = images.pop(place)  # An image that is still held when the batch is complete would be decoded.
            sample = image, self.make_target(label, image.size)
            seeder.seed(seeds[place])
            sample = sample if self.transform is None else self.transform(*sample)
            samples.append(delivery(sample) if delivery else sample)
        return samples

    def _open(self, indices: Integers, failures: Failures) -> dict[int, Any]:
        """A PIL image for each place whose file can be opened."""

        def fail(place: int, error: UnreadableError) -> None:
            failures[int(indices[place])] = error

        reader, threads, images = self.settings.reader, self.settings.threads, {}
        for pictures, places, _ in reader.chunks(self.table, self.segment, indices, fail, threads):
            info, own = pictures.images.info, indices[places].tolist()
            if self.settings.fuse and image_objects.can_be_lazy():
                values = lazy_images(pictures, reader.mode, info, own)
            else:
                values = inputs_for_step(self.plan, self.segment, pictures, info, own, threads)
            for place, value in zip(places.tolist(), values):
                if isinstance(value, UnreadableError):
                    fail(place, value)
                else:
                    images[place] = value
        return images
