"""A stock DataLoader, set up for training."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from ..machine import usable_cpus
from .ranks import ranks_on_this_machine
from .sampler import ReproducibleSampler

_MOST_WORKERS = 16  # Each holds prefetched batches, so a large machine's every core would cost gigabytes.


def make_loader(dataset: Any, batch_size: int | None, **options: Any) -> DataLoader[Any]:
    """Return a ``DataLoader`` with a `ReproducibleSampler`, workers for this rank's CPUs, and pinning if it helps.

    Workers start anew for each epoch, so they see every edit of the data set, unless ``persistent_workers=True``.

    Args:
        batch_size: For each rank. None with a ``batch_sampler``.
        options: Any of ``DataLoader``'s, which override the choices made here, and the sampler's ``shuffle``,
            ``seed``, ``pad``, ``rank`` and ``num_replicas``.
    """
    order = {name: options.pop(name) for name in ("shuffle", "seed", "pad", "rank", "num_replicas") if name in options}
    own = next((name for name in ("sampler", "batch_sampler") if options.get(name) is not None), None)
    if own is None:
        sampler = options["sampler"] = ReproducibleSampler(dataset, **order)
        # Starting a pass draws the workers' seed. Were that from the global generator, a resumed run would make one
        # draw more than an uninterrupted one, and its dropout would differ.
        if "generator" not in options:
            options["generator"] = sampler._worker_generator()
    elif order and order != {"shuffle": False}:  # As in shuffle=(sampler is None).
        raise ValueError(f"{own}= decides the order, so {' and '.join(order)} would be ignored. Pass one or the other.")
    if own == "batch_sampler" and batch_size is None:
        batch_size = 1  # DataLoader's way to say that none was given.
    options.setdefault("num_workers", min(max(usable_cpus() // ranks_on_this_machine(), 1), _MOST_WORKERS))
    if "pin_memory" not in options:
        options["pin_memory"] = _pinning_helps()
    return DataLoader(dataset, batch_size, **options)


def _pinning_helps() -> bool:
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or accelerator.type == "mps":  # Apple's has no pinned memory, and torch warns.
        return False
    return torch.accelerator.device_count() > 0  # is_available() would start CUDA, which a forked rank then can't use.
