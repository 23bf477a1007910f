"""Images that are files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from ..pipeline.pipeline import Pipeline, Settings, Transform
from ..reading.reader import Caching, Reader
from ..sources.files import Files
from ..sources.labels import has_rows, pack
from ..sources.paths import PackedPaths, PathLike, Paths
from ..sources.records.rows import Records
from ..sources.stores.store import Store
from ..sources.table import Table
from .base import ImageDataset, is_subclassed
from .options import check_choice, delivery

# Attributes of ours that may be as long as the data set.
_OWN_LISTS = "classes", "class_to_idx", "targets", "samples", "imgs", "_found_rows"


class ImageFiles(ImageDataset):
    """Images at ``paths``, with a target for each (or -1). Both may be any sequence, pandas columns included.

    Args:
        cache: True or a folder, to keep each image as it is after the leading fixed steps.
        cache_limit: For that whole folder, in bytes or as "20GB". By default, half the memory or the free disk.
        image_mode: "RGB", or "L" for grey.
        exif: Turn photographs upright, as their EXIF orientation says.
        on_error: "replace" serves another sample, with its own label, for one that can't be read, and warns.
        draft: Let the JPEG decoder shrink large photographs. This changes pixels slightly.
        fuse: False runs the transform as written, sample by sample.
        threads: How many threads share the reads and kernels of a batch.
        dtype: torch.float16 or torch.bfloat16, to which the transform's float images are converted.
        memory_format: torch.channels_last, for batches in that layout.
        storage_options: For fsspec, where paths are URLs.
        cache_form: "encoded" keeps files as they are. "auto" does so for remote data whose pixels wouldn't fit.
    """

    def __init__(
        self,
        paths: Iterable[PathLike] | Files | Records,
        targets: Any = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        cache: bool | PathLike = False,
        cache_limit: float | str | None = None,
        image_mode: Literal["RGB", "L"] = "RGB",
        exif: bool = True,
        on_error: Literal["raise", "replace"] = "raise",
        draft: bool = False,
        fuse: bool = True,
        threads: int = 1,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache_form: Literal["auto", "decoded", "encoded"] = "auto",
    ) -> None:
        check_choice("cache_form", cache_form, "auto", "decoded", "encoded")
        check_choice("on_error", on_error, "raise", "replace")
        check_choice("image_mode", image_mode, "RGB", "L")
        images = paths if isinstance(paths, Files | Records) else Files(PackedPaths.of(paths), Store(storage_options))
        if isinstance(images, Files):
            images.store.prepare(PackedPaths.of(images.paths), bool(cache))
        table = Table(images, None if targets is None else pack(targets))
        reader = Reader(image_mode, bool(exif), draft, Caching.of(cache, cache_limit, table, cache_form))
        settings = Settings(reader, fuse, threads, on_error == "replace", delivery(dtype, memory_format))
        super().__init__(table, transform, target_transform, settings)

    def _make_pipeline(self) -> Pipeline:
        self._check_replacing()
        return super()._make_pipeline()

    def _check_replacing(self) -> None:
        """Raise for a subclass that would pair a replacement's image with its own record of the bad sample."""
        if not (self._pipeline_settings.replacing and is_subclassed(self)):
            return
        for name, value in vars(self).items():
            if name not in _OWN_LISTS and has_rows(value, len(self)):
                raise ValueError(
                    f'on_error="replace" serves another image under a bad one\'s index, which {type(self).__name__}.'
                    f"{name} would not follow. Leave it out, and pass over the samples that verify() lists with "
                    "torch.utils.data.Subset."
                )

    @property
    def paths(self) -> Sequence[str]:
        """Absolute and read-only. Assign another sequence to change them."""
        return paths_of(self._sample_table.images)

    @paths.setter
    def paths(self, paths: Iterable[PathLike]) -> None:
        self._sample_table = replace(self._sample_table, images=self._files_at(paths), lines=None)

    def _files_at(self, paths: Iterable[PathLike]) -> Files:
        packed, store = PackedPaths.of(paths), store_of(self._sample_table.images)
        store.prepare(packed, self._pipeline_settings.reader.cache is not None)
        return Files(packed, store)

    def filename(self, index: int, basename: bool = False, absolute: bool = False) -> str:
        """As timm's data sets name a sample's file: relative to ``root``, where there is one."""
        path, root = self.paths[index], getattr(self, "root", None)
        if basename:
            return os.path.basename(path)
        if absolute or root is None:
            return path
        return os.path.relpath(path, root) if os.path.isabs(path) else path.removeprefix(os.path.join(root, ""))

    def filenames(self, basename: bool = False, absolute: bool = False) -> list[str]:
        """`filename` of every sample. timm's inference script asks for them."""
        return [self.filename(index, basename, absolute) for index in range(len(self))]


def paths_of(source: Any) -> Paths:
    assert isinstance(source, Files)
    return source.paths


def store_of(source: Any) -> Store:
    assert isinstance(source, Files)
    return source.store
