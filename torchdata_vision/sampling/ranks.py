"""This process's place among those of a job."""

import os

import torch


def current_rank() -> int | None:
    """None where no process group says so, as in a worker that wasn't forked."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if distributed else None


def launcher_number(name: str) -> int:
    """A launcher's environment variable, or 0 if it holds no count: scripts write -1 for "not distributed"."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else 0


def ranks_on_this_machine() -> int:
    """Those that share this process's CPUs. A scheduler that starts each rank itself gives it CPUs of its own."""
    if ranks := launcher_number("LOCAL_WORLD_SIZE"):  # torchrun, and Accelerate through it.
        return ranks
    if "LOCAL_RANK" in os.environ:  # Lightning's launcher gives only the total, and starts a rank for each device.
        ranks = launcher_number("WORLD_SIZE") or 1
        return min(ranks, torch.accelerator.device_count() or ranks)
    return 1
