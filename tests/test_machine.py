"""A container's limits, from control-group files as Linux lays them out."""

import os

import numpy as np
import pytest

from torchdata_vision import ImageArrays, ListFileImages, machine, make_loader
from torchdata_vision.tools import synthetic

VERSION_2 = (
    "0::/pod/job",
    {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000", "pod/memory.max": "8000000"},
)
VERSION_1 = (
    "4:memory:/job\n3:cpu,cpuacct:/job",
    {
        "cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "300000",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        "memory/job/memory.limit_in_bytes": "8000000",
    },
)


@pytest.mark.parametrize(("memberships", "files"), [VERSION_1, VERSION_2], ids=["v1", "v2"])
def test_workers_and_cache_stay_within_a_container(tmp_path, monkeypatch, memberships, files):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert make_loader(ImageArrays(np.zeros((1, 1, 1), np.uint8)), 1).num_workers == 3
    assert "limit 4.0 MB" in ListFileImages(synthetic.write_photographs(tmp_path, 1), cache=True).explain()
