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
    """Images at given paths, with a target for each.

    The keywords from ``cache`` on are shared by every data set that reads files.

    Args:
        paths: The images' paths or URLs, in any sequence. A pandas column is read by position.
        targets: The target of each image, in any sequence. In a batch, integers become int64, and floats and booleans
            keep their array's type, so Python's floats give float64. Rows of numbers give a ``(B, K)`` tensor. Anything
            else is left to ``default_collate``.
        transform: A function that is applied to each PIL image, such as a torchvision ``Compose``. With None, the
            sample holds the PIL image.
        target_transform: A function that is applied to each target.
        cache: True keeps each decoded image on disk, so that later epochs needn't decode it. They go to
            ``torchdata_vision`` in your cache folder: ``$XDG_CACHE_HOME``, ``~/.cache`` or ``~/Library/Caches``. A path
            names another folder. See docs/cache.md.
        cache_limit: The most that the whole cache folder may hold, in bytes or as text such as "20GB". By default it is
            half of the memory or half of the free disk, whichever is less.
        image_mode: The transform gets a colour image with "RGB", and a grey one with "L".
        exif: Whether photographs are turned upright, as their EXIF orientation says. Where there are masks, the default
            is to tell from their sizes. See docs/input-files.md.
        on_error: With "raise", a file that can't be read is an error. With "replace", another sample and its own label
            take its place, and you get a warning.
        draft: True lets the decoder shrink large JPEGs, which is faster and changes their pixels slightly. See
            docs/from-torchvision.md.
        fuse: False runs the transform as written, one sample at a time.
        threads: How many threads share the reading and the kernels of a batch. Any number gives the same bytes. Steps
            that run as written stay in the calling thread.
        dtype: With ``torch.float16`` or ``torch.bfloat16``, float images are converted as ``.to(dtype)`` would. Masks
            stay as they are, and any other result of the transform is an error.
        memory_format: With ``torch.channels_last``, batches have that layout. ``default_collate`` keeps it, but
            ``torch.stack`` undoes it.
        storage_options: Options that fsspec gets for URLs, such as ``{"anon": True}``.
        cache_form: The cache keeps pixels with "decoded", and the files' bytes with "encoded". With "auto" it keeps
            pixels, or bytes where the pixels of remote or Parquet data wouldn't fit.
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
        """Each image's absolute path. You can't edit the sequence, but you can assign another."""
        return paths_of(self._sample_table.images)

    @paths.setter
    def paths(self, paths: Iterable[PathLike]) -> None:
        self._sample_table = replace(self._sample_table, images=self._files_at(paths), lines=None)

    def _files_at(self, paths: Iterable[PathLike]) -> Files:
        packed, store = PackedPaths.of(paths), store_of(self._sample_table.images)
        store.prepare(packed, self._pipeline_settings.reader.cache is not None)
        return Files(packed, store)

    def filename(self, index: int, basename: bool = False, absolute: bool = False) -> str:
        """Name a sample's file as timm's data sets do: relative to ``root``, if the data set has one.

        Args:
            index: The sample's position.
            basename: True leaves out all folders.
            absolute: True gives the whole path.
        """
        path, root = self.paths[index], getattr(self, "root", None)
        if basename:
            return os.path.basename(path)
        if absolute or root is None:
            return path
        return os.path.relpath(path, root) if os.path.isabs(path) else path.removeprefix(os.path.join(root, ""))

    def filenames(self, basename: bool = False, absolute: bool = False) -> list[str]:
        """Return the `filename` of every sample. timm's inference script asks for them.

        Args:
            basename, absolute: These are as in `filename`.
        """
        return [self.filename(index, basename, absolute) for index in range(len(self))]


def paths_of(source: Any) -> Paths:
    assert isinstance(source, Files)
    return source.paths


def store_of(source: Any) -> Store:
    assert isinstance(source, Files)
    return source.store
