"""Batch speed for a subclass whose ``__getitem__`` asks ``super()`` for one sample at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import UnreadableError
from ..memory.collation import Sample
from ..ops.op import UnfitError
from ..sampling.keys import KeyedIndex, draw_keys, own_rank, peek_keys
from ..sampling.seeding import Seeder
from .batch import Batch
from .pipeline import Pipeline, positions
from .run import Run


class Ahead:
    """Renders the batch that DataLoader asked for, with the keys that its samples would draw one after another.

    A result is served only if its index, key, plan and picture are what the call would have used. So whatever the
    subclass does in between, it gets the same bytes, and a wrong guess costs only time.
    """

    def __init__(self, asked: Sequence[Any], parent_rank: int | None) -> None:
        self._asked, self._rank = asked, own_rank(parent_rank)
        self.keyed = isinstance(asked[0], KeyedIndex)
        self._ready: dict[tuple[Any, ...], Any] | None = None

    @property
    def paid_off(self) -> bool:
        """False if most of what was rendered went unused."""
        return len(self._ready or ()) <= len(self._asked) // 2

    def _render(self, pipeline: Pipeline, first: Any) -> dict[tuple[Any, ...], Any]:
        if pipeline.load or pipeline.segment.then or first is not self._asked[0]:
            return {}  # Users' own steps must run in their turn.
        try:
            indices, keys = positions(self._asked, len(pipeline.table)), peek_keys(self._asked, self._rank)
            identities, batch = pipeline.identities(indices), Batch(len(indices))
            run = Run(
                pipeline.plan,
                batch,
                keys,
                Seeder(False),
                lambda slot, _: batch.put(slot, None),
                pipeline.settings.threads,
            )
            pipeline.feed(run, np.arange(len(indices)), indices)
        except (IndexError, UnfitError, UnreadableError):  # Raised when that sample's turn comes, if it does.
            return {}
        return {(pipeline.plan, *guess): value for *guess, value in zip(keys.tolist(), identities, batch.values())}

    def fetch(self, pipeline: Pipeline, asked: Any) -> Any:
        if self._ready is None:
            self._ready = self._render(pipeline, asked)
        index, (key, seeded) = positions([asked], len(pipeline.table)), draw_keys([asked], self._rank)
        value = None
        if self._ready:
            value = self._ready.pop((pipeline.plan, key.item(), pipeline.identities(index)[0]), None)
        if value is None:
            return pipeline.serve(index, key, seeded)[0]
        with Seeder(seeded) as seeder:
            targets = pipeline.targets(index, key, seeder)
        return Sample(value if targets is None else (value, *targets))
