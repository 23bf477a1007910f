"""CIFAR-100, by Krizhevsky, Nair and Hinton."""

from typing import Literal

import torch

from .. import presets
from ..memory.sharing import shared
from ..pipeline.pipeline import Transform
from ..sources.paths import PathLike
from ..sources.published.cifar import read_cifar
from .arrays import ImageArrays
from .base import DEFAULT, Default
from .options import check_choice


class Cifar100Augmented(ImageArrays):
    """CIFAR-100 from its archive or the extracted folder, with torchvision's ``data`` and ``targets``.

    The default transform is ``presets.cifar(train)``. ``mirror`` is a base URL or a folder to download from.
    """

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        transform: Transform | Default | None = DEFAULT,
        target_transform: Transform | None = None,
        download: bool = False,
        *,
        labels: Literal["fine", "coarse"] = "fine",
        mirror: PathLike | None = None,
        fuse: bool = True,
        threads: int = 1,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
    ) -> None:
        check_choice("train", train, True, False)
        data, targets, classes = read_cifar(root, train, labels, download=download, mirror=mirror)
        transform = presets.cifar(train) if transform is DEFAULT else transform
        super().__init__(
            shared(data),
            targets,
            transform,
            target_transform,
            fuse=fuse,
            threads=threads,
            dtype=dtype,
            memory_format=memory_format,
        )
        self.root, self.classes, self.train = root, classes, train
