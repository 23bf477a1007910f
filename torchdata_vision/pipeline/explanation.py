"""The route that a sample takes through a plan, and what the cache and the decoder can do for the data."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..engine.realize import observed
from ..lazy.report import NOTHING_FUSED, Report
from ..memory.buffers import pool_obstacle
from ..ops.op import OpList
from ..planning.plan import AsWritten, Branch, Node, Plan
from ..sampling.seeding import Seeder
from .batch import Batch
from .cache_notes import reading_notes
from .joint import JointPipeline
from .pipeline import Pipeline, positions
from .run import Run

_WIDEST = 64


class Row(NamedTuple):
    name: str
    state: Literal["cached", "fused", "as written", "unknown", "each time", "one decode for all views"]
    reason: str = ""
    step: Any = None


@dataclass(frozen=True)
class Explanation:
    heading: str
    rows: list[Row]
    notes: list[str]
    cache_note: str = ""
    cache_folder: str = ""

    def __str__(self) -> str:
        width = max((len(row.name) for row in self.rows), default=0)
        table = [f"  {row.name:{width}}  {row.state}{': ' * bool(row.reason)}{row.reason}" for row in self.rows]
        cache = self.cache_note + (f", in {self.cache_folder}" if self.cache_folder else "")
        return "\n".join(filter(None, [self.heading, *table, cache, *self.notes]))


def _name(step: Any) -> str:
    text = " ".join(repr(step).split())
    if text.startswith("<"):
        return str(getattr(step, "__name__", type(step).__name__))
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 4]}...)"


def _rows(plan: Plan, taken: Mapping[tuple[Plan, int], Node], stopped: str, cached: int = 0) -> Iterator[Row]:
    """The first ``cached`` steps are in the cache. ``stopped`` says why the route may end early."""
    fused_until = 0
    for position, step in enumerate(plan.steps):
        node = taken.get((plan, position))
        fused_until = getattr(node, "stop", fused_until)
        if isinstance(node, AsWritten):
            yield Row(_name(step), "as written", node.reason, step)
        elif isinstance(node, Branch):
            yield Row(_name(step), "one decode for all views", step=step)
            views = enumerate((list(_rows(view, taken, stopped)) for view in node.plans), 1)
            for _, group in itertools.groupby(views, lambda view: [(*row[:3], repr(row.step)) for row in view[1]]):
                (first, rows), *repeats = group
                numbers = f"{first}-{first + len(repeats)}" if repeats else first
                yield from (row._replace(name=f"  {numbers}: {row.name}") for row in rows)
        elif position < fused_until:
            yield Row(_name(step), "cached" if position < cached else "fused", step=step)
        else:
            yield Row(_name(step), "unknown", stopped, step)


@contextlib.contextmanager
def listing_ops() -> Iterator[list[str]]:
    """Gives a list that afterwards has the lines that show the ops which were realized meanwhile."""
    lines, lists = list[str](), list[OpList]()
    token = observed.set(lists)
    try:
        yield lines
    finally:
        observed.reset(token)
    for ops in lists:
        if chain := ops.of_sample(0):
            height, width = ops.first_sizes[0]
            lines.append(f"Ops on the first sample, from {height} × {width} pixels: {' > '.join(map(repr, chain))}")


def _route(pipeline: Pipeline, cached: int, report: Report) -> tuple[list[Row], list[str]]:
    """The steps, and the lines that show the ops. Both depend on the data, so the first sample is sent through."""
    reader = replace(pipeline.settings.reader, cache=None)  # Explaining starts no cache.
    pipeline = replace(pipeline, settings=replace(pipeline.settings, reader=reader))
    if isinstance(pipeline, JointPipeline):
        return [], _recorded_route(pipeline, report)
    first, stopped = np.zeros(1, np.int64), ""
    with Seeder(True) as seeder, listing_ops() as ops:
        run = Run(pipeline.plan, Batch(1), np.zeros(1, np.uint64), seeder, report=report)
        if not pipeline.load:
            run.enter(pipeline.segment)
        try:
            pipeline.read_and_run(run, first, positions([0], len(pipeline.table)))
        except Exception as error:  # People ask for the plan when something is wrong, so give what is known.
            stopped = f"the first sample doesn't get here ({type(error).__name__}: {error})"
    return list(_rows(pipeline.plan, run.taken, stopped, cached)), ops


def _recorded_route(pipeline: JointPipeline, report: Report) -> list[str]:
    try:
        with listing_ops() as ops:
            pipeline.try_first_sample(report)
    except Exception as error:  # As in `_route`.
        return [f"The first sample can't be made ({type(error).__name__}: {error})"]
    return [*ops, NOTHING_FUSED] if report.forced and not report.recorded else ops


def _notes(pipeline: Pipeline, rows: list[Row], report: Report) -> Iterator[str]:
    yield from report.lines()
    if (
        rows
        and pipeline.plan.fuse
        and not report.recorded
        and {row.state for row in rows}.isdisjoint(("fused", "cached"))
    ):
        yield NOTHING_FUSED
    if pipeline.runs_one_at_a_time:
        why = "target_transform may read what a step that runs as written left" if pipeline.plan.fuse else "fuse=False"
        yield f"Samples run one at a time: {why}."
    if obstacle := pool_obstacle():
        yield f"The pool of batch buffers is off: {obstacle}."


def explain(pipeline: Pipeline, heading: str = "", more: Sequence[str] = ()) -> Explanation:
    """How each step runs and why, the ops of the first sample, and what the cache can hold."""
    segment, reader = pipeline.segment, pipeline.settings.reader
    decoded, encoded = reader.caches(pipeline.table, segment) if pipeline.decodes else (None, None)
    opening = len(segment.opening.steps) if segment.opening else 0
    cached = segment.actions[len(segment.cache_keys) - 1][0] + 1 if segment.cache_keys else opening
    rows, ops = _route(pipeline, cached if decoded else 0, report := Report())
    notes = [*ops, *_notes(pipeline, rows, report), *more]
    if not pipeline.decodes:
        loading = Row("loader", "as written", "only the default loader is replaced, and cached")
        return Explanation(heading, [loading, *rows] if pipeline.load else rows, notes)
    lines, cache_note, cache_folder = reading_notes(pipeline, decoded, encoded)
    decoding = Row("decode", "cached" if decoded else "each time")
    return Explanation(heading, [decoding, *rows], notes + lines, cache_note, cache_folder)
