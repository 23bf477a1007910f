"""What starting, forking each epoch and ReproducibleSampler cost, on resize-crop."""

import os
import statistics
import subprocess
import sys

import numpy as np

from torchdata_vision import ListFileImages, ReproducibleSampler
from torchdata_vision.tools.timing import Consumer, measure, standard_loader

from .data import Data, data_from_command_line

_FIRST_BATCH = """
import sys, time, torch, torchvision
start = time.perf_counter()
from torchdata_vision import ListFileImages
next(iter(torch.utils.data.DataLoader(ListFileImages(sys.argv[1], train=True), 64, num_workers=2)))
print(time.perf_counter() - start)
"""


def first_batch(data: Data) -> None:
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(data.scratch / "kernels")}
    command = sys.executable, "-c", _FIRST_BATCH, data.imagenet
    cold, *warm = (float(subprocess.check_output(command, env=environment)) for _ in range(4))
    print(f"First batch after importing torch: {cold:.1f} s with compiling, then {statistics.median(warm):.2f} s")


def cached(data: Data) -> None:
    listed = ListFileImages(data.imagenet, train=True, cache=data.scratch / "cache")
    dataset = listed.subset(np.arange(16_000) % len(listed))
    settings = {
        "persistent workers": {},
        "workers forked each epoch": {"persistent_workers": False},
        "ReproducibleSampler": {"shuffle": False, "sampler": ReproducibleSampler(dataset)},
    }
    timings = measure({name: Consumer(standard_loader(dataset, 64, 2, **own)) for name, own in settings.items()}, 5)
    for name, timing in timings.items():
        print(f"Cached, {name}: {timing.rate:,.0f} images/s, {timing.rate / timings['persistent workers'].rate:.0%}")


def main() -> None:
    with data_from_command_line(__doc__) as data:
        for part in first_batch, cached:
            part(data)


if __name__ == "__main__":
    main()
