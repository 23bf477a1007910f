"""A sampler that fixes the order of the samples, and their random draws, by (seed, epoch)."""

import itertools
import operator
import warnings
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from ..planning.draws import derive
from . import callers, default_seed
from .blocks import Blocks, blocks_of
from .keys import KeyedIndex, stream_of
from .ranks import current_rank, launcher_number
from .worker_seeds import seeding_indices

_STATE_VERSION = 1  # It also stands for the order that `_shuffled` gives: a saved position means nothing in another.


class ReproducibleSampler(DistributedSampler[int]):
    """A ``DistributedSampler`` under which a sample's pixels depend on (seed, epoch, index) alone.

    It also works in one process. A pass that starts without a new `set_epoch` takes the next epoch. Parquet files
    and remote shards with no cache are shuffled in blocks.

    Args:
        seed: By default what Lightning's ``seed_everything`` got, or else 0.
        pad: Repeat a few samples so that every rank gets equally many, as training needs. With False, each sample is
            served exactly once across the ranks.
        rank, num_replicas: By default those of the process group at the time of use, or one rank if there is none.
            Accelerate divides the batches among the ranks itself, so under it the default is one rank too.
    """

    _told = False  # Whether anybody has chosen an epoch.
    _worker_seeds: torch.Generator | None = None
    _layout: tuple[int, Blocks | None] = 0, None  # A length that the data set had, and its blocks.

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
        if seed is not None:
            self.seed = seed
        self._given_place = _checked_place(rank, num_replicas)
        self.epoch, self._start, self._begun = 0, 0, False

    @property
    def seed(self) -> int:
        """Without one of its own, it follows ``seed_everything`` until its first pass."""
        return int(vars(self).get("seed", default_seed.current()))

    @seed.setter
    def seed(self, seed: int) -> None:
        vars(self)["seed"] = _whole("seed", seed, least=None)

    def _place(self) -> tuple[int, int]:
        if self._given_place:
            return self._given_place
        rank = current_rank()
        return (0, 1) if rank is None or callers.under_accelerate() else (rank, torch.distributed.get_world_size())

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
        return self._positions(0).stop

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, whatever ``start`` is: schedules and frameworks ask only once."""
        return len(self._positions(0))

    def _positions(self, start: int) -> range:
        """This rank's places in the epoch's order. Those past its end are padding, and wrap round."""
        (rank, ranks), count = self._place(), len(self.dataset)
        padding = (start - count) % ranks if self.pad and start < count else 0
        return range(start + rank, count + padding, ranks)

    def set_epoch(self, epoch: int, start: int | None = None) -> None:
        """Choose the epoch of the next pass.

        Args:
            start: How many of the epoch's samples all ranks together have consumed. They are skipped, unread. Left
                out, it is 0, unless a start is pending for this very epoch: frameworks repeat the call without it.
        """
        if callers.epoch_is_a_wrappers_count():  # It misses passes that end early, and knows of no resuming.
            return
        epoch = _whole("epoch", epoch)
        if start is None:
            start = self._start if epoch == self.epoch and not self._begun else 0
        self.epoch, self._start, self._begun = epoch, _whole("start", start), False
        self._told = True
        self._seed_workers()

    def _worker_generator(self) -> torch.Generator:
        """For a DataLoader to draw its workers' seeds from. It follows the epoch, also in a loader made anew."""
        self._worker_seeds = torch.Generator()
        self._seed_workers()
        return self._worker_seeds

    def _seed_workers(self) -> None:
        if self._worker_seeds is not None:
            process = current_rank() or launcher_number("RANK") or launcher_number("LOCAL_RANK")
            rank = self.rank if self._given_place else process
            self._worker_seeds.manual_seed(stream_of(stream_of(self.seed, self._upcoming()[0]), -1 - rank))

    def __iter__(self) -> Iterator[int]:
        if self.num_replicas > 1 and callers.under_accelerate():
            warnings.warn(
                f"This sampler serves 1/{self.num_replicas} of the data, and accelerator.prepare() divides a loader"
                " again. If you prepare this one, leave out rank= and num_replicas=.",
                stacklevel=1,
            )
        return _Pass(self)

    def _upcoming(self) -> tuple[int, int]:
        return (self.epoch + 1, 0) if self._begun else (self.epoch, self._start)

    def _begin(self) -> tuple[int, int]:
        epoch, start = self._upcoming()
        if self._begun or not self._told:
            epoch = max(epoch, callers.accelerate_loader_epoch())
        if not (self._begun or self._told or epoch):
            self._check_assumed_epoch()
        if "seed" not in vars(self):
            self.seed = default_seed.current()
            if self.shuffle:
                default_seed.check_that_ranks_agree(self.seed)
        self.epoch, self._start, self._begun = epoch, start, True
        self._seed_workers()
        return epoch, start

    def _check_assumed_epoch(self) -> None:
        if callers.accelerate_skips_batches():
            warnings.warn(
                "skip_first_batches resumes a loader whose epoch was never set, so it serves epoch 0, and the next"
                " passes follow on from there. Call set_epoch(epoch) on the prepared loader first.",
                stacklevel=1,
            )
        elif self.shuffle and "seed" not in vars(self):
            default_seed.check_for_replay((type(self.dataset), len(self.dataset), self.seed, self._place()))

    def _indices(self, epoch: int, start: int) -> Iterator[int]:
        stream, count, positions = stream_of(self.seed, epoch), len(self.dataset), self._positions(start)
        indices = np.arange(positions.start, positions.stop, positions.step) % max(count, 1)
        if self.shuffle:
            indices = _shuffled(count, stream, self._blocks())[indices]
        if self._worker_seeds is not None:
            return seeding_indices(indices, stream)
        return map(KeyedIndex, indices, itertools.repeat(stream))

    def _blocks(self) -> Blocks | None:
        if self.shuffle and self._layout[0] != len(self.dataset):
            self._layout = len(self.dataset), blocks_of(self.dataset)
        return self._layout[1] if self.shuffle else None

    def state_dict(self) -> dict[str, Any]:
        """Where the current pass began, or the chosen one will.

        A sampler can't tell a consumed sample from a prefetched one, so it counts none. ``StatefulDataLoader`` can,
        and stores the progress beside this.
        """
        return self._state(self.epoch, self._start)

    def _state(self, epoch: int, start: int) -> dict[str, Any]:
        state = {"version": _STATE_VERSION, **self._identity(), "epoch": epoch, "start": start}
        return state | ({"blocks": blocks.digest} if (blocks := self._blocks()) else {})

    def _identity(self) -> dict[str, Any]:
        return {"samples": len(self.dataset), "seed": self.seed, "shuffle": self.shuffle}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from ``state``, on any number of ranks.

        Raises:
            ValueError: The state is of another format, or of another length of data set, seed or ``shuffle``.
        """
        version = state.get("version") if isinstance(state, Mapping) else None
        if version is not None and version != _STATE_VERSION:
            raise ValueError(
                f"This sampler state has version {version!r}, and this release reads version {_STATE_VERSION}."
                " Load it with the release of torchdata_vision that saved it, or a later one."
            )
        if version is None or not state.keys() >= self.state_dict().keys() - {"blocks"}:
            raise ValueError(
                f"This is not a ReproducibleSampler's state, which is a dict of {', '.join(self.state_dict())}."
                " Pass what its state_dict() returned, or call set_epoch(epoch, start)."
            )
        identity = self._identity()
        if state["seed"] == 0 and "seed" not in vars(self):  # Saved by a run that seed_everything did not reach.
            identity["seed"] = 0
        for name, ours in identity.items():
            if state[name] != ours:
                raise ValueError(
                    f"The state was saved with {name}={state[name]!r}, but this sampler has {name}={ours!r}, so its"
                    " order differs. Build it as before, or begin a whole epoch with set_epoch(epoch)."
                )
        if state.get("blocks") != self.state_dict().get("blocks"):
            raise ValueError(
                "The state's order differs: Parquet files and remote shards are shuffled in blocks when they have no"
                " cache. Use the same files and cache= as before, or begin a whole epoch with set_epoch(epoch)."
            )
        epoch, start = _whole("epoch", state["epoch"]), _whole("start", state["start"])
        self.seed = identity["seed"]
        self.set_epoch(epoch, start)


class _Pass(Iterator[int]):
    """One pass, which begins when its first index is taken: loaders make iterators that they never use.

    ``StatefulDataLoader`` takes its state as each batch is ordered, and keeps that of the last batch delivered.
    """

    def __init__(self, sampler: ReproducibleSampler) -> None:
        self._sampler = sampler
        self._indices: Iterator[int] | None = None
        self._warned = False

    def _begin(self) -> Iterator[int]:
        self._epoch, self._consumed = self._sampler._begin()
        self._ranks = self._sampler.num_replicas
        self._indices = self._sampler._indices(self._epoch, self._consumed)
        return self._indices

    def __next__(self) -> int:
        index = next(self._indices or self._begin())
        self._consumed += self._ranks
        if self._epoch != self._sampler.epoch and not (self._sampler._begun or self._warned):
            self._warned = True
            warnings.warn(
                f"set_epoch({self._sampler.epoch}) came after this pass had begun, so it goes on serving epoch"
                f" {self._epoch}. Call it before iterating the loader. Under Lightning, call"
                " loader.sampler.set_epoch(self.trainer.current_epoch) in train_dataloader(), and give the Trainer"
                " reload_dataloaders_every_n_epochs=1.",
                stacklevel=1,
            )
        return index

    def state_dict(self) -> dict[str, Any]:
        place = self._sampler._upcoming() if self._indices is None else (self._epoch, self._consumed)
        return self._sampler._state(*place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state)
        self._begin()  # At once: the loader drops a finished pass unused, and the next must take the next epoch.


def _shuffled(count: int, stream: int, blocks: Blocks | None = None) -> np.ndarray[Any, Any]:
    """A permutation that no release of NumPy or torch can change. The sort keys are distinct."""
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
