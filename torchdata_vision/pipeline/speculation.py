"""Batch speed for a subclass or a wrapper whose ``__getitem__`` asks for one sample at a time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import UnreadableError
from ..memory.collation import Sample
from ..ops.op import UnfitError
from ..sampling.keys import draw_key_parts, keys_of, own_rank, peek_key_parts
from ..sampling.requests import are_integers
from ..sampling.seeding import Seeder
from .batch import Batch
from .pipeline import Pipeline, positions
from .run import Run


class SpeculativeBatch:
    """Makes the batch that DataLoader asked for, with the keys that its samples would draw one after another.

    A result is served only if its key, plan and picture are what the call would have used. So whatever the user's code
    does in between, it gets the same bytes, and a wrong guess costs only time.
    """

    def __init__(self, pipeline: Pipeline, asked: Sequence[Any], parent_rank: int | None) -> None:
        self._rank, self._count = own_rank(parent_rank), len(asked)
        self._ready = self._make(pipeline, asked)

    @staticmethod
    def is_worthwhile(pipeline: Pipeline, asked: Sequence[Any], first: Any) -> bool:
        """Whether the batch begins with the index that has come ``first``. Users' own steps must run in their turn."""
        fused = not (pipeline.load or pipeline.segment.then)
        return fused and len(asked) > 1 and are_integers(asked) and operator.index(first) == asked[0]

    @property
    def was_wasted(self) -> bool:
        """Whether most of what was made has gone unused."""
        return len(self._ready) > self._count // 2

    def _make(self, pipeline: Pipeline, asked: Sequence[Any]) -> dict[tuple[Any, ...], Any]:
        try:
            indices, parts = positions(asked, len(pipeline.table)), peek_key_parts(asked, self._rank)
            identities, batch, threads = pipeline.identities(indices), Batch(len(indices)), pipeline.settings.threads
            run = Run(
                pipeline.plan, batch, keys_of(parts), Seeder(False), lambda slot, _: batch.put(slot, None), threads
            )
            pipeline.read_and_run(run, np.arange(len(indices)), indices)
        except (IndexError, UnfitError, UnreadableError):  # Raised when that sample's turn comes, if it does.
            return {}
        return {(pipeline.plan, *guess): value for *guess, value in zip(parts, identities, batch.values())}

    def fetch(self, pipeline: Pipeline, asked: Any) -> Any:
        """One sample, as `Pipeline.fetch` would give it."""
        index, (parts, must_seed) = positions([asked], len(pipeline.table)), draw_key_parts(asked, self._rank)
        value = self._ready.pop((pipeline.plan, parts, pipeline.identities(index)[0]), None) if self._ready else None
        if value is None:
            return pipeline.fetch_with_keys(index, keys_of([parts]), must_seed)[0]
        if pipeline.table.masks is not None:
            return Sample(value)
        if pipeline.target_transform is None:
            return Sample((value, *pipeline.table.labels_at(index)))
        with Seeder(must_seed) as seeder:
            return Sample((value, *(pipeline.targets(index, keys_of([parts]), seeder) or ())))
