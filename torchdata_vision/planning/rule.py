"""What a rule is, and how the rule for a step is found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from ..kernels.parameters import Floats
from .canvas import Canvas
from .draws import Draws
from .form import Form, Stage


class Unfusable(Exception):
    """The kernels don't reproduce this step. The message tells the user why."""


@dataclass(frozen=True)
class Fused:
    """A step as the kernels run it."""

    form: Form  # After the step.
    # Called with a Canvas and, if random, its Draws. Its keywords are plain values: they name a cache.
    action: partial[None] | None = None
    kind: Literal["fixed", "random", "late"] = "fixed"  # Only fixed actions are cached.
    # From image sizes to the fewest source pixels that go into one output pixel along an axis.
    headroom: partial[Floats] | None = None
    optional: bool = True  # The action leaves inactive samples alone, so RandomApply may hold it.

    def draw(self, canvas: Canvas, draws: Draws | None) -> None:
        if self.action:
            self.action(*((canvas, draws) if self.kind == "random" else (canvas,)))


Rule = TypeVar("Rule", bound=Callable[[Any, Form], Fused])
_RULES: dict[type, tuple[Callable[[Any, Form], Fused], Stage]] = {}
SEQUENCES = {v1.Compose, v2.Compose, torch.nn.Sequential}


def rule(*steps: type | str, until: Stage = Stage.OPEN) -> Callable[[Rule], Rule]:
    """Register a rule for types, a name standing for v1's and v2's. It applies up to stage ``until``."""

    def register(function: Rule) -> Rule:
        for step in steps:
            for kind in [getattr(v1, step), getattr(v2, step)] if isinstance(step, str) else [step]:
                _RULES[kind] = function, until
        return function

    return register


def is_v2(step: Any) -> bool:
    return isinstance(step, v2.Transform)


def is_hooked(step: Any) -> bool:
    """Whether calling ``step`` runs code of the user's besides its class's."""
    own = vars(step)
    patched = not own.keys().isdisjoint(("forward", "transform", "make_params", "get_params"))
    return patched or bool(own.get("_forward_hooks") or own.get("_forward_pre_hooks"))


def flatten(transform: Any, paired: bool = False) -> list[Any]:
    """The steps of a transform, nested sequences opened. Only v2's pass a mask along."""
    kind = type(transform)
    if kind in SEQUENCES and (is_v2(transform) or not paired) and not is_hooked(transform):
        members = transform if kind is torch.nn.Sequential else transform.transforms
        return [step for member in members for step in flatten(member, paired)]
    return [] if transform is None else [transform]


def fuse_step(step: Any, form: Form) -> Fused:
    """Apply the step's rule, or raise `Unfusable`."""
    if type(step) not in _RULES:
        parent = next((kind for kind in type(step).__mro__ if kind in _RULES), None)
        raise Unfusable(
            f"a subclass may do anything; {parent.__name__} itself is fused" if parent else "it has no kernel"
        )
    function, until = _RULES[type(step)]
    if is_hooked(step):
        raise Unfusable("it has a hook or a replaced method")
    if not is_v2(step) and (form.masked or form.container is tv_tensors.Image):
        raise Unfusable("a v1 step is given v2's types; use its v2 form")
    if form.stage > until:
        raise Unfusable("it follows a step that is applied to the finished output; move it earlier")
    try:
        return function(step, form)
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        # An odd argument, or a torchvision that keeps it elsewhere. The step itself may well accept it.
        raise Unfusable(f"its settings are not understood ({error})") from error
