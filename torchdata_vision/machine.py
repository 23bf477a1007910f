"""The CPUs and memory that this process may use. In a container, its control group has the say."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _limits(controller: str, version_2: str, *version_1: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of the process's groups and their parents that sets a limit."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                for level in Path(group), *Path(group).parents:
                    files = [Path(f"{_GROUPS}/{controllers}/{level}/{name}") for name in version_1 if controllers]
                    with contextlib.suppress(OSError, ValueError):  # No limit is "max", or -1.
                        texts = [file.read_text() for file in files or [Path(f"{_GROUPS}/{level}/{version_2}")]]
                        if min(numbers := list(map(int, " ".join(texts).split()))) > 0:
                            yield numbers


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cpus, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    limits = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])
