"""Images with masks."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from ..decoding.label_maps import LabelTable, label_map_of
from ..decoding.masks import MaskRule
from ..pipeline.pipeline import Transform
from ..sources.files import Files
from ..sources.lists.reader import read_mask_list
from ..sources.paths import PackedPaths, PathLike
from ..sources.stores.store import Store
from ..sources.urls import absolute
from .files import paths_of
from .options import FileOptions, check_options
from .pairable import PairableFiles


class MaskedFiles(PairableFiles):
    """A sample is ``transforms(image, mask)``: a PIL image and an int64 ``tv_tensors.Mask`` of shape (H, W).

    ``targets`` are the masks' paths. Without masks, a sample is ``(transforms(image), -1)``.
    """

    def __init__(
        self,
        paths: PackedPaths | Files,
        masks: PackedPaths | None,
        rule: MaskRule,
        transforms: Transform | None,
        transform: Transform | None,
        target_transform: Transform | None,
        **options: Unpack[FileOptions],
    ) -> None:
        super().__init__(paths, **options)
        files = None if masks is None else self._files_at(masks)
        self._pair(files, rule, transforms, transform, target_transform, options)

    @property
    def targets(self) -> Any:
        """Absolute and read-only. Assign another sequence to change them."""
        return None if self._sample_table.masks is None else paths_of(self._sample_table.masks)

    @targets.setter
    def targets(self, targets: Iterable[PathLike] | None) -> None:
        masks = None if targets is None else self._files_at(targets)
        self._sample_table = replace(self._sample_table, masks=masks)


class ListFileSegmentation(MaskedFiles):
    """Images and their masks from a list of ``image mask`` rows.

    A sample is ``transforms(image, mask)``, and ``targets`` holds the masks' paths. A list of images alone gives -1 in
    place of each mask.

    Args:
        list_file, root: These are as in `ListFileImages`.
        transforms: A function of the image and its mask. A pipeline of torchvision v2 gets a PIL image and an int64
            ``tv_tensors.Mask`` of shape (H, W). A pipeline of Albumentations gets arrays, and any other function gets
            two PIL images.
        transform, target_transform: In place of ``transforms``, a function of the image and one of the mask, as in
            torchvision. Each gets a PIL image. A step that would move only one of the two at random is refused.
        label_map: A dict or a list that maps every stored id to the id that is served. A dict's keys may instead be
            colours, as in ``{(128, 64, 128): 0}``.
        delimiter, header, encoding: These are as in `ListFileImages`.
        image_pattern, mask_pattern: For a list of ids, the paths of the image and the mask, as in ``"masks/{}.png"``.
            ``{}`` stands for the id, less any extension if the pattern has one.
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.
    """

    def __init__(
        self,
        list_file: PathLike,
        root: PathLike | None = None,
        *,
        transforms: Transform | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        label_map: LabelTable | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        image_pattern: str | None = None,
        mask_pattern: str | None = None,
        encoding: str = "utf-8",
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        store = Store(options.get("storage_options"))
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
        rule = MaskRule(label_map_of(label_map))
        super().__init__(Files(rows.paths, store), rows.masks, rule, transforms, transform, target_transform, **options)
        self._sample_table.list_file, self._sample_table.lines = os.fspath(list_file), rows.lines
        self.root = absolute(rows.paths.root)
