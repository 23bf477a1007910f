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
    """CIFAR-100, by Krizhevsky, Nair and Hinton. ``data`` and ``targets`` are as in torchvision.

    Args:
        root: The folder ``cifar-100-python``, its ``.tar.gz``, or the folder that holds either. The archive is read in
            place.
        train: True serves the 50,000 training images, and False the 10,000 test images.
        transform: A function that is applied to each PIL image. The default is ``presets.cifar(train)``. With None, the
            sample holds the PIL image.
        target_transform: A function that is applied to each target.
        download: True fetches what is missing from the official site, with retries and an MD5 check. Ranks that share a
            ``root`` download once. Files that you put there yourself are checked only for their structure, so a part of
            the data loads too.
        labels: The targets are the 100 classes with "fine", and the 20 superclasses with "coarse".
        mirror: A base URL or a folder to download from, in place of the official site.
        fuse, threads, dtype, memory_format: These are as in `ImageFiles`.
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
