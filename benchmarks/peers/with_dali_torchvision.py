"""DALI's torchvision-style steps on the CPU, in a stock DataLoader. It has no decoder, so Pillow reads the files."""

from functools import partial
from typing import Any

import PIL.Image
import torch
from nvidia.dali import types
from nvidia.dali.experimental import torchvision as steps
from torch.utils.data import DataLoader

from .job import Job
from .stock import stock_loader

if not torch.cuda.is_available():
    # DALI 2.4 asks torch for a CUDA stream even for a tensor on the CPU, which raises without a GPU.
    types._get_default_stream_for_array = lambda array: None


def load(transform: steps.Compose, job: Job, index: int) -> tuple[Any, int]:
    return transform(PIL.Image.open(job.paths[index]).convert("RGB")), job.labels[index]


def build(job: Job) -> DataLoader:
    crops = {
        "resize-crop": [steps.Resize(256), steps.RandomCrop(224)],
        "random-resized-crop": [steps.RandomResizedCrop(224)],
    }[job.workload]
    finish = [steps.Normalize(list(job.mean * 255), list(job.std * 255)), steps.ToPureTensor()]
    recipe = steps.Compose([*crops, steps.RandomHorizontalFlip(), *finish], batch_size=1, num_threads=1, device_id=None)
    return stock_loader(job, partial(load, recipe))
