"""This process's place among those of a job."""

import os

import torch

from .._compat import process_group

_seeds_checked: dict[int, list[int]] = {}  # For each length of data set, in the order of their first use.


def current_rank() -> int | None:
    """This process's rank in the process group. None without a group, as in a worker that wasn't forked."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if distributed else None


def group_size() -> int:
    """The number of ranks in the process group, or 1 without a group."""
    return 1 if current_rank() is None else torch.distributed.get_world_size()


def several_ranks() -> bool:
    """Whether the job has other ranks, even if their process group is yet to be made."""
    return max(group_size(), launcher_number("WORLD_SIZE")) > 1


def launcher_number(name: str) -> int:
    """A launcher's environment variable, or 0 if it holds no count: scripts write -1 for "not distributed"."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else 0


def ranks_on_this_machine() -> int:
    """How many ranks share this process's CPUs. A scheduler that starts each rank gives it CPUs of its own."""
    if ranks := launcher_number("LOCAL_WORLD_SIZE"):  # torchrun, and Accelerate through it.
        return ranks
    if "LOCAL_RANK" in os.environ:  # Lightning's launcher gives only the total, and starts a rank for each device.
        ranks = launcher_number("WORLD_SIZE") or 1
        return min(ranks, torch.accelerator.device_count() or ranks)
    return 1


def check_same_seed(seed: int, samples: int) -> None:
    """Raise `ValueError` if another rank shuffles a data set of this length with another seed.

    Nobody waits, since not every rank need read a loader. So it is the later of two ranks that raises.
    """
    checked = _seeds_checked.setdefault(samples, [])
    if seed in checked:
        return
    first = int(process_group.first_published(f"seed/{samples}/{len(checked)}", str(seed)))
    checked.append(seed)
    if first != seed:
        raise ValueError(
            f"The sampler's seed is {seed} on this rank and {first} on another, so they would serve some samples twice"
            " and others never. Pass the same seed= to make_loader or ReproducibleSampler on every rank. Without"
            " seed=, it is what seed_everything got."
        )
