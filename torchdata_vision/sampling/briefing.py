"""What a sampler has to tell the workers. They hear of nothing but indices, so it travels in their pickles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, SupportsIndex

from torch.utils.data import get_worker_info

from . import edits, generators
from .keys import KeyedIndex, stream_of


@dataclass
class Briefing:
    """One for a pass. Pickle writes it once a batch, so each batch's indices arrive with a fresh copy."""

    seeds_batches: bool  # For collate_fn, and whatever else draws in a worker.
    edits: Path | None
    followed: bool = False


class BriefedIndex(KeyedIndex):
    _briefing: Briefing

    def __new__(cls, index: SupportsIndex, stream: int, briefing: Briefing) -> Self:
        briefed = int.__new__(cls, index)
        briefed.stream, briefed._briefing = stream, briefing
        return briefed

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (int(self), self.stream, self._briefing)


def _arrive(index: int, stream: int, briefing: Briefing) -> KeyedIndex:
    if not briefing.followed and (worker := get_worker_info()):
        briefing.followed = True
        batch_key = stream_of(stream, index)
        if briefing.edits:
            edits.apply(briefing.edits, worker.dataset, batch_key)
        if briefing.seeds_batches:
            generators.seed(batch_key)
    return KeyedIndex(index, stream)
