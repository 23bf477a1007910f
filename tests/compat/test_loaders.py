"""With a torch or a framework that has changed, no epoch is replayed unannounced. Each runs in a new process."""

import pytest
from training_support import python

HEAD = """
import pytest, torch
from torchdata_vision import ReproducibleSampler, make_loader

def order(epoch):
    sampler = ReproducibleSampler(range(40), seed=0)
    sampler.set_epoch(epoch)
    return list(sampler)

def flat(loader):
    return torch.cat(list(loader)).tolist()
"""

CHANGED_TORCH = """
import torch.distributed as dist
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter
from torchdata_vision.sampling.ranks import check_same_seed

_SingleProcessDataLoaderIter._reset = lambda self, loader: None
with pytest.warns(UserWarning, match="following a set_epoch"):
    loader = make_loader(range(40), 4, num_workers=1, multiprocessing_context="fork")
assert [flat(loader), flat(loader)] == [order(0), order(1)]
batches = iter(loader)
loader.sampler.set_epoch(5)
with pytest.raises(RuntimeError, match="came after the loader had begun epoch 2"):
    list(batches)
assert flat(loader) == order(5)

del dist.distributed_c10d._get_default_store
with pytest.warns(UserWarning, match="the check that all ranks have the same seed is off"):
    check_same_seed(1, 40)
"""

LATE_AND_CHANGED_FRAMEWORKS = """
loader = make_loader(range(40), 4, num_workers=0)
loader.sampler.set_epoch(5, start=16)

from accelerate import Accelerator

prepared = Accelerator(cpu=True).prepare(loader)
assert [flat(prepared), flat(prepared)] == [order(5)[16:], order(6)]

import lightning.fabric.wrappers

del lightning.fabric.wrappers._FabricDataLoader
with pytest.warns(UserWarning, match="_FabricDataLoader.__iter__ is not as torchdata_vision knows it"):
    assert flat(loader) == order(7)
"""


@pytest.mark.parametrize("script", [CHANGED_TORCH, LATE_AND_CHANGED_FRAMEWORKS], ids=["torch", "frameworks"])
def test_epochs_stay_right(script, tmp_path):
    assert python("-c", HEAD + script + "print('done')", cwd=tmp_path).endswith("done\n")
