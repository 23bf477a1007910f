"""Cityscapes, by Cordts and others, with labels at several strides as ICNet needs them."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal, Unpack

from torchvision.datasets import Cityscapes

from .. import presets
from ..decoding.label_maps import LabelMap
from ..decoding.masks import MaskFile, MaskRule
from ..errors import UnreadableError
from ..pipeline.pipeline import Transform
from ..reading.surveys import spread
from ..sources.files import Files
from ..sources.lists.reader import read_mask_list
from ..sources.paths import PackedPaths, PathLike
from ..sources.published import cityscapes
from ..sources.stores.store import Store
from ..sources.urls import is_url
from .base import DEFAULT, Default
from .options import FileOptions, check_choice, check_options
from .paired_steps import oversized_crop_in, zero_padding_in
from .segmentation import MaskedFiles

_MASKS_MEASURED = 4
_FROM_IDS = LabelMap(cityscapes.TRAIN_IDS, "A labelIds file holds 0 to 33. Fetch it again.")
_FROM_TRAIN_IDS = LabelMap(
    {train_id: train_id for train_id in cityscapes.TRAIN_IDS.values()},
    "Train ids are 0 to 18 and 255. Raw ids are mapped only in files with labelIds in their names.",
)


class CityscapesMultiScale(MaskedFiles):
    """Cityscapes, by Cordts and others, with its fine labels at several resolutions, as ICNet trains on them.

    With the default recipe, a "train" sample is ``(image, (label4, label8, label16))``, whose sides are 720, 180, 90
    and 45 pixels. A "val" sample is the full image and its label, and a "test" sample is the full image and -1.

    Labels are int64 train ids: 0 to 18, and 255 for pixels to ignore. A mask with ``labelIds`` in its name is mapped to
    those. Any other mask must hold train ids, and a ``labelTrainIds`` file is preferred. The class has the attributes
    ``num_classes``, ``ignore_index`` and ``palette``.

    Args:
        root: The folder that holds ``leftImg8bit/`` and ``gtFine/``. The data needs a registration, so it isn't
            downloaded.
        split: The official split: "train", "val" or "test".
        transforms: A function of the image and its mask, as in `ListFileSegmentation`. The default is
            ``presets.cityscapes(split == "train")``.
        transform, target_transform: These are as in `ListFileSegmentation`. ``target_transform`` needs ``labels``.
        labels: Which ids the transforms get. By default they get train ids, in which 0 is "road", so a step that pads
            masks with 0 is refused. "train" gives the same ids and allows any padding. "raw" gives the ``labelIds``
            files' own ids, for code that pads with 0 and maps afterwards.
        list_file: A list of ``image mask`` rows, in the working directory or in ``root``, that replaces the official
            layout. ``split`` then only picks the default recipe.
        delimiter, header, image_pattern, mask_pattern, encoding: These describe ``list_file``, as in
            `ListFileSegmentation`.
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.
    """

    num_classes = len(cityscapes.CLASSES)
    ignore_index = cityscapes.IGNORE_INDEX
    palette = cityscapes.PALETTE
    _labels_chosen = False

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        *,
        transforms: Transform | Default | None = DEFAULT,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        labels: Literal["train", "raw"] | None = None,
        list_file: PathLike | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        image_pattern: str | None = None,
        mask_pattern: str | None = None,
        encoding: str = "utf-8",
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        check_choice("split", split, "train", "val", "test")
        check_choice("labels", labels, "train", "raw", None)
        if target_transform is not None and labels is None:
            raise ValueError(
                f"{type(self).__name__} gives train ids, where torchvision gives target_transform the raw ids. "
                'Pass labels="raw" or labels="train", whichever it expects.'
            )
        self._labels_chosen = labels is not None
        if transforms is DEFAULT:
            transforms = presets.cityscapes(split == "train") if transform is target_transform is None else None
        rule = MaskRule() if labels == "raw" else MaskRule(_FROM_TRAIN_IDS, "labelIds", _FROM_IDS)
        how: tuple[MaskRule, Any, Any, Any] = rule, transforms, transform, target_transform
        store = Store(options.get("storage_options"))
        if list_file is None:
            if (delimiter, header, image_pattern, mask_pattern, encoding) != (None, None, None, None, "utf-8"):
                raise ValueError(
                    f"{type(self).__name__} got delimiter=, header=, encoding=, image_pattern= or mask_pattern=, "
                    "which describe a list. Pass list_file= too."
                )
            frames, masks = cityscapes.find_frames(root, split, store)
            if labels == "raw" and masks is not None:
                masks = PackedPaths.of(
                    path.replace(cityscapes.TRAIN_IDS_SUFFIX, cityscapes.IDS_SUFFIX) for path in masks
                )
            super().__init__(Files(frames, store), masks, *how, **options)
        else:
            if not (is_url(list_file) or os.path.exists(list_file)) and store.is_file(
                beside := os.path.join(root, list_file)
            ):
                list_file = beside
            rows = read_mask_list(
                list_file,
                root,
                delimiter=delimiter,
                header=header,
                image_pattern=image_pattern,
                mask_pattern=mask_pattern,
                encoding=encoding,
                store=store,
            )
            super().__init__(Files(rows.paths, store), rows.masks, *how, **options)
            self._sample_table.list_file, self._sample_table.lines = os.fspath(list_file), rows.lines
        self.root, self.classes = root, list(cityscapes.CLASSES)
        if labels == "raw":
            known = [each for each in Cityscapes.classes if each.id >= 0]
            self.classes, self.num_classes = [each.name for each in known], len(known)
            self.palette = tuple(each.color for each in known)

    def _accept(self, transforms: Transform | None) -> None:
        checks = not self._labels_chosen and self.targets is not None
        if checks and (step := zero_padding_in(transforms)) is not None:
            raise ValueError(
                f'{type(step).__name__} pads the mask with 0, which is the train id of "road". Pad with 255, which is '
                'ignored: fill={tv_tensors.Mask: 255, "others": 0} in v2, or fill_mask=255 in Albumentations. For raw '
                'ids, where 0 is "unlabeled", pass labels="raw". To pad with "road", pass labels="train".'
            )
        if checks and (step := oversized_crop_in(transforms, self._mask_sizes())) is not None:
            raise ValueError(
                f'{step} is larger than the picture, so it pads the mask with 0, which is the train id of "road". '
                'Crop less, or pad first with v2.Pad(..., fill={tv_tensors.Mask: 255, "others": 0}). To pad with '
                '"road", pass labels="train".'
            )
        super()._accept(transforms)

    def _mask_sizes(self) -> Iterator[tuple[int, int]]:
        """Yield the height and width of a few of the masks. In the official files, all are alike."""
        if (masks := self._sample_table.masks) is not None:
            for data in masks.read_many(spread(len(masks))[:_MASKS_MEASURED]):
                with contextlib.suppress(UnreadableError):  # Reading the sample will say so.
                    if isinstance(data, bytes):
                        yield MaskFile("", data, False, _FROM_IDS).size
