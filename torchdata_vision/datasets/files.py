"""Images that are files."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from ..cache.folder import CacheFolder
from ..decoding.images import UnreadableError
from ..kernels.parameters import Integers
from ..loading import sharing
from ..pipeline import explanation
from ..pipeline.cached import Prefix
from ..pipeline.engine import Engine
from ..pipeline.layers import Pictures
from ..pipeline.seeding import Seeder
from ..planning.draws import Keys, derive
from ..planning.form import Form
from ..planning.segment import Segment
from ..sources.paths import PackedPaths, PathLike
from . import surveys
from .base import Fault, ImageSource, Outcome, Transform
from .reading import Reader, check_choice, open_layer
from .targets import pack

_REPLACEMENT_TRIES = 100
_REPORTS_A_SURVEY = 50


class ImageFiles(ImageSource):
    """Images at ``paths``, with a target for each (or -1). Both may be any sequence, pandas columns included.

    Args:
        cache: True or a folder, to keep each image as it is after the leading fixed steps.
        cache_limit: Bytes, or text such as "20GB". By default, half the memory or half the free disk.
        image_mode: "RGB", or "L" for grey.
        exif: Turn photographs upright, as their EXIF orientation says.
        on_error: "replace" serves another sample, with its own label, for one that can't be read, and warns.
        draft: Let the JPEG decoder shrink large photographs. This changes pixels slightly.
        fuse: False runs the transform as written, sample by sample.
    """

    def __init__(
        self,
        paths: Iterable[PathLike],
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
    ) -> None:
        check_choice("on_error", on_error, "raise", "replace")
        self._held_paths, self._on_error = PackedPaths.of(paths), on_error
        self._reader = Reader(self._held_paths.home if cache else "", cache, cache_limit, image_mode, exif, draft)
        self._listing: tuple[str, Integers] | None = None  # A list file, and each sample's line in it.
        self._reported: set[str] = set()
        super().__init__(self._pack(targets), transform, target_transform, fuse)

    def _pack(self, targets: Any) -> Any:
        return None if targets is None else pack(targets)

    @property
    def paths(self) -> Sequence[str]:
        """Absolute and read-only. Assign another sequence to change them."""
        return self._held_paths

    @paths.setter
    def paths(self, paths: Iterable[PathLike]) -> None:
        self._held_paths, self._listing = PackedPaths.of(paths), None

    def _records(self) -> int:
        return len(self._held_paths)

    def _paths_at(self, indices: Integers) -> list[str]:
        return self._held_paths.at(indices)

    def _form(self) -> Form:
        return Form(len(self._reader.mode))

    def _folder(self, segment: Segment) -> CacheFolder | None:
        return self._reader.folder(segment)

    def _files(self, indices: Integers, segment: Segment) -> list[tuple[list[str], Prefix]]:
        """The samples' files and how they are read: the images, then any masks."""
        return [(self._paths_at(indices), self._reader.prefix(segment))]

    def _open(self, indices: Integers, segment: Segment, folder: CacheFolder | None) -> Pictures:
        files = self._files(indices, segment)
        images, *masks = (open_layer(paths, prefix, folder) for paths, prefix in files)
        for sample in np.flatnonzero((masks[0].file_sizes != images.file_sizes).any(1)) if masks else ():
            (height, width), (image_height, image_width) = masks[0].file_sizes[sample], images.file_sizes[sample]
            turned = (height, width) == (image_width, image_height) and self._reader.exif
            raise UnreadableError.of(
                files[1][0][sample],
                f"is {width}×{height}, but its image {files[0][0][sample]} is {image_width}×{image_height}. "
                + ("If EXIF turns only the image, pass exif=False." if turned else "Give both the same size."),
            )
        info = lambda sample: self._reader.open_image(files[0][0][sample]).info  # noqa: E731
        return Pictures(images, masks[0] if masks else None, segment.fixed if folder else 0, info)

    def _pictures(self, indices: Integers, segment: Segment) -> Pictures:
        return self._open(indices, segment, self._folder(segment))

    def _keep(self, indices: Integers) -> None:
        self._held_paths = self._held_paths.take(indices)
        self._listing = self._listing and (self._listing[0], self._listing[1][indices])
        self._reported = set()
        self._keep_targets(indices)

    def _where(self, index: int) -> str:
        return f"Sample {index}" + (f" ({self._listing[0]}, line {self._listing[1][index]})" if self._listing else "")

    def _describe(self, index: int) -> str:
        return f"{self._where(index)}: {self._paths_at(np.array([index]))[0]}"

    def _run(self, engine: Engine, indices: Integers, keys: Keys) -> Outcome:
        tries = np.zeros(len(indices), np.uint64)
        while True:
            try:
                return super()._run(engine, indices, keys)
            except UnreadableError as error:
                files = self._files(indices, engine.segment(0, self._form()))
                faulty = np.array([[path == error.path for path in paths] for paths, _ in files]).any(0)
                if not faulty.any():
                    raise
                self._raise_or_report(error, int(indices[faulty][0]), hopeless=tries.max() >= _REPLACEMENT_TRIES)
            # The replacement follows from the key, so a repeated run makes the same choice.
            tries += faulty
            others = derive(keys, tries + np.uint64(1 << 30)) % self._records()
            indices = np.where(faulty, others.astype(np.int64), indices)

    def _raise_or_report(self, error: UnreadableError, index: int, hopeless: bool = False) -> None:
        message = f"{self._where(index)}: {error}"
        if self._on_error == "raise":
            raise type(error)(
                f'{message} verify() lists all such files; on_error="replace" passes over them.'
            ) from error
        new = error.path not in self._reported
        due = new and len(self._reported) % _REPORTS_A_SURVEY == 0  # Storage can also fail in the middle of a run.
        if hopeless or (due and surveys.mostly_faulty(self._fault, self._records())):
            raise type(error)(f"Most samples can't be read, so none is replaced. {message}") from error
        if new:
            self._reported.add(error.path)
            warnings.warn(f"{message} Another sample takes its place.", stacklevel=1)

    def _read(self, index: int, segment: Segment, folder: CacheFolder | None) -> UnreadableError | None:
        try:
            pictures = self._open(np.array([index]), segment, folder)
            for layer in filter(None, (pictures.images, pictures.masks)):
                layer.read(0, 0, int(layer.sizes[0, 0]))
        except UnreadableError as error:
            return error
        return None

    def _fault(self, index: int) -> Fault | None:
        error = self._read(index, Segment(0, "", self._form(), []), None)
        return Fault(index, error.path, f"{self._where(index)}: {error}") if error else None

    def verify(self) -> list[Fault]:
        """Decode every file, in parallel, and list ``(index, path, reason)`` for each sample that fails."""
        return [fault for fault in surveys.in_parallel(self._fault, self._records(), "Verifying") if fault]

    def prepare(self) -> None:
        """Fill the cache, in parallel, until all is in it or it is full. Otherwise the first epoch fills it."""
        segment = self._engine(Seeder(False)).segment(0, self._form())
        if (folder := self._folder(segment)) is None:
            raise ValueError("This data set has no cache to prepare. Pass cache=True, or a folder.")
        count = self._records()
        errors = surveys.in_parallel(lambda index: self._read(index, segment, folder), count, "Caching")
        for index, error in enumerate(errors):
            if error:
                self._raise_or_report(error, index)
            if folder.full:
                warnings.warn(f"The cache {folder.path} took about {index / count:.0%} of the samples.", stacklevel=2)
                break

    def _example(self) -> Any:
        uncached = copy.copy(self)  # Or explaining would start a cache of whole images.
        uncached._reader = copy.copy(self._reader)
        uncached._reader.root = None
        return ImageSource._example(uncached)

    def explain(self) -> str:
        """Say how each step runs and why, and what share of the data the cache can hold.

        The text is for people, and may change between releases.
        """
        engine = self._engine(Seeder(True))
        segment = engine.segment(0, self._form())
        folder = self._folder(segment)
        cached = segment.actions[segment.fixed - 1][0] + 1 if folder and segment.fixed else 0
        rows = explanation.explain_steps(engine, self._form(), self._example, cached)
        files = self._files(surveys.spread(self._records()), segment)
        decoding = ("decode", "cached" if folder else "each time")
        notes = *surveys.cache_note(files, self._records(), folder), *surveys.draft_note(*files[0])
        return "\n".join([repr(self), *explanation.table([decoding, *rows]), *explanation.advice(rows), *notes])

    def _for_child(self, value: Any) -> Any:
        if isinstance(value, PackedPaths):
            value = copy.copy(value)
            value.text, value.offsets = sharing.for_child(value.text), sharing.for_child(value.offsets)
        elif value is self._listing and value:
            return value[0], sharing.for_child(value[1])
        return super()._for_child(value)
