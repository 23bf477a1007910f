"""A transform as nodes: runs of fused steps, branches, and steps that run as written."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ..ops.form import IMAGE, Fields, Finishing, Form, Interleaved
from ..ops.op import OpList
from ..ops.tensors import Convert
from ..sampling.draws import Draws, Keys
from ..transforms.albumentations import adapted
from ..transforms.delivery import Delivery
from ..transforms.fixed import Fixed
from . import rules  # noqa: F401
from .rule import Fused, Headroom, Unfusable, branches_of, flatten, fuse_step, is_known, may_be_users
from .rules.albumentations import split
from .snapshot import Snapshot


@dataclass(frozen=True)
class AsWritten:
    """A step that is simply called, one sample at a time. ``reason`` is for ``explain()``."""

    position: int
    reason: str


@dataclass(frozen=True)
class Branch:
    """A step that gives a list with the result of each plan on the same input."""

    position: int
    form: Form
    plans: list["Plan"]


class FixedSteps(NamedTuple):
    """Leading steps that end in a `Fixed` one. They run as written on each file as it is opened."""

    steps: tuple[Any, ...]
    cache_keys: tuple[str, ...]

    @classmethod
    def of(cls, steps: list[Any], form: Form) -> "FixedSteps | None":
        keys, found = [], None
        for step in steps:
            if isinstance(step, Fixed):
                keys.append(f"fixed({step.key})")
                found = cls(tuple(steps[: len(keys)]), tuple(keys))
                continue
            try:
                fused = fuse_step(step, form)
            except Unfusable:
                break
            if fused.kind != "fixed" or not fused.key or fused.form != form:
                break
            keys.append(fused.key)
        return found


@dataclass(frozen=True)
class Segment:
    """The longest run of steps that the kernels can take in one go."""

    position: int
    stop: int
    form: Form  # After the last step.
    actions: list[tuple[int, Fused]]  # The steps that move or change levels, with their positions.
    then: AsWritten | Branch | None = None  # How the step at ``stop`` runs, if there is one.
    extra_steps: int = 0  # How many steps the splitting of an Albumentations pipeline has added.
    opening: FixedSteps | None = None

    @cached_property
    def cache_keys(self) -> list[str]:
        """The keys of the leading actions that give the same bytes every time, and so can be cached."""
        keys = [fused.key if fused.kind == "fixed" else "" for _, fused in self.actions]
        return keys[: [*keys, ""].index("")]

    @cached_property
    def conversion(self) -> Convert:
        """The op that ends the segment."""
        return Convert(self.form)

    @property
    def headroom(self) -> Headroom | None:
        return self.actions[0][1].headroom if self.actions and not (self.form.mask or self.opening) else None

    def add_conversion(self, ops: OpList) -> None:
        """End the list with the segment's conversion, unless the result is plain levels."""
        if (mean := self.form.output.mean_image) is not None:
            ops.require(ops.sizes == mean.shape[1:], f"but the mean image is {mean.shape[1:]}. Crop to that size")
        if not self.form.image.pil and self.form.image.container is not Interleaved:
            ops.add(self.conversion)

    def add_ops(self, ops: OpList, keys: Keys | None, begin: int = 0, end: int | None = None) -> None:
        """Add the ops of actions ``begin`` to ``end`` to the list. Only random ones need the samples' keys."""
        for position, fused in self.actions[begin:end]:
            fused.draw(ops, None if keys is None else Draws(keys, position - self.extra_steps))


Node = Segment | Branch | AsWritten


class Plan:
    """What follows a step that runs as written depends on what it returns, so nodes are made as samples reach them."""

    def __init__(
        self, transform: Any, fields: Fields = IMAGE, fuse: bool = True, delivery: Delivery | None = None
    ) -> None:
        transform = adapted(transform)
        self.steps, self._extra_steps = (
            split(flatten(transform, fields), fields) if fuse or transform is None else ([transform], 0)
        )
        self.fields, self.fuse, self.delivery = fields, fuse, delivery
        if delivery:
            self.steps.append(Delivery(delivery.dtype, delivery.channels_last, paired=fields != IMAGE))
        self._segments: dict[tuple[int, Form], Segment] = {}

    def draw_position(self, position: int) -> int:
        """What a step's draws follow from: its position as the user wrote it. The parts of a step share one."""
        return max(position - self._extra_steps, 0)

    @cached_property
    def last_user_step(self) -> int:
        """The position of the last step that may run code of the user's, or -1."""
        return max((position for position, step in enumerate(self.steps) if may_be_users(step)), default=-1)

    def call(self, position: int, value: Any) -> Any:
        step = self.steps[position]
        return step(value) if self.fields == IMAGE or isinstance(step, Delivery) else step(*value)

    def segment(self, position: int, form: Form) -> Segment:
        """For pixels that must go through the kernels in any case. It may hold no step."""
        if (segment := self._segments.get((position, form))) is None:
            segment = self._segments[position, form] = replace(
                self._fuse(position, form), extra_steps=self._extra_steps
            )
        return segment

    def opening_segment(self, form: Form) -> Segment:
        """For pixels that come from files."""
        if (segment := self._segments.get((-1, form))) is None:
            opening = FixedSteps.of(self.steps, form) if self.fuse and not form.mask else None
            segment = self.segment(len(opening.steps) if opening else 0, form)
            segment = self._segments[-1, form] = replace(segment, position=0, opening=opening) if opening else segment
        return segment

    def node(self, position: int, form: Form | None) -> Node:
        """For a value that exists already, and is fused only if that does more than copy it there and back.

        A sample waits for the rest of its batch only when no step of the user's lies ahead. Those may share state.
        """
        if form is None:
            reason = "it is not given an RGB or grey PIL image or a uint8 tensor"
            return AsWritten(position, reason if self.fuse else "fuse=False")
        segment = self.segment(position, form)
        if segment.stop == position and isinstance(segment.then, AsWritten):
            return segment.then
        if position < self.last_user_step:
            return AsWritten(position, "a step of yours follows, which sees one sample at a time")
        if segment.stop == position and segment.then:
            return segment.then
        worthwhile = segment.actions or segment.form.image.floating or not segment.then
        return segment if worthwhile else AsWritten(position, "it only converts")

    def _fuse(self, start: int, form: Form) -> Segment:
        actions: list[tuple[int, Fused]] = []
        for position, step in enumerate(self.steps[start:], start):
            try:
                if not self.fuse:
                    raise Unfusable("fuse=False")
                if isinstance(step, Fixed):
                    raise Unfusable("it is cached only for files, and only if all steps before it are fixed")
                if (branches := branches_of(step, form)) is not None:
                    if may_be_users(step):
                        raise Unfusable("a view has a step of yours, which sees one sample at a time")
                    # If only the delivery follows, each view is written in its type and layout.
                    delivery = self.delivery if position == len(self.steps) - 2 else None
                    plans = [Plan(branch, self.fields, delivery=delivery) for branch in branches]
                    return Segment(
                        start, position, form, actions, Branch(position, form._replace(output=Finishing()), plans)
                    )
                fused = fuse_step(step, form)
            except Unfusable as obstacle:
                return Segment(start, position, form, actions, AsWritten(position, str(obstacle)))
            form = fused.form
            if fused.action:
                actions.append((position, fused))
        return Segment(start, len(self.steps), form, actions)


class Planner:
    """Keeps a plan until its transform is edited, however deep inside."""

    def __init__(self) -> None:
        self._latest: tuple[Snapshot, Plan] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def plan(self, transform: Any, fields: Fields, fuse: bool = True, delivery: Delivery | None = None) -> Plan:
        latest = self._latest
        if latest is None or latest[1].fields != fields or not latest[0].unchanged(transform):
            latest = self._latest = Snapshot(transform, is_known), Plan(transform, fields, fuse, delivery)
        return latest[1]
