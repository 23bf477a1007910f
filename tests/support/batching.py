"""A data set whose labels say what each image must be, and ways to tell where a batch lies."""

import gc
import importlib
import sys

import numpy as np
import torch
from processes import descriptors, mapped_file
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ImageArrays

POOL = "/memfd:torchdata_vision batches"
COUNT, BATCH = 120, 12  # A batch has 1.3 MB: enough to be recycled, with or without workers.
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 96, 96, 3), np.uint8)
EXPECTED = torch.from_numpy(PIXELS.transpose(0, 3, 1, 2).astype(np.float32, order="C"))
BATCH_BYTES = EXPECTED[:BATCH].nbytes


def to_float(*steps):
    return v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32), v2.ToPureTensor()])


def numbered():
    if leases():  # An earlier test's traceback may hold batches, which would count against the limit on slots.
        gc.collect()
    return ImageArrays(PIXELS, range(COUNT), to_float())


def fresh_arrays():
    """`ImageArrays` as a process that has never had a pool would import it. For forked children only."""
    parts = tuple(f"torchdata_vision.{part}" for part in ("_compat", "memory", "pipeline", "datasets"))
    for name in [name for name in sys.modules if name.startswith(parts)]:
        del sys.modules[name]
    torch.multiprocessing.reductions.init_reductions()
    return importlib.import_module("torchdata_vision.datasets.arrays").ImageArrays


def loader_of(dataset, workers=2, context="fork", **options):
    if workers:
        options = {"multiprocessing_context": context, "timeout": 90, **options}
    return DataLoader(dataset, **{"batch_size": BATCH, "shuffle": True, "num_workers": workers, **options})


def pooled(tensor):
    return mapped_file(tensor.data_ptr())[0].startswith(POOL)


def assert_intact(images, labels):
    assert type(images) is torch.Tensor
    assert np.array_equal(images.numpy(), EXPECTED.numpy()[np.asarray(labels)])


def assert_epoch(loader, pool=True, count=COUNT):
    """Every sample arrives once and intact, by the expected route. Returns the labels in order."""
    seen = []
    for images, labels in loader:
        assert_intact(images, labels)
        assert pooled(images) == pool
        seen += labels.tolist()
    assert len(seen) == len(set(seen)) == count
    return seen


def pool_descriptors():
    return [link for link, target in descriptors().items() if target.startswith(POOL)]


def pool_bytes():
    """The memory that this process's pools have ever filled."""
    return sum({status.st_ino: status.st_blocks * 512 for status in (fd.stat() for fd in pool_descriptors())}.values())


def leases():
    """How many slots this process holds, by the locks that the kernel lists for it."""
    return sum("OFDLCK" in (link.parents[1] / "fdinfo" / link.name).read_text() for link in pool_descriptors())
