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
    """The official "train", "val" or "test" split, in torchvision's folder, order and labels.

    The default transform is ``presets.resize_crop``, random for "train". With ``label_base=1`` the labels
    run from 1, and ``classes[0]`` is a placeholder. ``mirror`` is a base URL or a folder to download from.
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
