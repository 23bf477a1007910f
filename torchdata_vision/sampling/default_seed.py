"""The seed of a sampler that was given none, and the mistakes that leaving it out invites."""

import warnings
from typing import Any

import torch

from . import callers
from .ranks import current_rank, launcher_number

_started: set[tuple[Any, ...]] = set()  # The orders that this process has begun without being told seed or epoch.
_seeds_used: list[int] = []


def current() -> int:
    """What Lightning's ``seed_everything`` got. Not torch's own seed: scripts add the rank to that."""
    return launcher_number("PL_GLOBAL_SEED")


def check_that_ranks_agree(seed: int) -> None:
    """Through the group's store, where nobody waits: not every rank need read this loader."""
    if current_rank() is None or not seed or seed in _seeds_used:
        return
    store = torch.distributed.distributed_c10d._get_default_store()
    first = int(store.compare_set(f"torchdata_vision/seed/{len(_seeds_used)}", "", str(seed)))
    _seeds_used.append(seed)
    if first != seed:
        warnings.warn(
            f"seed_everything got {seed} on this rank and {first} on another, so their orders differ and their shares"
            " of an epoch overlap. Pass the same seed= to make_loader or ReproducibleSampler on every rank.",
            stacklevel=1,
        )


def check_for_replay(order: tuple[Any, ...]) -> None:
    """Of a first pass for which nobody chose an epoch. A data set that was built anew has the same ``order``."""
    if callers.under_lightnings_trainer():  # It starts the workers, sets the epoch, and starts the pass again.
        return
    if order in _started:
        warnings.warn(
            "This new loader replays epoch 0, with the order and augmentation that an earlier one served. Keep one"
            " loader, or call loader.sampler.set_epoch(epoch) on each new one. If the repeat is meant, pass seed=.",
            stacklevel=1,
        )
    _started.add(order)
