"""A plan in words."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from ..planning.form import Form, form_of
from ..planning.rule import flatten
from .engine import Engine

_WIDEST = 64


def _name(step: Any) -> str:
    text = " ".join(repr(step).split())
    if text.startswith("<"):
        return str(getattr(step, "__name__", type(step).__name__))
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 4]}...)"


def _rows(engine: Engine, form: Form | None, example: Callable[[], Any], cached: int) -> Iterator[tuple[str, str]]:
    """What follows an unfused step depends on the type that it returns, so the steps are tried on an example."""

    @cache
    def before(position: int) -> Any:
        if position == 0:
            return example()
        value, step = before(position - 1), engine.steps[position - 1]
        return step(*value) if engine.paired else step(value)

    position = 0
    while position < len(engine.steps):
        step, obstacle = engine.steps[position], "it is not given an RGB or grey PIL image or a uint8 tensor"
        if position or form is None:
            try:
                form = form_of(before(position), engine.paired)
            except Exception as error:  # People ask for the plan when something is wrong, so give what is known.
                unknown = f"unknown: the first sample doesn't get here ({type(error).__name__}: {error})"
                yield from ((_name(later), unknown) for later in engine.steps[position:])
                return
        if form and engine.has_views(position):
            yield _name(step), "one decode for all views"
            for number, view in enumerate(step.transforms, 1):
                own = replace(engine, steps=flatten(view, engine.paired))
                rows = _rows(own, form, lambda at=position: before(at), 0)  # type: ignore[misc]
                yield from ((f"  {number}: {name}", state) for name, state in rows)
            position += 1
            continue
        if form:
            segment = engine.segment(position, form)
            fused = position == 0 or engine.resumes(position, form)
            for at in range(position, segment.stop):
                yield (
                    _name(engine.steps[at]),
                    "cached" if at < cached else "fused" if fused else "as written: it only converts",
                )
            position, obstacle = segment.stop, segment.obstacle
            if position == len(engine.steps) or engine.has_views(position):
                continue
        yield _name(engine.steps[position]), f"as written: {obstacle}"
        position += 1


def explain_steps(engine: Engine, form: Form | None, example: Callable[[], Any], cached: int) -> list[tuple[str, str]]:
    """Each step's name, and how it runs. The first ``cached`` steps are in the cache."""
    with engine.seeder.restoring():
        engine.seeder.seed(0)
        return list(_rows(engine, form, example, cached))


def advice(rows: list[tuple[str, str]]) -> list[str]:
    states = [state for _, state in rows]
    if not states or "fused" in states or "cached" in states:
        return []
    return [
        "Nothing is fused. Give torchvision's own steps in a Compose, not inside a function or a subclass, "
        "with resizing and cropping first, and leave fuse=True. Inside your own code, fuse(compose) has the kernels."
    ]


def table(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"  {name:{width}}  {state}" for name, state in rows]
