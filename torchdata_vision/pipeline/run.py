"""Takes samples through a plan's nodes, into a batch.

A sample has an *index* in its data set, a *slot* in the batch, and a *place* in whatever group is at hand.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..engine.values import Pictures, into_batch
from ..errors import UnreadableError
from ..hooks.recording import recording_with
from ..kernels.parameters import Integers
from ..lazy.finishing import finish
from ..lazy.jobs import Job
from ..lazy.recording import Recording
from ..lazy.report import Report
from ..lazy.tensors import picture_of
from ..lazy.trace import raise_it
from ..ops.form import IMAGE, Form
from ..ops.op import UnfitError
from ..ops.tensors import Convert
from ..planning.plan import AsWritten, Branch, Node, Plan, Segment
from ..sampling.draws import Keys, derive
from ..sampling.seeding import Seeder
from .batch import Batch
from .step_inputs import InfoOf, inputs_for_step, lazy_images
from .waiting import Waiting, form_of_any

_WAITING_BYTES = 64 << 20  # Intermediate images wait for the rest of their batch up to this total.
_CONVERTED_BYTES = 2 << 20  # Or this, where they are only converted: that is quick to begin, and they are still warm.

Fail = Callable[[int, UnreadableError | UnfitError], None]


@dataclass
class Run:
    """One batch on its way through a plan.

    A segment's rules draw ops for all samples at once, and `realize` runs them. Where the plan goes on with steps that
    run as written, each sample passes those alone and in order, as a lazy image if it can. It then waits for the others
    at the next segment.

    Attributes:
        keys: One for each slot of the batch. All of a sample's draws follow from it.
        fail: Hears the slot of a sample that goes no further. The others go on.
        taken: The nodes that samples have reached, which ``explain()`` prints.
        ends_lazily: Whether PIL images that the kernels would finish may stay lazy, for a ``collate_fn`` to go on with.
    """

    plan: Plan
    batch: Batch
    keys: Keys
    seeder: Seeder
    fail: Fail = raise_it
    threads: int = 1
    taken: dict[tuple[Plan, int], Node] = field(default_factory=dict)
    report: Report | None = None
    ends_lazily: bool = False
    recorded: int = 0  # The calls on lazy values.

    @property
    def fused_nothing(self) -> bool:
        """Whether there were steps, and the kernels took no part of any."""
        written = {type(node) for node in self.taken.values()} == {AsWritten}
        return self.plan.fuse and written and not self.recorded

    def enter(self, node: Node) -> None:
        """Note that a sample has reached this node."""
        self.taken[self.plan, node.position] = node
        if isinstance(node, Segment) and node.then:
            self.enter(node.then)

    def from_segment(
        self, segment: Segment, pictures: Pictures, slots: Integers, info: InfoOf | None = None, first_action: int = 0
    ) -> None:
        """Run a segment on these pictures, from its ``first_action`` on, and then the rest of the plan."""
        self.enter(segment)
        try:
            segment.add_ops(ops := pictures.ops, self.keys[slots], first_action)
            segment.add_conversion(ops)
        except UnfitError as error:
            self.fail(int(slots[error.sample]), error)
            raise
        ends_in_tensors = self.batch.count > 1 and not (segment.then or segment.form.image.pil)
        alike = ends_in_tensors and (ops.sizes == ops.sizes[0]).all()
        if alike and self._write_in_place(pictures, segment.conversion, slots):
            return
        if self.ends_lazily and not segment.then and segment.form.image.pil and pictures.masks is None:
            images = lazy_images(pictures, segment.form.image.mode, info or pictures.images.info, slots.tolist())
            for slot, image in zip(slots.tolist(), images):
                self.batch.put(slot, image)
        else:
            values = inputs_for_step(
                self.plan, segment, pictures, info or pictures.images.info, slots.tolist(), self.threads
            )
            self.from_values(segment.stop, values, slots, segment.then)

    def _write_in_place(self, pictures: Pictures, conversion: Convert, slots: Integers) -> bool:
        """Realize pictures of one size in the batch's own tensors. False if they don't fit those."""
        batch, form, size = self.batch, conversion.form, pictures.ops.sizes[0].tolist()
        narrow = batch.narrow_arrays_for(conversion, size, pictures.masks.depth() if pictures.masks else 0)
        if not (arrays := narrow or batch.arrays_for(form, form.layouts(*size))):
            return False
        failures = into_batch(pictures, conversion, arrays, slots, self.threads, batch.rectangles if narrow else None)
        for place, failure in failures.items():
            self.fail(int(slots[place]), failure)
        return True

    def from_values(self, position: int, values: Iterable[Any], slots: Integers, node: Node | None = None) -> None:
        """Run the steps from ``position`` on values of any type. ``node`` settles how the first of them runs."""
        recording, jobs = Recording(threads=self.threads, report=self.report), list[Job]()
        may_record = self.plan.fuse and position < len(self.plan.steps)
        with recording_with(recording) if may_record else contextlib.nullcontext():
            for waiting in self._one_by_one(position, iter(values), slots, node, recording, jobs):
                for pictures, info, own in waiting.groups(self.fail):
                    if isinstance(waiting.node, Branch):
                        self._from_branch(waiting.node, pictures, own, info)
                    else:
                        self.from_segment(waiting.node, pictures, own, info)
        finish(recording, self._give_up, jobs)
        self.recorded += recording.recorded

    def _give_up(self, slot: int | None, error: UnreadableError) -> None:
        if slot is None:  # A picture that the user's step had opened for itself.
            raise error
        self.batch.drop(slot)
        self.fail(slot, error)

    def _one_by_one(
        self,
        first: int,
        values: Iterator[Any],
        slots: Integers,
        given: Node | None,
        recording: Recording,
        jobs: list[Job],
    ) -> Iterator[Waiting]:
        """Take each value through steps as written, until it is finished or the kernels can go on."""
        plan, held, seeds = self.plan, 0, list[int]()
        groups: dict[tuple[int, Form], Waiting] = {}
        for place, slot in enumerate(slots.tolist()):
            recording.begin(slot)
            if isinstance(value := next(values), UnreadableError):
                self.fail(slot, value)
                continue
            try:
                for position in range(first, len(plan.steps)):
                    node = given if position == first else None
                    form = form_of_any(value, plan.fields) if plan.fuse and not isinstance(node, AsWritten) else None
                    self.enter(node := node or plan.node(position, form))
                    if form and not isinstance(node, AsWritten):
                        waiting = groups.get((position, form)) or Waiting(node, form)
                        held += waiting.add(slot, value)
                        groups[position, form] = waiting
                        break
                    if position == first:
                        seeds = seeds or self.seeder.seeds(self.keys[slots], plan.draw_position(first))
                        self.seeder.seed(seeds[place])
                    value = plan.call(position, value)
                else:
                    self._put(slot, value, jobs)
            except UnreadableError as error:  # A lazy image's file, met within a step.
                self.fail(slot, error)
            warm = held > _CONVERTED_BYTES * self.threads and all(each.only_converts for each in groups.values())
            if warm or held > _WAITING_BYTES:
                yield from groups.values()
                groups, held = {}, 0
        yield from groups.values()

    def _put(self, slot: int, value: Any, jobs: list[Job]) -> None:
        """A lazy tensor is realized straight into its slot."""
        picture = picture_of(value) if self.batch.count > 1 else None
        if not (picture and (form := form_of_any(value, IMAGE))):
            return self.batch.put(slot, value)
        conversion, size = picture.conversion(form.output.channels_last), [*picture.trace.size[::-1]]
        if arrays := self.batch.narrow_arrays_for(conversion, size):
            self.batch.rectangles[slot] = picture.rectangles(conversion)
            jobs.append(Job(picture.as_levels(), conversion.to_levels, arrays[0], slot))
        elif arrays := self.batch.arrays_for(form, form.layouts(*size)):
            jobs.append(Job(picture, conversion, arrays[0], slot))
        else:
            self.batch.put(slot, value)

    def _from_branch(self, branch: Branch, pictures: Pictures, slots: Integers, info: InfoOf) -> None:
        """Each view is a batch of its own, with keys of its own, of the same pictures."""
        views, places = [], np.arange(len(slots))
        for number, plan in enumerate(branch.plans):
            keys = derive(self.keys[slots], ((self.plan.draw_position(branch.position) + 1) << 32) + number)
            run = replace(self, plan=plan, batch=Batch(len(slots)), keys=keys)
            run.fail = lambda place, error: self.fail(int(slots[place]), error)
            run.from_segment(plan.segment(0, branch.form), pictures.take(places.tolist()), places, info)
            views.append(run.batch.values())
        self.from_values(branch.position + 1, map(list, zip(*views)), slots)
