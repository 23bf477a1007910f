"""Steps that choose among other steps, and the one that does nothing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torchvision.transforms import v2

from ....kernels.parameters import Flags
from ....ops.form import Form, Stage
from ....ops.op import OpList
from ....sampling.draws import Draws
from ... import choices
from ...rule import Fused, Unfusable, flatten, fuse_step, rule


def _members(transforms: Sequence[Any], form: Form) -> tuple[list[list[Fused]], Form]:
    """The fused steps of each transform, and the form after them, which differs at most in its stage."""
    members: list[list[Fused]] = []
    for transform in transforms:
        members.append([])
        for step in flatten(transform, form.fields):
            try:
                members[-1].append(fused := fuse_step(step, form))
            except Unfusable as obstacle:
                raise Unfusable(f"of its {type(step).__name__}: {obstacle}") from obstacle
            if not fused.can_skip_samples or fused.form.at(form.output.stage) != form:
                raise Unfusable(f"its {type(step).__name__} changes the type, the channels or the units")
            form = fused.form
    return members, form


def _draw_for(chosen: Flags, steps: list[Fused], ops: OpList, draws: Draws) -> None:
    everyone = ops.active
    ops.active = everyone & chosen
    for step in steps:
        step.draw(ops, draws)
    ops.active = everyone


@rule(v2.Identity, until=Stage.FINISHED)
def identity(step: Any, form: Form) -> Fused:
    return Fused(form)


@rule("RandomApply", until=Stage.PATCHED)
def random_apply(step: Any, form: Form) -> Fused:
    members, form = _members(step.transforms, form)
    steps = [each for member in members for each in member]
    return Fused(form, partial(_apply, steps=steps, probability=float(step.p)), "random")


def _apply(ops: OpList, draws: Draws, steps: list[Fused], probability: float) -> None:
    _draw_for(draws.chance(probability), steps, ops, draws)


@rule("RandomChoice", until=Stage.PATCHED)
def random_choice(step: Any, form: Form) -> Fused:
    members, form = _members(step.transforms, form)
    weights = [1.0] * len(members) if step.p is None else list(map(float, step.p))
    if len(weights) != len(members) or min(weights) < 0 or not 0 < sum(weights) < float("inf"):
        raise Unfusable("torchvision refuses these weights")
    return Fused(form, partial(_choose, members=members, weights=weights), "random")


def _choose(ops: OpList, draws: Draws, members: list[list[Fused]], weights: list[float]) -> None:
    chosen, keys = choices.weighted(draws, weights), draws.seeds()
    for number in sorted(set(chosen.tolist())):
        _draw_for(chosen == number, members[number], ops, Draws(keys, number))


@rule("RandomOrder")
def random_order(step: Any, form: Form) -> Fused:
    members, after = _members(step.transforms, form)
    if after != form:
        raise Unfusable("one of its steps is applied to the finished output")
    return Fused(form, partial(_in_any_order, members=members), "random")


def _in_any_order(ops: OpList, draws: Draws, members: list[list[Fused]]) -> None:
    orders, keys = choices.shuffled(draws, [1.0] * len(members)), draws.seeds()
    for turn in orders.T:
        for number in sorted(set(turn.tolist())):
            _draw_for(turn == number, members[number], ops, Draws(keys, number))
