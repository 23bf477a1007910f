"""Cityscapes, by Cordts and others, with labels at several strides as ICNet needs them."""

import os
from typing import Unpack

from .. import presets
from ..decoding.masks import LabelMap, MaskFile
from ..sources import cityscapes
from ..sources.lists import read_mask_list
from ..sources.paths import PathLike
from .base import DEFAULT, Default, Transform
from .reading import FileOptions, check_choice
from .segmentation import MaskedFiles

_FROM_IDS = LabelMap(cityscapes.TRAIN_IDS, "A labelIds file holds 0 to 33. Fetch it again.")
_FROM_TRAIN_IDS = LabelMap(
    {train_id: train_id for train_id in cityscapes.TRAIN_IDS.values()},
    "Train ids are 0 to 18 and 255. Raw ids are mapped only in files with labelIds in their names.",
)


class CityscapesMultiScale(MaskedFiles):
    """The official layout under ``root``, or the ``image mask`` rows of ``list_file``, relative to ``root``.

    With the default ``presets.cityscapes``, a "train" sample is ``(image, (label4, label8, label16))`` and a
    "val" sample is the full image and its label, in int64 train ids. "test", or a list of images alone,
    gives the image and -1. Other ``transforms`` are called as in `ListFileSegmentation`.
    """

    num_classes = len(cityscapes.CLASSES)
    ignore_index = cityscapes.IGNORE_INDEX
    palette = cityscapes.PALETTE

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        *,
        transforms: Transform | Default | None = DEFAULT,
        list_file: PathLike | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        image_pattern: str | None = None,
        mask_pattern: str | None = None,
        encoding: str = "utf-8",
        **options: Unpack[FileOptions],
    ) -> None:
        check_choice("split", split, "train", "val", "test")
        transforms = presets.cityscapes(split == "train") if transforms is DEFAULT else transforms
        if list_file is None:
            if image_pattern or mask_pattern:
                raise ValueError("image_pattern= and mask_pattern= make paths of a list's ids. Pass list_file= too.")
            super().__init__(*cityscapes.find_frames(root, split), transforms, **options)
        else:
            if not os.path.exists(list_file) and os.path.exists(beside := os.path.join(root, list_file)):
                list_file = beside
            rows = read_mask_list(
                list_file,
                root,
                delimiter=delimiter,
                header=header,
                image_pattern=image_pattern,
                mask_pattern=mask_pattern,
                encoding=encoding,
            )
            super().__init__(rows.paths, rows.masks, transforms, **options)
            self._listing = os.fspath(list_file), rows.lines
        self.classes = list(cityscapes.CLASSES)

    def _open_mask(self, path: str) -> MaskFile:
        return MaskFile(path, self._reader.exif, _FROM_IDS if "labelIds" in os.path.basename(path) else _FROM_TRAIN_IDS)

    def _mask_rule(self) -> str:
        return "Cityscapes train ids"
