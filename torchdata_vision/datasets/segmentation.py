"""Images with masks."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
from torchvision.datasets.vision import StandardTransform

from ..decoding.masks import LabelMap, MaskFile, MaskRule
from ..errors import UnreadableError
from ..fusing import fuse
from ..pipeline.pairs import OnPILImages
from ..pipeline.pipeline import Transform
from ..planning.rule import is_v2
from ..reading.surveys import spread
from ..sources.files import Files
from ..sources.lists.reader import read_mask_list
from ..sources.paths import PackedPaths, PathLike
from ..sources.stores.store import Store
from ..sources.urls import absolute
from ..transforms.albumentations import Part, adapted, is_bare
from ..transforms.nested import steps_in
from .files import ImageFiles, paths_of
from .options import FileOptions, check_options, checked
from .paired_steps import moves_masks, random_move_in

_MASKS_LOOKED_AT = 4


class MaskedFiles(ImageFiles):
    """A sample is ``transforms(image, mask)``: a PIL image and an int64 ``tv_tensors.Mask`` of shape (H, W).

    ``targets`` are the masks' paths. Without masks, a sample is ``(transforms(image), -1)``.
    """

    transforms: Transform | None
    _adapter: Part | None = None  # Runs ``transforms``, if that is a bare Albumentations pipeline.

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
        if masks is not None and options.get("draft"):
            warnings.warn(f"{type(self).__name__} can't shrink masks, so draft=True has no effect.", stacklevel=3)
        super().__init__(paths, **options)
        settings = self._pipeline_settings
        reader = replace(settings.reader, mask_rule=rule, exif_given="exif" in options)
        self._pipeline_settings = replace(settings, reader=reader)
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ValueError(
                    f"{type(self).__name__} got transforms=, which takes the image and the mask together, and "
                    "transform= or target_transform=, which take one each. Pass one kind."
                )
            transform, target_transform = checked("transform", transform), checked("target_transform", target_transform)
            transforms = self._paired(transform, target_transform, masked=masks is not None)
        self.targets, self.transforms = masks, transforms

    def _paired(self, transform: Transform | None, target_transform: Transform | None, masked: bool) -> Any:
        """``transform`` and ``target_transform`` as one callable. Raises if the mask would part from its image."""
        if masked and target_transform is None and is_bare(transform) and any(map(moves_masks, steps_in(transform))):
            return transform  # Albumentations' users call their pipeline "transform", and give it both.
        if masked and (step := random_move_in([transform, target_transform])) is not None:
            raise ValueError(
                f"transform= takes the image alone and target_transform= the mask, so {type(step).__name__} would move "
                "one and not the other. Pass a v2 or Albumentations pipeline as transforms=, which takes both."
            )
        transform = adapted(transform)
        if self._pipeline_settings.fuse and transform is not None:
            transform = fuse(transform)
        return StandardTransform(transform, target_transform)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "target_transform") and "transforms" in vars(self):
            raise AttributeError(f"{name} would be ignored. Assign transforms, which takes the image and the mask.")
        if name == "transforms":
            self._accept(checked(name, value))
        super().__setattr__(name, value)

    def _accept(self, transforms: Transform | None) -> None:
        """Prepare for new ``transforms``, or raise."""
        self._adapter = Part(transforms, bare=True) if is_bare(transforms) else None
        if self._adapter:
            self._adapter.mask_dtype = self._stored_mask_dtype()

    def _stored_mask_dtype(self) -> np.dtype[Any]:
        """The narrowest type in which a few of the masks are stored. Decoding and the cache keep only the values."""
        masks, dtypes = self._sample_table.masks, []
        if masks is not None and self._pipeline_settings.reader.mask_rule.label_map is None:
            for data in masks.read_many(spread(len(masks))[:_MASKS_LOOKED_AT]):
                with contextlib.suppress(UnreadableError):  # Reading the sample will say so.
                    dtypes += [MaskFile("", data, False, None).stored_dtype] if isinstance(data, bytes) else []
        return min(dtypes, key=lambda dtype: dtype.itemsize, default=np.dtype(np.uint8))

    @property
    def targets(self) -> Any:
        """Absolute and read-only. Assign another sequence to change them."""
        return None if self._sample_table.masks is None else paths_of(self._sample_table.masks)

    @targets.setter
    def targets(self, targets: Iterable[PathLike] | None) -> None:
        masks = None if targets is None else self._files_at(targets)
        self._sample_table = replace(self._sample_table, masks=masks)

    def _transform_to_run(self) -> Transform | None:
        given = self._adapter or self.transforms
        return given if given is None or is_v2(given) else OnPILImages(given)

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples through other ``transforms``."""
        other = self._copy()
        other.transforms = transform
        return other


class ListFileSegmentation(MaskedFiles):
    """The rows of an ``image mask`` list, or of a list of images alone, which get the label -1.

    A v2 pipeline receives a PIL image and an int64 ``tv_tensors.Mask`` of the stored ids; a bare Albumentations
    pipeline, arrays of the stored type; any other callable, two PIL images.
    ``label_map``, a dict or a list, maps every stored id to the id that is served.
    As in torchvision, ``transform`` and ``target_transform`` take one PIL image each, in place of ``transforms``.
    Where an EXIF tag turns only a photograph, its mask's size tells how it was drawn, or else ``exif`` must.
    """

    def __init__(
        self,
        list_file: PathLike,
        root: PathLike | None = None,
        *,
        transforms: Transform | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        label_map: Mapping[int, int] | Sequence[int] | None = None,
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
        remedy = "Add them to label_map; 255 usually stands for ignored pixels."
        rule = MaskRule(None if label_map is None else LabelMap(label_map, remedy))
        super().__init__(Files(rows.paths, store), rows.masks, rule, transforms, transform, target_transform, **options)
        self._sample_table.list_file, self._sample_table.lines = os.fspath(list_file), rows.lines
        self.root = absolute(rows.paths.root)
