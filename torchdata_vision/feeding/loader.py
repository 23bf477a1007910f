"""A DataLoader, set up for training."""

from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from ..machine import usable_cpus
from ..sampling.ranks import ranks_on_this_machine
from ..sampling.sampler import ReproducibleSampler
from .ahead import AheadLoader, may_use_a_thread
from .devices import checked_device, usable_accelerator

_MOST_WORKERS = 16  # Each holds prefetched batches, so a large machine's every core would cost gigabytes.


def make_loader(
    dataset: Any, batch_size: int | None, *, device: torch.device | str | int | None = None, **options: Any
) -> DataLoader[Any]:
    """Return a ``DataLoader`` that is set up for training, whose runs repeat exactly and can resume mid-epoch.

    It has a `ReproducibleSampler`, workers for this rank's share of the CPUs, and pinned memory if that helps. For
    evaluation, pass ``shuffle=False, pad=False``. docs/training.md describes its choices.

    Args:
        dataset: Any data set. An iterable one keeps its own order, and gets one worker unless you ask for more.
        batch_size: The samples in a batch, on each rank. Pass None with a ``batch_sampler``.
        device: Where the batches' tensors are delivered, with the values that ``.to(device)`` would give. Images travel
            as uint8, a batch ahead, and are converted there. By default they stay on the CPU.
        options: Any of ``DataLoader``'s keywords, which override the choices made here, and the sampler's ``shuffle``,
            ``seed``, ``pad``, ``rank`` and ``num_replicas``. Those five can't be combined with a sampler of your own.
    """
    order = {name: options.pop(name) for name in ("shuffle", "seed", "pad", "rank", "num_replicas") if name in options}
    own = next((f"{name}=" for name in ("sampler", "batch_sampler") if options.get(name) is not None), None)
    if isinstance(dataset, IterableDataset):
        own = "an iterable data set"
        options.setdefault("num_workers", 1)  # Unless it divides itself among workers, each would serve all of it.
    if own is None:
        sampler = options["sampler"] = ReproducibleSampler(dataset, **order)
        # Starting a pass draws the workers' seed. Were that from the global generator, a resumed run would make one
        # draw more than an uninterrupted one, and its dropout would differ.
        if "generator" not in options:
            options["generator"] = sampler._worker_generator()
    elif order and order != {"shuffle": False}:  # As in shuffle=(sampler is None).
        raise ValueError(f"{own} decides the order, so {' and '.join(order)} would be ignored. Pass one or the other.")
    if own == "batch_sampler=" and batch_size is None:
        batch_size = 1  # DataLoader's way to say that none was given.
    options.setdefault("num_workers", min(max(usable_cpus() // ranks_on_this_machine(), 1), _MOST_WORKERS))
    target = None if device is None else checked_device(device)
    bound_for = usable_accelerator() if target is None else target.type
    options.setdefault("pin_memory", bound_for not in (None, "cpu", "meta", "mps"))  # Apple's has no pinned memory.
    # batch_size goes by keyword, or Lightning can't make the loader again to predict.
    if target is None and (options["num_workers"] or not may_use_a_thread(dataset)):
        return DataLoader(dataset, batch_size=batch_size, **options)
    return AheadLoader(dataset, batch_size=batch_size, device=target, **options)
