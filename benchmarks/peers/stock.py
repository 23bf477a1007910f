"""The stock DataLoader, for peers that only decode and transform."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .job import STRIDES, Job


class Samples(Dataset):
    def __init__(self, job: Job, load: Callable[[Job, int], Any]) -> None:
        self.job, self.load = job, load

    def __len__(self) -> int:
        return self.job.samples

    def __getitem__(self, index: int) -> Any:
        return self.load(self.job, index)


def stock_loader(job: Job, load: Callable[[Job, int], Any]) -> DataLoader:
    return DataLoader(
        Samples(job, load),
        job.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=job.workers,
        persistent_workers=job.workers > 0,
    )


def strided_labels(job: Job, mask: np.ndarray) -> list[torch.Tensor]:
    """Return int64 train ids from the centre of each cell of a ``(..., H, W)`` mask, for each stride."""
    cells = (mask[..., stride // 2 :: stride, stride // 2 :: stride] for stride in STRIDES)
    return [torch.from_numpy(job.train_ids[ids]).long() for ids in cells]
