"""The route that a sample takes through a plan, and what the cache and the decoder can do for the data."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..cache.store import Cache
from ..decoding.images import PictureFile
from ..memory.buffers import pool_obstacle
from ..planning.canvas import UnfitError
from ..planning.plan import AsWritten, Branch, Node, Plan
from ..reading import surveys
from ..reading.layers import FileLayer
from ..sampling.seeding import Seeder
from .batch import Batch
from .pending.deferral import NOTHING_FUSED, Notes, lines_of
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


def _route(pipeline: Pipeline, cached: int, calls: Notes) -> list[Row]:
    """What follows a step that runs as written depends on what it returns, so the first sample is sent through."""
    reader = replace(pipeline.settings.reader, cache=None)  # Explaining starts no cache.
    pipeline = replace(pipeline, settings=replace(pipeline.settings, reader=reader))
    first, stopped = np.zeros(1, np.int64), ""
    with Seeder(True) as seeder:
        run = Run(pipeline.plan, Batch(1), np.zeros(1, np.uint64), seeder, notes=calls)
        if not pipeline.load:
            run.enter(pipeline.segment)
        try:
            if pipeline.load or pipeline.segment.then:
                pipeline.feed(run, first, positions([0], len(pipeline.table)))
        except Exception as error:  # People ask for the plan when something is wrong, so give what is known.
            stopped = f"the first sample doesn't get here ({type(error).__name__}: {error})"
    return list(_rows(pipeline.plan, run.taken, stopped, cached))


def _amount(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:,.1f} MB"


def _survey(pipeline: Pipeline, encoded: bool) -> tuple[float, float, Counter[str]]:
    """From a sample of the files: the bytes that a cache of all would take, the share that draft shrinks, decoders."""
    count, needed, shrunk, decoders = len(pipeline.table), 0.0, list[bool](), Counter[str]()
    for prefix in pipeline.settings.reader.prefixes(pipeline.table, pipeline.segment):
        sizes = []
        for file in prefix.decoded.open(surveys.spread(count)):
            if isinstance(file, PictureFile):
                shrunk += [bool(FileLayer([file], pipeline.segment.headroom).shrinks[0] > 1)]
                decoders[file.decoder(int(prefix.decoded.layer([file]).shrinks[0]))] += 1
                with contextlib.suppress(UnfitError):
                    sizes.append(prefix.entry_bytes(file)[encoded])
        needed += count * sum(sizes) / max(len(sizes), 1)
    return needed, sum(shrunk) / max(len(shrunk), 1), decoders


def _decoder_note(decoders: Counter[str]) -> str:
    shares = (
        f"{count / decoders.total():.0%} by {name if name == 'libraries' else f'our {name} decoder'}"
        for name, count in decoders.most_common()
    )
    return f"Files are read {', '.join(shares)}."


def _cache_note(folder: Cache | None, needed: float) -> tuple[str, str]:
    if folder is None:
        return "No cache. With cache=True, decoding and the leading fixed steps are done once.", ""
    try:
        limit = folder.limit()
    except OSError as error:
        return f"Cache: {folder.path} can't be used: {error.strerror}.", ""
    share = "all" if needed <= limit else f"about {limit / needed:.0%}"
    return f"Cache: can hold {share} of the data (about {_amount(needed)}, limit {_amount(limit)})", str(folder.path)


def _notes(pipeline: Pipeline, rows: list[Row], calls: Notes) -> Iterator[str]:
    yield from lines_of(calls)
    states = {row.state for row in rows} | {state for _, state in calls}
    if rows and pipeline.plan.fuse and states.isdisjoint(("fused", "cached", "deferred")):
        yield NOTHING_FUSED
    if pipeline.takes_turns:
        why = "target_transform may read what a step that runs as written left" if pipeline.plan.fuse else "fuse=False"
        yield f"Samples run one at a time: {why}."
    if obstacle := pool_obstacle():
        yield f"The pool of batch buffers is off: {obstacle}."


def explain(pipeline: Pipeline, heading: str = "", more: Sequence[str] = ()) -> Explanation:
    segment, reader = pipeline.segment, pipeline.settings.reader
    folder, encoded = reader.caches(pipeline.table, segment) if pipeline.decodes else (None, None)
    opening = len(segment.opening.steps) if segment.opening else 0
    cached = segment.actions[len(segment.keys) - 1][0] + 1 if segment.keys else opening
    rows = _route(pipeline, cached if folder else 0, calls := Notes())
    notes = [*_notes(pipeline, rows, calls), *more]
    if not pipeline.decodes:
        loading = Row("loader", "as written", "only the default loader is replaced, and cached")
        return Explanation(heading, [loading, *rows] if pipeline.load else rows, notes)
    needed, shrunk, decoders = _survey(pipeline, bool(encoded and not folder))
    notes += ["The cache keeps the files encoded. cache_form= chooses."] if encoded and not folder else []
    notes += [_decoder_note(decoders)] if decoders else []
    if reader.draft and segment.headroom:
        notes += [f"draft=True: the decoder shrinks about {shrunk:.0%} of the images."]
    elif shrunk >= 0.1:
        notes += [
            f"draft=True would decode about {shrunk:.0%} of the images faster, at reduced size, with a small error."
        ]
    decoding = Row("decode", "cached" if folder else "each time")
    return Explanation(heading, [decoding, *rows], notes, *_cache_note(folder or encoded, needed))
