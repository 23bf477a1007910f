"""Users' data sets that know nothing of the package. Scripts import this too, so it mustn't import the package."""

import random
import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from torchvision import transforms as v1

COUNT = 12
RECIPE = v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.PILToTensor()])  # Its kernels are exact.


def write_pictures(folder):
    """Large enough for the switch to take them on."""
    rng = np.random.default_rng(0)
    for number in range(COUNT):
        blobs = Image.fromarray(rng.integers(0, 256, (9, 11, 3), np.uint8))
        blobs.resize((251 + number, 233), Image.Resampling.BICUBIC).save(folder / f"{number:02}.jpg")
    return folder


class Pictures(Dataset):
    def __init__(self, folder, transform=RECIPE):
        self.paths, self.transform = sorted(Path(folder).glob("*.jpg")), transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class Stream(IterableDataset):
    def __init__(self, folder):
        self.pictures = Pictures(folder)

    def __iter__(self):
        worker = get_worker_info()
        for index in range(worker.id, COUNT, worker.num_workers) if worker else range(COUNT):
            yield self.pictures[index]


class Resumable(IterableDataset):
    """Its transform draws nothing, since a loader's state holds no generator."""

    def __init__(self, folder):
        self.pictures, self.place = Pictures(folder, v1.Compose([v1.CenterCrop(32), v1.PILToTensor()])), 0

    def __iter__(self):
        while self.place < COUNT:
            self.place += 1
            yield self.pictures[self.place - 1]

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def plain(value):
    """What ``==`` can compare."""
    if isinstance(value, torch.Tensor):
        return type(value).__name__, value.dtype, value.shape, hash(value.numpy().tobytes())
    if isinstance(value, Image.Image):
        return type(value), value.size, hash(value.tobytes())
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def served(loader):
    torch.manual_seed(0)
    random.seed(0)
    return [plain(batch) for batch in loader]


def batches(dataset, batch_size=4, **options):
    return served(DataLoader(dataset, batch_size, **options))


def fused(report):
    """How many pictures it says were fused, and of how many."""
    found = re.search(r"were fused \((\d+) of (\d+)\)", report)
    return (int(found[1]), int(found[2])) if found else (0, 0)
