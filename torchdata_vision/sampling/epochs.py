"""Decides which epoch each pass over a sampler serves. A *pass* is one iteration of the sampler or its loader."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from . import ranks

_FREE_PEEKS = 3  # More in a row are a loop that takes every batch by next(iter(loader)).

# What samplers have in common if a new one is to go on where an earlier one stopped. None for one that stands alone.
Series = tuple[Any, ...] | None


class Position(NamedTuple):
    epoch: int
    start: int = 0  # How many of the epoch's samples all ranks together have consumed.


@dataclass
class Pass:
    """What is known of a pass that has begun."""

    position: Position
    peeks_before: int = 0  # How many passes just before this one were peeks.
    read_ahead: int = 0  # Batches that a framework takes from the loader before the training loop asks for them.
    batches: int = 0  # Those that a ``DataLoader`` has delivered so far.
    exhausted: bool = False

    @property
    def is_peek(self) -> bool:
        """Whether it has gone no further than ``next(iter(loader))``."""
        return 0 < self.batches <= 1 + self.read_ahead and not self.exhausted

    def successor(self) -> "Pass":
        """The pass that follows if nobody chooses one."""
        # Scripts peek on one rank only. If that took an epoch, the ranks would divide different orders from then on.
        if self.is_peek and self.peeks_before < _FREE_PEEKS and ranks.several_ranks():
            return Pass(self.position, self.peeks_before + 1)
        return Pass(Position(self.position.epoch + 1), self.peeks_before if self.is_peek else 0)


# The latest pass of each series in this process.
latest_passes: dict[Series, Pass] = {}


class EpochCounter:
    """Gives each pass the position that was chosen for it, or else the epoch after that of the pass before."""

    def __init__(self) -> None:
        self.chosen: Position | None = None  # Until a pass takes it.
        self.latest: Pass | None = None
        self.ever_chosen = False
        self.read_ahead = 0
        # As they are now, so that samplers made side by side serve the same epochs, as zip(images, depths) needs.
        self._earlier_passes = dict(latest_passes)

    def choose(self, epoch: int, start: int | None = None) -> None:
        """Choose the next pass. Without ``start``, one that is pending for the same epoch is kept."""
        if start is None:
            start = self.chosen.start if self.chosen and self.chosen.epoch == epoch else 0
        self.chosen, self.ever_chosen = Position(epoch, start), True

    def current(self, series: Series) -> Position:
        """The position that was chosen, or else that of the latest pass, or else that of the first."""
        return self.latest.position if self.latest and not self.chosen else self.upcoming(series).position

    def upcoming(self, series: Series) -> Pass:
        """The pass that would begin now."""
        if self.chosen:
            return Pass(self.chosen)
        previous = self.latest or self._earlier_passes.get(series)
        return previous.successor() if previous else Pass(Position(0))

    def begin(self, series: Series) -> Pass:
        """Begin the upcoming pass."""
        self.latest, self.chosen = self.upcoming(series), None
        self.latest.read_ahead = self.read_ahead
        if series is not None:
            latest_passes[series] = self.latest
        return self.latest

    def needs_restart(self) -> bool:
        """Whether another position was chosen after workers had begun a pass, but before its first batch.

        Lightning does that when it resumes. Without workers, the pass would not have begun yet.
        """
        if not self.chosen or not self.latest or self.latest.batches or self.latest.exhausted:
            return False
        return self.chosen not in (self.latest.position, Position(self.latest.position.epoch))

    def record_progress(self, *, exhausted: bool) -> None:
        """Note that a loader has delivered a batch of the latest pass, or has found that there are no more."""
        if self.latest is None:
            return
        self.latest.batches += not exhausted
        self.latest.exhausted = exhausted
        if self.chosen and self.chosen.epoch <= self.latest.position.epoch:
            self.chosen = None  # It came while this pass ran. Left for the next one, it would replay an epoch.
