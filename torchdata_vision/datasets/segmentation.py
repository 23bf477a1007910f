"""Images with masks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

import numpy as np
import PIL.Image
import torch

from ..cache.folder import CacheFolder
from ..decoding.masks import LabelMap, MaskFile
from ..kernels.parameters import Integers
from ..pipeline.cached import Prefix
from ..pipeline.layers import Pictures
from ..planning.form import Form
from ..planning.rule import is_v2
from ..planning.segment import Segment
from ..sources.lists import read_mask_list
from ..sources.paths import PackedPaths, PathLike
from .base import Transform, checked
from .files import ImageFiles
from .reading import FileOptions

_PALETTE = "mask palette"  # The key under which it travels in the image's info.


@dataclass(frozen=True)
class _OnPILImages:
    """Hands a callable that knows nothing of v2 two PIL images, as torchvision's data sets do."""

    function: Transform

    def __call__(self, image: PIL.Image.Image, mask: torch.Tensor | None = None) -> Any:
        if mask is None:
            return self.function(image, PIL.Image.new("L", image.size, 255))[0]
        narrow = mask.min() >= 0 and mask.max() <= 255
        ids = PIL.Image.fromarray(mask.numpy().astype(np.uint8 if narrow else np.int32))
        if (palette := image.info.pop(_PALETTE, None)) and narrow:
            ids.putpalette(palette)  # Pillow never interpolates a palette image, and users' code relies on that.
        return self.function(image, ids)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


class MaskedFiles(ImageFiles):
    """A sample is ``transforms(image, mask)``: a PIL image and an int64 ``tv_tensors.Mask`` of shape (H, W).

    ``targets`` are the masks' paths. Without masks, a sample is ``(transforms(image), -1)``.
    """

    _label_map: LabelMap | None = None

    def __init__(
        self,
        paths: PackedPaths,
        masks: PackedPaths | None,
        transforms: Transform | None,
        **options: Unpack[FileOptions],
    ) -> None:
        super().__init__(paths, masks, **options)
        self.transforms = checked("transforms", transforms)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "target_transform") and "transforms" in vars(self):
            raise AttributeError(f"{name} would be ignored. Assign transforms, which takes the image and the mask.")
        super().__setattr__(name, value)

    def _pack(self, targets: Iterable[PathLike] | None) -> PackedPaths | None:
        return None if targets is None else PackedPaths.of(targets)

    @property
    def targets(self) -> Any:
        """Absolute and read-only. Assign another sequence to change them."""
        return self._held_targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        self._held_targets = self._pack(targets)

    def _form(self) -> Form:
        return replace(super()._form(), mask_dtype=None if self._held_targets is None else torch.int64)

    def _transform_to_run(self) -> Transform | None:
        return self.transforms if self.transforms is None or is_v2(self.transforms) else _OnPILImages(self.transforms)

    def _open_mask(self, path: str) -> MaskFile:
        return MaskFile(path, self._reader.exif, self._label_map)

    def _mask_rule(self) -> str:
        """Names all that `_open_mask` depends on, for the cache."""
        return self._label_map.name if self._label_map else "stored ids"

    def _folder(self, segment: Segment) -> CacheFolder | None:
        return self._reader.folder(segment, "" if self._held_targets is None else self._mask_rule())

    def _files(self, indices: Integers, segment: Segment) -> list[tuple[list[str], Prefix]]:
        images = super()._files(indices, segment)
        if self._held_targets is None:
            return images
        return [*images, (self._held_targets.at(indices), self._reader.prefix(segment, self._open_mask))]

    def _pictures(self, indices: Integers, segment: Segment) -> Pictures:
        pictures = super()._pictures(indices, segment)
        if self._held_targets is None or not isinstance(self._transform_to_run(), _OnPILImages):
            return pictures
        masks = self._held_targets.at(indices)
        return replace(pictures, info=lambda at: {**pictures.info(at), _PALETTE: self._open_mask(masks[at]).palette()})

    def _keep_targets(self, indices: Integers) -> None:
        self._held_targets = None if self._held_targets is None else self._held_targets.take(indices)

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples through other ``transforms``."""
        other = self._copy()
        other.transforms = checked("transforms", transform)
        return other


class ListFileSegmentation(MaskedFiles):
    """The rows of an ``image mask`` list, or of a list of images alone, which get the label -1.

    A v2 pipeline receives a PIL image and an int64 ``tv_tensors.Mask`` of the stored ids; any other callable
    receives two PIL images. ``label_map``, a dict or a list, maps every stored id to the id that is served.
    """

    def __init__(
        self,
        list_file: PathLike,
        root: PathLike | None = None,
        *,
        transforms: Transform | None = None,
        label_map: Mapping[int, int] | Sequence[int] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        image_pattern: str | None = None,
        mask_pattern: str | None = None,
        encoding: str = "utf-8",
        **options: Unpack[FileOptions],
    ) -> None:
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
        if label_map is not None:
            self._label_map = LabelMap(label_map, "Add them to label_map; 255 usually stands for ignored pixels.")
