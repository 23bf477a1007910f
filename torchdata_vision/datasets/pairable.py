"""How a data set hands an image and its mask to the user's transforms."""

import contextlib
import warnings
from dataclasses import replace
from typing import Any, Self, TypeGuard

import numpy as np
from torchvision.datasets.vision import StandardTransform

from ..decoding.masks import MaskFile, MaskRule
from ..errors import UnreadableError
from ..fusing import fuse
from ..pipeline.pairs import OnPILImages
from ..pipeline.pipeline import Transform
from ..planning.rule import is_v2
from ..reading.surveys import spread
from ..sources.source import Source
from ..transforms.albumentations import Part, adapted, is_bare
from ..transforms.nested import steps_in
from .files import ImageFiles
from .options import FileOptions, checked
from .paired_steps import moves_masks, random_move_in

_MASKS_LOOKED_AT = 4


class PairableFiles(ImageFiles):
    """`ImageFiles` that, once `_pair` has been called, serve ``transforms(image, mask)``."""

    transforms: Transform | None
    _takes_pairs = False
    _adapter: Part | None = None  # Runs ``transforms``, if that is a bare Albumentations pipeline.

    def _pair(
        self,
        masks: Source | None,
        rule: MaskRule,
        transforms: Transform | None,
        transform: Transform | None,
        target_transform: Transform | None,
        options: FileOptions,
    ) -> None:
        """Finish a constructor that gave `ImageFiles` these ``options`` and no transform."""
        if masks is not None and options.get("draft"):
            warnings.warn(f"{type(self).__name__} can't shrink masks, so draft=True has no effect.", stacklevel=4)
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
        self._sample_table, self._takes_pairs = replace(self._sample_table, masks=masks), True
        self.transforms = transforms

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
        if self._takes_pairs and name in ("transform", "target_transform") and "transforms" in vars(self):
            raise AttributeError(f"{name} would be ignored. Assign transforms, which takes the image and the mask.")
        if self._takes_pairs and name == "transforms":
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

    def _transform_to_run(self) -> Transform | None:
        if not self._takes_pairs:
            return super()._transform_to_run()
        given = self._adapter or self.transforms
        return given if given is None or is_v2(given) else OnPILImages(given)

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples through other ``transforms``, or another ``transform`` if there are no pairs."""
        if not self._takes_pairs:
            return super().with_transform(transform)
        other = self._copy()
        other.transforms = transform
        return other


def takes_pairs(dataset: object) -> TypeGuard[PairableFiles]:
    """Whether its steps are its ``transforms``, and its targets, if it has any, are masks."""
    return isinstance(dataset, PairableFiles) and dataset._takes_pairs
