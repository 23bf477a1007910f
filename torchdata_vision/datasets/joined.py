"""What ``a + b`` gives."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset

from .._compat import torch_internals
from ..kernels.parameters import Integers
from ..memory.collation import keeping_layout
from ..pipeline.batch import Batch
from ..pipeline.pipeline import positions
from ..sampling.keys import InnerIndex, KeyedIndex, draw_keys, own_rank
from ..sampling.outer_keys import with_keys
from ..sampling.seeding import Seeder
from .base import ImageSource, is_subclassed, pipeline_of


class Joined(ConcatDataset[Any]):
    """A ``ConcatDataset`` whose members write their samples into one batch. Draws follow the joined index."""

    def __add__(self, other: Dataset[Any]) -> "Joined":
        return Joined([self, other])

    def _members(self, slots: Integers, indices: Integers) -> Iterator[tuple[Any, Integers, Integers]]:
        """Each data set that has samples in these slots, with its slots and its own indices for them."""
        starts, owners = [0, *self.cumulative_sizes], np.searchsorted(self.cumulative_sizes, indices, "right")
        for owner in np.unique(owners).tolist():
            member, own = self.datasets[owner], owners == owner
            if type(member) is Joined:
                yield from member._members(slots[own], indices[own] - starts[owner])
            else:
                yield member, slots[own], indices[own] - starts[owner]

    def __getitems__(self, asked: Sequence[int]) -> list[Any]:
        asked = with_keys(asked)
        indices = positions(asked, len(self))
        members = list(self._members(np.arange(len(asked)), indices))
        ours = [each for each, _, _ in members if isinstance(each, ImageSource) and not is_subclassed(each)]
        pipelines = [pipeline for pipeline in map(pipeline_of, ours) if not pipeline.takes_turns]
        if len(pipelines) < len(members) or len({pipeline.plan.fields for pipeline in pipelines}) != 1:
            return _member_by_member(asked, members)
        keys, seeded = draw_keys(asked, own_rank(ours[0]._parent_rank))
        batch, targets = Batch(len(asked), torch_internals.feeds_default_collate()), dict[int, Any]()
        with Seeder(seeded) as seeder:
            for pipeline, (_, slots, own) in zip(pipelines, members):
                if own.max() >= len(pipeline.table):  # The kernels check no index.
                    raise IndexError("A data set has fewer samples than when it was joined. Join it again.")
                indices[slots] = own
                served = pipeline.fill(batch, slots, indices, keys, seeder)[slots]
                targets.update(zip(slots.tolist(), pipeline.targets(served, keys[slots], seeder) or ()))
        samples = batch.samples([targets[slot] for slot in range(len(asked))] if targets else None)
        return keeping_layout(samples) if any(each.settings.channels_last for each in pipelines) else samples


def _member_by_member(asked: Sequence[int], members: list[tuple[Any, Integers, Integers]]) -> list[Any]:
    samples: dict[int, Any] = {}
    for member, slots, own in members:
        outer = [asked[slot] for slot in slots.tolist()]
        inner = [
            InnerIndex(at, index) if isinstance(index, KeyedIndex) else at for at, index in zip(own.tolist(), outer)
        ]
        fetched = member.__getitems__(inner) if isinstance(member, ImageSource) else [member[index] for index in inner]
        samples.update(zip(slots.tolist(), fetched))
    return [samples[slot] for slot in range(len(asked))]
