"""What the harness asks of a peer, and the numbers that the recipes share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CIFAR_MEAN = (0.5070751592371323, 0.48654887331495095, 0.4409178433670343)
CIFAR_STD = (0.2673342858792401, 0.2564384629170883, 0.27615047132568404)
STRIDES = (4, 8, 16)


@dataclass(frozen=True)
class Job:
    """One workload's data and loader settings.

    Attributes:
        workload: "resize-crop", "random-resized-crop", "cifar" or "cityscapes".
        workers: Worker processes, possibly 0. Peers that use threads start at least one.
        paths: Image files, possibly repeated to lengthen an epoch. Empty for cifar.
        labels: One class a sample. Empty for cityscapes.
        masks: For cityscapes, the labelIds PNG of each path.
        train_ids: For cityscapes, a uint8 table of 256 from label id to train id. Peers pad
            masks with label id 0, "unlabeled", which the table must map to the ignored id.
        data: For cifar, uint8 N×32×32×3.
        scratch: A folder for converted data.
    """

    workload: str
    batch_size: int
    workers: int
    paths: Sequence[str]
    labels: Sequence[int]
    masks: Sequence[str]
    train_ids: np.ndarray | None
    data: np.ndarray | None
    scratch: Path

    @property
    def samples(self) -> int:
        return len(self.paths) if self.data is None else len(self.data)

    @property
    def threads(self) -> int:
        return max(1, self.workers)

    @property
    def mean(self) -> np.ndarray:
        """The channel means, for pixels from 0 to 1."""
        return np.array(CIFAR_MEAN if self.workload == "cifar" else IMAGENET_MEAN)

    @property
    def std(self) -> np.ndarray:
        """The channel deviations, for pixels from 0 to 1."""
        return np.array(CIFAR_STD if self.workload == "cifar" else IMAGENET_STD)


@dataclass(frozen=True)
class Peer:
    """Another library, set up to run our workloads.

    Attributes:
        package: The importable name; the peer can't run without it.
        reads_originals: False where the data is converted first.
        differences: How a workload's work differs from torchvision's, or "" if it doesn't.
        build: Makes a loader. Each pass over it is one shuffled epoch, less the last partial batch.
            A batch is normalised float32 N×3×H×W images, in any memory format, then the labels: for
            cityscapes, one int64 N×H×W tensor a stride. The next batch may overwrite it.
    """

    name: str
    package: str
    workloads: tuple[str, ...]
    reads_originals: bool
    differences: Callable[[str], str]
    build: Callable[[Job], Iterable[Any]]
