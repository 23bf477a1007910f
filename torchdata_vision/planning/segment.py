"""The longest run of steps that the kernels can take in one go."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..kernels.parameters import Floats
from . import rules  # noqa: F401
from .canvas import Canvas
from .draws import Draws, Keys
from .form import Form
from .rule import Fused, Unfusable, fuse_step


@dataclass(frozen=True)
class Segment:
    stop: int  # The position of the first step that is not part of it.
    obstacle: str  # Why that step isn't.
    form: Form  # After the last step.
    actions: list[tuple[int, Fused]]  # The steps that move or change levels, with their positions.

    @property
    def fixed(self) -> int:
        """How many leading actions give the same bytes every time, and so can be cached."""
        return next((n for n, (_, fused) in enumerate(self.actions) if fused.kind != "fixed"), len(self.actions))

    @property
    def headroom(self) -> partial[Floats] | None:
        return self.actions[0][1].headroom if self.actions and not self.form.masked else None

    def record(self, canvas: Canvas, keys: Keys | None, begin: int = 0, end: int | None = None) -> Canvas:
        """Draw actions ``begin`` to ``end`` on the canvas. Only random ones need keys."""
        for position, fused in self.actions[begin:end]:
            fused.draw(canvas, None if keys is None else Draws(keys, position))
        return canvas


def plan_segment(steps: Sequence[Any], start: int, form: Form) -> Segment:
    """Plan from ``start`` on. This is cheap, and done for each batch: an edited step takes effect at once."""
    actions: list[tuple[int, Fused]] = []
    for position in range(start, len(steps)):
        try:
            fused = fuse_step(steps[position], form)
        except Unfusable as obstacle:
            return Segment(position, str(obstacle), form, actions)
        form = fused.form
        if fused.action:
            actions.append((position, fused))
    return Segment(len(steps), "", form, actions)


def describe(call: partial[Any]) -> str:
    return f"{call.func.__name__.strip('_')}({', '.join(f'{k}={v!r}' for k, v in call.keywords.items())})"
