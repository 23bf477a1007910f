"""Takes samples through a plan's nodes, into a batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import PIL.Image

from ..decoding.masks import as_channels
from ..errors import UnreadableError
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from ..planning.canvas import UnfitError
from ..planning.draws import Keys, derive
from ..planning.form import IMAGE, Fields, Form, form_of
from ..planning.plan import AsWritten, Branch, Node, Plan, Segment
from ..reading.layers import HeldLayer, Pictures
from ..sampling.seeding import Seeder
from .batch import Batch
from .pairs import OnPILImages, PendingMask
from .pending.deferral import Deferral, Notes
from .pending.finishing import Job, deferring, finish
from .pending.handing import images_of, is_as_read, masks_of
from .pending.images import PendingImage, pending
from .pending.pictures import Chunk, Picture, chunks, raise_it, renumbered
from .pending.tensors import PendingTensor, layout_of
from .rendering import Rendering

_HELD_BYTES = 64 << 20  # Intermediate images wait for the rest of their batch up to this total.
_CONVERTED_BYTES = 2 << 20  # Or this, where they are only converted: that is quick to begin, and they are still warm.

Fail = Callable[[int, UnreadableError | UnfitError], None]


def _interleaved(planes: Bytes) -> Bytes:
    return planes.transpose(1, 2, 0).copy() if planes.strides[0] == 1 else np.stack(list(planes), axis=2)


def _form_of(value: Any, fields: Fields) -> Form | None:
    return value._form if isinstance(value, PendingTensor) and fields == IMAGE else form_of(value, fields)


@dataclass
class _Waiting:
    """Samples that go on from the same node."""

    node: Segment | Branch
    slots: list[int] = field(default_factory=list)
    images: list[Bytes] = field(default_factory=list)
    masks: list[Bytes] = field(default_factory=list)
    infos: list[dict[Any, Any]] = field(default_factory=list)
    pending: list[Picture] = field(default_factory=list)

    @property
    def only_converted(self) -> bool:
        return isinstance(self.node, Segment) and not (self.pending or self.node.actions or self.node.then)

    def add_pending(self, slot: int, image: PendingImage | PendingTensor) -> int:
        self.slots.append(slot)
        self.pending.append(picture := image._picture)
        return picture.origin.held * 3 * picture.origin.size[0] * picture.origin.size[1]

    def add(self, slot: int, value: Any, form: Form) -> int:
        image, mask = value if form.mask else (value, None)
        # A copy: a step may return memory that it uses again for the next sample.
        pixels = np.atleast_3d(image) if form.image.pil else _interleaved(image.numpy())
        self.slots.append(slot)
        self.images.append(pixels)
        self.infos.append(image.info if isinstance(image, PIL.Image.Image) else {})
        if mask is not None:
            self.masks.append(as_channels(mask.numpy().reshape(mask.shape[-2:])).copy())
        return pixels.nbytes

    def pictures(self) -> Pictures:
        masks = HeldLayer(Arena.of(self.masks)) if self.masks else None
        return Pictures(HeldLayer(Arena.of(self.images), self.infos), masks)


@dataclass
class Run:
    """``keys`` has one for each slot. ``fail`` hears of a sample that goes no further; the others do."""

    plan: Plan
    batch: Batch
    keys: Keys
    seeder: Seeder
    fail: Fail = raise_it
    threads: int = 1
    taken: dict[tuple[Plan, int], Node] = field(default_factory=dict)  # The route, which explain() prints.
    notes: Notes | None = None
    recorded: int = 0  # The calls on pending images.

    @property
    def fused_nothing(self) -> bool:
        """Whether there were steps, and the kernels took no part of any."""
        written = {type(node) for node in self.taken.values()} == {AsWritten}
        return self.plan.fuse and written and not self.recorded

    def enter(self, node: Node) -> None:
        self.taken[self.plan, node.position] = node
        if isinstance(node, Segment) and node.then:
            self.enter(node.then)

    def render(self, segment: Segment, pictures: Pictures, slots: Integers, chunk: Chunk | None = None) -> None:
        """Run a segment on its pictures, then the remaining steps. A ``chunk`` has actions that come first."""
        self.enter(segment)
        try:
            whole = chunk.before(segment) if chunk else segment
            handed = self._pending(segment, pictures, slots, chunk)
            rendering = None if handed else Rendering(whole, pictures, self.keys[slots], self.threads)
        except UnfitError as error:
            self.fail(int(slots[error.sample]), error)
            raise
        if rendering is None:
            return self.resume(segment.stop, handed or (), slots, segment.then)
        stacks = self.batch.count > 1 and not segment.then and rendering.stackable
        if stacks and (outs := self.batch.room(segment.form, rendering.layouts(0))):
            for sample, failure in rendering.write(outs, slots).items():
                self.fail(int(slots[sample]), failure)
        else:
            values = rendering.values(mask_info=bool(self.plan.steps) and type(self.plan.steps[0]) is OnPILImages)
            self.resume(segment.stop, values, slots, segment.then)

    def _pending(
        self, segment: Segment, pictures: Pictures, slots: Integers, chunk: Chunk | None
    ) -> Iterator[Any] | None:
        """For a step that runs as written on PIL images: the segment's results, while they are still in their files."""
        layer, masks, form, keys = pictures.images, pictures.masks, segment.form, self.keys[slots]
        if not (self.plan.fuse and layer.budget and form.image.pil and isinstance(segment.then, AsWritten)):
            return None
        if masks and not (type(self.plan.steps[0]) is OnPILImages and masks.depth() == 1):
            return None
        chunk = (chunk or Chunk(layer)).then(lambda canvas, some: segment.record(canvas, keys[some], pictures.done))
        chunk.draw(canvas := layer.canvas(False), range(len(slots)))
        images = images_of(chunk, canvas.sizes, "RGB" if form.image.channels == 3 else "L", slots.tolist())
        if masks is None:
            return images
        return zip(images, (pending(mask, dict, PendingMask) for mask in masks_of(masks, slots.tolist())))

    def resume(self, position: int, values: Iterable[Any], slots: Integers, node: Node | None = None) -> None:
        """Run the steps from ``position`` on values of any type. ``node`` settles how the first of them runs."""
        deferral, jobs = Deferral(threads=self.threads, notes=self.notes), list[Job]()
        with deferring(deferral, self.plan.foreign_steps or None):
            for waiting in self._gather(position, iter(values), slots, node, deferral, jobs):
                self._go_on(waiting)
        finish(deferral, self._give_up, jobs)
        self.recorded += deferral.recorded

    def _give_up(self, slot: int | None, error: UnreadableError) -> None:
        if slot is None:  # A picture that the user's step had opened for itself.
            raise error
        self.batch.drop(slot)
        self.fail(slot, error)

    def _go_on(self, waiting: _Waiting) -> None:
        node, slots = waiting.node, np.array(waiting.slots)
        if isinstance(node, Branch):
            self._branch(node, waiting.pictures(), slots)
        elif waiting.pending:
            for chunk, places in chunks(waiting.pending, renumbered(self.fail, waiting.slots)):
                self.render(node, Pictures(chunk.layer), slots[places], chunk)
        else:
            self.render(node, waiting.pictures(), slots)

    def _gather(
        self,
        first: int,
        values: Iterator[Any],
        slots: Integers,
        given: Node | None,
        deferral: Deferral,
        jobs: list[Job],
    ) -> Iterator[_Waiting]:
        """Take each value through steps as written, until it is finished or the kernels can go on."""
        plan, held, seeds = self.plan, 0, list[int]()
        groups: dict[tuple[int, Form, bool], _Waiting] = {}
        for place, slot in enumerate(slots.tolist()):
            deferral.begin(slot)
            if isinstance(value := next(values), UnreadableError):
                self.fail(slot, value)
                continue
            try:
                for position in range(first, len(plan.steps)):
                    settled = position == first and isinstance(given, AsWritten)
                    form = _form_of(value, plan.fields) if plan.fuse and not settled else None
                    self.enter(node := given if given and settled else plan.node(position, form))
                    if form and not isinstance(node, AsWritten):
                        waits = isinstance(node, Segment) and (isinstance(value, PendingTensor) or is_as_read(value))
                        waiting = groups.get((position, form, waits)) or _Waiting(node)
                        held += waiting.add_pending(slot, value) if waits else waiting.add(slot, value, form)
                        groups[position, form, waits] = waiting
                        break
                    if position == first:
                        seeds = seeds or self.seeder.seeds(self.keys[slots], plan.number(first))
                        self.seeder.seed(seeds[place])
                    value = plan.call(position, value)
                else:
                    self._put(slot, value, jobs)
            except UnreadableError as error:  # A pending image's file, met within a step.
                self.fail(slot, error)
            if held > _HELD_BYTES or (
                held > _CONVERTED_BYTES * self.threads and all(each.only_converted for each in groups.values())
            ):
                yield from groups.values()
                groups, held = {}, 0
        yield from groups.values()

    def _put(self, slot: int, value: Any, jobs: list[Job]) -> None:
        stacks = isinstance(value, PendingTensor) and self.batch.count > 1
        if stacks and (outs := self.batch.room(value._form, [layout_of(value._form, value._picture.size)])):
            jobs.append(Job(value._picture, value._form, outs[0], slot))
        else:
            self.batch.put(slot, value)

    def _branch(self, branch: Branch, pictures: Pictures, slots: Integers) -> None:
        views = []
        for number, plan in enumerate(branch.plans):
            keys, batch = (
                derive(self.keys[slots], (self.plan.number(branch.position) + 1 << 32) + number),
                Batch(len(slots)),
            )
            run = replace(self, plan=plan, batch=batch, keys=keys, fail=lambda at, why: self.fail(int(slots[at]), why))
            run.render(plan.segment(0, branch.form), pictures, np.arange(len(slots)))
            views.append(batch.values())
        self.resume(branch.position + 1, map(list, zip(*views)), slots)
