"""One batch from the samples of several data sets, as a ``ConcatDataset`` asks for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.parameters import Integers
from ..memory.collation import keeping_layout
from ..sampling.draws import Keys
from ..sampling.seeding import Seeder
from .batch import Batch
from .pipeline import Pipeline


class Share(NamedTuple):
    """The slots of the batch that one data set fills, and its own index for each."""

    pipeline: Pipeline
    slots: Integers
    indices: Integers


def serve_joined(shares: Sequence[Share], keys: Keys, must_seed: bool, may_collate: bool) -> list[Any]:
    """`Pipeline.fetch_with_keys` for pipelines that all have masks, or none. ``keys`` has one for each slot."""
    batch, targets = Batch(len(keys), may_collate), dict[int, Any]()
    with Seeder(must_seed) as seeder:
        for pipeline, slots, own in shares:
            if own.max() >= len(pipeline.table):  # The kernels check no index.
                raise IndexError("A data set has fewer samples than when it was joined. Join it again.")
            indices = np.zeros(len(keys), np.int64)
            indices[slots] = own
            served = pipeline.fill_slots(batch, slots, indices, keys, seeder)[slots]
            targets.update(zip(slots.tolist(), pipeline.targets(served, keys[slots], seeder) or ()))
    samples = batch.samples([targets[slot] for slot in range(len(keys))] if targets else None)
    return keeping_layout(samples) if any(share.pipeline.settings.channels_last for share in shares) else samples
