"""Other ways to ask for a workload's samples than to hand the data set to a DataLoader with workers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset

from torchdata_vision import ImageArrays, fuse


class AsDict(ImageArrays):
    def __getitem__(self, index: int) -> dict[str, Any]:
        image, label = super().__getitem__(index)
        return {"image": image, "label": label}


class Own(Dataset):
    def __init__(self, like: ImageArrays) -> None:
        self.data, self.targets, self.transform = like.data, like.targets, fuse(like.transform)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.fromarray(self.data[index])), self.targets[index]


def _halves(dataset: ImageArrays) -> list[ImageArrays]:
    return [dataset.subset(half) for half in np.array_split(np.arange(len(dataset)), 2)]


# Each takes an in-memory data set. The flag says whether it is fast enough to need the long epoch.
SHAPES: dict[str, tuple[Callable[[ImageArrays], Dataset], bool]] = {
    "subclass, dict": (lambda dataset: AsDict(dataset.data, dataset.targets, dataset.transform), True),
    "a + b": (lambda dataset: ImageArrays.__add__(*_halves(dataset)), True),
    "ConcatDataset": (lambda dataset: ConcatDataset(_halves(dataset)), False),
    "own Dataset, fuse()": (Own, False),
}
