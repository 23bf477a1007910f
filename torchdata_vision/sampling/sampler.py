"""A sampler that fixes the order of the samples, and their random draws, by (seed, epoch)."""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from .._compat import frameworks, loader_iterators
from ..kernels.parameters import Integers
from . import adapters, ranks, states
from .blocks import Blocks, blocks_of
from .draws import derive
from .epochs import EpochCounter, Position, Series
from .keys import KeyedIndex, stream_of
from .worker_seeds import seeding_indices


class ReproducibleSampler(DistributedSampler[int]):
    """A ``DistributedSampler`` under which a sample's pixels depend on the seed, the epoch and its index alone.

    They don't depend on the workers, the ranks, the batch size, the start method or the cache. It also works in one
    process. Without a call of `set_epoch`, each pass over the loader serves the next epoch. See docs/training.md.

    Args:
        dataset: Any map-style data set.
        shuffle: Whether the order is shuffled. Augmentation differs between epochs either way.
        seed: It must be the same on every rank; where the process group shows that it isn't, the first epoch raises. By
            default it is what Lightning's ``seed_everything`` got, or else 0. ``torch.manual_seed`` has no say, since
            scripts add the rank to that.
        pad: True repeats a few samples so that every rank gets equally many, as training needs. With False, each sample
            is served exactly once across the ranks.
        rank, num_replicas: This process's rank and the number of ranks; give both or neither. By default they are read
            from the process group at each use, so a loader may be made before the group.
    """

    def __init__(
        self,
        dataset: Sized,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        pad: bool = True,
        rank: int | None = None,
        num_replicas: int | None = None,
    ) -> None:
        # The base class would fix the ranks now, but Lightning makes its process group after the user's loaders.
        if not isinstance(dataset, Sized):
            raise TypeError(f"dataset is a {type(dataset).__name__}, which has no length. Pass a map-style data set.")
        self.dataset: Any = dataset
        self.shuffle, self.pad, self.drop_last = bool(shuffle), bool(pad), False
        self._seed = None if seed is None else _whole("seed", seed, least=None)
        self._seed_given = seed is not None
        self._given_place = _checked_place(rank, num_replicas)
        self._prepared = False  # Whether Accelerate divides its batches among the ranks.
        self._epochs = EpochCounter()
        self._worker_seeds: torch.Generator | None = None
        self._known_blocks: tuple[int, Blocks | None] = 0, None  # A length that the data set had, and its blocks.
        adapters.install()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        adapters.install()  # It may have been sent to a spawned rank.

    @property
    def seed(self) -> int:
        """The seed. Without one of its own, the sampler follows ``seed_everything`` until its first pass."""
        # Not torch's own seed, since scripts add the rank to that.
        return ranks.launcher_number("PL_GLOBAL_SEED") if self._seed is None else self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed, self._seed_given = _whole("seed", seed, least=None), True

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` has chosen for the next pass, or else that of the latest pass."""
        return self._epochs.current(self._series()).epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def _place(self) -> tuple[int, int]:
        """The rank, and the number of ranks among which the samples are divided."""
        if self._given_place:
            return self._given_place
        return (0, 1) if frameworks.accelerator_exists() else (ranks.current_rank() or 0, ranks.group_size())

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self._place()[0]

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self._place()[1]

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self)

    @property
    def total_size(self) -> int:  # type: ignore[override]
        return self._places(0).stop

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, whatever ``start`` is: schedules and frameworks ask only once."""
        return len(self._places(0))

    def _places(self, start: int) -> range:
        """This rank's places in the epoch's order. Those past its end are padding, and wrap round."""
        (rank, replicas), count = self._place(), len(self.dataset)
        padding = (start - count) % replicas if self.pad and start < count else 0
        return range(start + rank, count + padding, replicas)

    def set_epoch(self, epoch: int, start: int | None = None) -> None:
        """Choose the epoch of the next pass, or of one whose loader has not delivered a batch yet.

        Args:
            epoch: The epoch's number, from 0.
            start: How many of the epoch's samples all ranks together have used. That pass skips them without reading
                them, and is empty if none is left; ``len(loader)`` doesn't change. Frameworks repeat the call without
                it, so a start that is pending for this very epoch then stays. Pass 0 to clear it.
        """
        epoch, start = _whole("epoch", epoch), None if start is None else _whole("start", start)
        if not adapters.is_frameworks_count(epoch, start):
            self._epochs.choose(epoch, start)
            self._seed_workers(epoch)

    def __iter__(self) -> Iterator[int]:
        adapters.install()
        return _IndexIterator(self)

    def state_dict(self) -> dict[str, Any]:
        """Return where the current pass began, or the chosen one will, as a dict that JSON and ``torch.load`` can read.

        It counts no progress within a pass. ``StatefulDataLoader`` does, and stores that beside this.
        """
        return self._state_at(self._epochs.current(self._series()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state, on any number of ranks.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: The state is of another format, or of another length of data set, seed or ``shuffle``.
        """
        states.check_format(state)
        # A run that seed_everything did not reach has saved the seed 0.
        seed = 0 if state["seed"] == 0 and self._seed is None else self.seed
        states.check_same_order(state, self.state_dict() | {"seed": seed})
        self._epochs.choose(_whole("epoch", state["epoch"]), _whole("start", state["start"]))
        self._seed = seed
        self._seed_workers(self.epoch)

    def _state_at(self, position: Position) -> dict[str, Any]:
        state = {"version": states.VERSION, "samples": len(self.dataset), "seed": self.seed, "shuffle": self.shuffle}
        return state | position._asdict() | ({"blocks": blocks.digest} if (blocks := self._blocks()) else {})

    def _series(self) -> Series:
        """What a sampler without ``seed=`` shares with one that is made anew, even over a data set made anew."""
        if self._seed_given:
            return None
        kind = repr(type(self.dataset))  # Later samplers are pickled with it, and a local class can't be.
        return kind, len(self.dataset), self.seed, self.shuffle, self._place()

    def _check_seed(self) -> None:
        divided = self._prepared or self.num_replicas > 1
        if self.shuffle and divided and not self._given_place and ranks.group_size() > 1:
            ranks.check_same_seed(self.seed, len(self.dataset))

    def _worker_generator(self) -> torch.Generator:
        """Return a generator for a ``DataLoader`` to draw its workers' seeds from, which follows the epoch.

        From then on, the workers' global generators are also seeded for each batch.
        """
        self._worker_seeds = torch.Generator()
        self._seed_workers(self.epoch)
        return self._worker_seeds

    def _seed_workers(self, epoch: int) -> None:
        if self._worker_seeds is not None:
            process = ranks.current_rank() or ranks.launcher_number("RANK") or ranks.launcher_number("LOCAL_RANK")
            rank = self.rank if self._given_place else process
            self._worker_seeds.manual_seed(stream_of(stream_of(self.seed, epoch), -1 - rank))

    def _begin_pass(self) -> Position:
        self._seed = self.seed
        position = self._epochs.begin(self._series()).position
        self._seed_workers(position.epoch + 1)  # This pass's workers have drawn theirs.
        return position

    def _indices(self, position: Position) -> Iterator[int]:
        """This rank's indices from ``position`` on. Each carries the number that stands for (seed, epoch)."""
        stream, count, places = stream_of(self.seed, position.epoch), len(self.dataset), self._places(position.start)
        indices = np.arange(places.start, places.stop, places.step) % max(count, 1)
        if self.shuffle:
            indices = _shuffled(count, stream, self._blocks())[indices]
        if self._worker_seeds is not None:
            return seeding_indices(indices, stream)
        return map(KeyedIndex, indices, itertools.repeat(stream))

    def _blocks(self) -> Blocks | None:
        if not self.shuffle:
            return None
        if self._known_blocks[0] != len(self.dataset):
            self._known_blocks = len(self.dataset), blocks_of(self.dataset)
        return self._known_blocks[1]


class _IndexIterator(Iterator[int]):
    """One pass, which begins when its first index is taken: loaders make iterators that they never use.

    ``StatefulDataLoader`` takes its state as each batch is ordered, and keeps that of the last batch delivered.
    """

    def __init__(self, sampler: ReproducibleSampler) -> None:
        self._sampler = sampler
        self._indices: Iterator[int] | None = None
        self._observed = loader_iterators.can_observe()

    def _begin(self) -> Iterator[int]:
        position = self._sampler._begin_pass()
        self._epoch, self._consumed = position
        self._replicas = self._sampler.num_replicas
        self._indices = self._sampler._indices(position)
        return self._indices

    def __next__(self) -> int:
        index = next(self._indices or self._begin())
        self._consumed += self._replicas
        if not self._observed and (chosen := self._sampler._epochs.chosen) and chosen.epoch != self._epoch:
            raise RuntimeError(
                f"set_epoch({chosen.epoch}) came after the loader had begun epoch {self._epoch}, and with torch"
                f" {torch.__version__} it can't be restarted. Upgrade torchdata_vision, or pass num_workers=0."
            )
        return index

    def state_dict(self) -> dict[str, Any]:
        if self._indices is None:
            return self._sampler._state_at(self._sampler._epochs.upcoming(self._sampler._series()).position)
        return self._sampler._state_at(Position(self._epoch, self._consumed))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state)
        self._begin()  # At once: the loader drops a finished pass unused, and the next must take the next epoch.


def _shuffled(count: int, stream: int, blocks: Blocks | None) -> Integers:
    """A permutation that no release of NumPy or torch can change, since the sort keys are distinct."""
    order_key = derive(np.array([stream], np.uint64), 2**63)  # No index is this large, so no sample shares the key.
    return blocks.order(order_key) if blocks else np.argsort(derive(order_key, np.arange(count, dtype=np.uint64)))


def _whole(name: str, value: Any, least: int | None = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}. Pass a whole number.") from None
    if least is not None and number < least:
        raise ValueError(f"{name} is {number}. Pass {least} or more.")
    return number


def _checked_place(rank: int | None, num_replicas: int | None) -> tuple[int, int] | None:
    if rank is None and num_replicas is None:
        return None
    if rank is None or num_replicas is None:
        raise ValueError("Pass both rank and num_replicas, or neither to take them from the process group.")
    rank, num_replicas = _whole("rank", rank), _whole("num_replicas", num_replicas, least=1)
    if rank >= num_replicas:
        raise ValueError(f"rank is {rank}, but {num_replicas} replicas have ranks 0 to {num_replicas - 1}.")
    return rank, num_replicas
