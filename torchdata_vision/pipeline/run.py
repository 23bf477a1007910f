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
from ..planning.form import Form, form_of
from ..planning.plan import AsWritten, Branch, Node, Plan, Segment
from .batch import Batch
from .layers import HeldLayer, Pictures
from .pairs import OnPILImages
from .rendering import Rendering
from .seeding import Seeder

_HELD_BYTES = 64 << 20  # Intermediate images wait for the rest of their batch up to this total.

Fail = Callable[[int, UnreadableError | UnfitError], None]


def raise_it(slot: int, error: Exception) -> None:
    raise error


def _interleaved(planes: Bytes) -> Bytes:
    return planes.transpose(1, 2, 0).copy() if planes.strides[0] == 1 else np.stack(list(planes), axis=2)


@dataclass
class _Waiting:
    """Samples that go on from the same node."""

    node: Segment | Branch
    slots: list[int] = field(default_factory=list)
    images: list[Bytes] = field(default_factory=list)
    masks: list[Bytes] = field(default_factory=list)
    infos: list[dict[Any, Any]] = field(default_factory=list)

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

    def enter(self, node: Node) -> None:
        self.taken[self.plan, node.position] = node
        if isinstance(node, Segment) and node.then:
            self.enter(node.then)

    def render(self, segment: Segment, pictures: Pictures, slots: Integers) -> None:
        """Run a segment on its pictures, then the remaining steps."""
        self.enter(segment)
        try:
            rendering = Rendering(segment, pictures, self.keys[slots], self.threads)
        except UnfitError as error:
            self.fail(int(slots[error.sample]), error)
            raise
        stacks = self.batch.count > 1 and not segment.then and rendering.stackable
        if stacks and (outs := self.batch.room(segment.form, rendering.layouts(0))):
            for sample, failure in rendering.write(outs, slots).items():
                self.fail(int(slots[sample]), failure)
        else:
            values = rendering.values(mask_info=bool(self.plan.steps) and type(self.plan.steps[0]) is OnPILImages)
            self.resume(segment.stop, values, slots, segment.then)

    def resume(self, position: int, values: Iterable[Any], slots: Integers, node: Node | None = None) -> None:
        """Run the steps from ``position`` on values of any type. ``node`` settles how the first of them runs."""
        for waiting in self._gather(position, values, slots, node):
            if isinstance(waiting.node, Segment):
                self.render(waiting.node, waiting.pictures(), np.array(waiting.slots))
            else:
                self._branch(waiting.node, waiting.pictures(), np.array(waiting.slots))

    def _gather(self, first: int, values: Iterable[Any], slots: Integers, given: Node | None) -> Iterator[_Waiting]:
        """Take each value through steps as written, until it is finished or the kernels can go on."""
        plan, held, seeds = self.plan, 0, list[int]()
        groups: dict[tuple[int, Form], _Waiting] = {}
        for place, (slot, value) in enumerate(zip(slots.tolist(), values)):
            if isinstance(value, UnreadableError):
                self.fail(slot, value)
                continue
            for position in range(first, len(plan.steps)):
                settled = position == first and isinstance(given, AsWritten)
                form = form_of(value, plan.fields) if plan.fuse and not settled else None
                self.enter(node := given if given and settled else plan.node(position, form))
                if form and not isinstance(node, AsWritten):
                    held += groups.setdefault((position, form), _Waiting(node)).add(slot, value, form)
                    break
                if position == first:
                    seeds = seeds or self.seeder.seeds(self.keys[slots], plan.number(first))
                    self.seeder.seed(seeds[place])
                value = plan.call(position, value)
            else:
                self.batch.put(slot, value)
            if held > _HELD_BYTES:
                yield from groups.values()
                groups, held = {}, 0
        yield from groups.values()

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
