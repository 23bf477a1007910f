"""Oxford's Flowers-102, by Nilsback and Zisserman."""

from typing import Unpack

import torchvision

from .. import presets
from ..pipeline.pipeline import Transform
from ..sources.paths import PathLike
from ..sources.published.flowers import read_flowers
from .base import DEFAULT, Default
from .files import ImageFiles
from .options import FileOptions, check_choice, check_options


class Flowers102(ImageFiles):
    """Oxford's Flowers-102, by Nilsback and Zisserman, in torchvision's order and with its labels.

    Args:
        root: The folder ``flowers-102``, or the one that holds it. It needs ``imagelabels.mat``, ``setid.mat``, and
            either ``jpg/`` or ``102flowers.tgz``, which is then extracted.
        split: The official split: "train" or "val", which have 1,020 images each, or "test", which has 6,149.
        transform: A function that is applied to each PIL image. The default is
            ``presets.resize_crop(split == "train")``. With None, the sample holds the PIL image.
        target_transform: A function that is applied to each target.
        download: True fetches what is missing from the official site, with retries and an MD5 check. Ranks that share a
            ``root`` download once. Files that you put there yourself are checked only for their structure, so a part of
            the data loads too.
        label_base: The first label, 0 or 1. With 1, ``classes[0]`` is a placeholder.
        mirror: A base URL or a folder to download from, in place of the official site.
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.
    """

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        transform: Transform | Default | None = DEFAULT,
        target_transform: Transform | None = None,
        download: bool = False,
        *,
        label_base: int = 0,
        mirror: PathLike | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        check_choice("label_base", label_base, 0, 1)
        paths, labels = read_flowers(root, split, download=download, mirror=mirror)
        transform = presets.resize_crop(split == "train") if transform is DEFAULT else transform
        super().__init__(paths, [label + label_base for label in labels], transform, target_transform, **options)
        self.root = root
        self.classes = ["(unused)"] * label_base + list(torchvision.datasets.Flowers102.classes)
