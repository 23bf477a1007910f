"""A stand-in for torchvision's ImageFolder."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, Unpack

import numpy as np
from torchvision.datasets import folder
from torchvision.datasets.vision import StandardTransform

from ..cache.folder import CacheFolder
from ..decoding.images import UnreadableError, explaining
from ..kernels.parameters import Integers
from ..pipeline import explanation
from ..pipeline.engine import Engine
from ..pipeline.results import Stacked
from ..pipeline.seeding import Seeder
from ..planning.draws import Keys
from ..planning.segment import Segment
from ..sources.paths import PackedPaths, PathLike
from . import targets as labels
from .base import Transform
from .files import ImageFiles
from .reading import FileOptions

Samples = list[tuple[str, Any]]


class ImageFolder(ImageFiles, folder.ImageFolder):
    """One folder for each class under ``root``, with torchvision's arguments, order and attributes.

    Hidden files and folders are passed over. As in torchvision, ``exif`` is False unless asked for. A
    ``loader`` of your own replaces decoding and the cache; the steps after it are still fused.
    """

    def __init__(
        self,
        root: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = folder.default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        **options: Unpack[FileOptions],
    ) -> None:
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.loader, self.extensions = loader, None if is_valid_file else folder.IMG_EXTENSIONS
        classes, class_to_idx = self.find_classes(self.root)
        found = self.make_dataset(
            self.root,
            class_to_idx=class_to_idx,
            extensions=self.extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        # The list of tuples is made only if someone asks for it, and is then what is served.
        self._sample_rows: Samples | None = None
        self._img_rows: Samples | None = None
        self._imgs_assigned = self._samples_assigned = self._targets_assigned = False
        # Edits are found against the names and targets of the last time that samples and targets agreed.
        self._found_names: list[str] = []
        options.setdefault("exif", False)
        paths, targets = PackedPaths(path for path, _ in found), [target for _, target in found]
        super().__init__(paths, targets, transform, target_transform, **options)
        # A subclass's find_classes may number them as it likes.
        self.classes, self._numbering = classes, labels.Numbering(classes, class_to_idx)
        self._found_targets = copy.copy(self._held_targets)
        given = transform is not None or target_transform is not None
        self.transforms = StandardTransform(transform, target_transform) if given else None  # Unused there too.

    def find_classes(self, directory: PathLike) -> tuple[list[str], dict[str, int]]:
        classes = [name for name in folder.find_classes(directory)[0] if not name.startswith(".")]
        if not classes:
            raise FileNotFoundError(f"{directory} holds only hidden folders. Give it one folder for each class.")
        return classes, {name: index for index, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: PathLike,
        class_to_idx: dict[str, int],
        extensions: tuple[str, ...] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> Samples:
        below = len(os.path.join(os.path.expanduser(directory), ""))

        def wanted(path: str) -> bool:
            if f"{os.sep}." in path[below:]:
                return False
            return is_valid_file(path) if is_valid_file else folder.has_file_allowed_extension(path, extensions)

        found: Samples = folder.make_dataset(directory, class_to_idx, None, wanted, allow_empty)
        return found

    @property
    def samples(self) -> Samples:
        """``(path, target)`` for each sample, as a list that can be edited or replaced."""
        if self._sample_rows is None:
            self._found_names = list(map(self._held_paths.name, range(self._records())))
            self._sample_rows = list(zip(self._found_names, self._found_targets))
            self._img_rows = self._sample_rows if self._img_rows is None else self._img_rows
        return self._sample_rows

    @samples.setter
    def samples(self, samples: Samples) -> None:
        self._img_rows, self._sample_rows, self._samples_assigned = self.imgs, samples, True
        self._note_agreement()

    @property
    def targets(self) -> Any:
        """One for each sample. Edit them in place, or assign any sequence."""
        return self._held_targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        self._held_targets = labels.positional(targets)
        self._targets_assigned = not _all_same(self._held_targets, self._found_targets)
        self._note_agreement()

    def _note_agreement(self) -> None:
        if self._sample_rows is not None and _all_same(
            self._held_targets, listed := [row[1] for row in self._sample_rows]
        ):
            self._found_names, self._found_targets = [row[0] for row in self._sample_rows], listed
            self._targets_assigned = False

    @property
    def imgs(self) -> Samples:
        """As in torchvision, the first ``samples`` list, which doesn't follow when that is replaced."""
        return self.samples if self._img_rows is None else self._img_rows

    @imgs.setter
    def imgs(self, imgs: Samples) -> None:
        self._img_rows, self._imgs_assigned = imgs, list(map(tuple, imgs)) != list(map(tuple, self.imgs))

    @property
    def paths(self) -> Sequence[str]:
        return self._held_paths if self._sample_rows is None else PackedPaths(path for path, _ in self._sample_rows)

    @paths.setter
    def paths(self, paths: Iterable[PathLike]) -> None:
        if PackedPaths.of(paths) != self.paths:
            raise AttributeError("An ImageFolder's paths follow its samples. Assign samples.")

    def _records(self) -> int:
        return len(self._held_paths if self._sample_rows is None else self._sample_rows)

    def _paths_at(self, indices: Integers) -> list[str]:
        if self._sample_rows is None:
            return super()._paths_at(indices)
        return [os.path.join(self._held_paths.root, name) for name in self._names_at(indices)]

    def _names_at(self, indices: Integers) -> list[str]:
        """As ``samples`` has them, which is how a loader gets them."""
        if self._sample_rows is None:
            return list(map(self._held_paths.name, indices.tolist()))
        return [self._sample_rows[index][0] for index in indices.tolist()]

    def _check_targets(self) -> None:
        if self._imgs_assigned and not self._samples_assigned:
            raise ValueError("imgs was replaced, but it is samples that is served. Assign samples too.")
        if self._sample_rows is None or len(self._held_targets) != len(self._found_targets):
            super()._check_targets()

    def _targets_at(self, indices: Integers) -> list[Any]:
        """The label in ``samples`` or in ``targets``, whichever was edited."""
        if self._sample_rows is None:
            return super()._targets_at(indices)
        listed = [self._sample_rows[index][1] for index in indices.tolist()]
        if len(self._held_targets) != self._records():
            self._check_stale_targets(indices)
            return listed
        edited = super()._targets_at(indices)
        for place, (index, label) in enumerate(zip(indices.tolist(), edited)):
            found = self._found_targets[index] if self._records() == len(self._found_targets) else None
            if _same(label, listed[place]) or (_same(label, found) and not self._targets_assigned):
                continue
            if not _same(listed[place], found) or self._sample_rows[index][0] != self._found_names[index]:
                raise ValueError(
                    f"Sample {index} has the label {listed[place]} in samples and {label} in targets, and both "
                    "were edited. Make them agree."
                )
            listed[place] = label
        return listed

    def _check_stale_targets(self, indices: Integers) -> None:
        """``targets`` no longer lines up with ``samples``, so an edit of it could only be ignored."""
        indices = indices[indices < len(self._held_targets)]
        if not all(map(_same, labels.take(self._held_targets, indices), labels.take(self._found_targets, indices))):
            raise ValueError(
                f"targets was edited, but has {len(self._held_targets):,} labels for {self._records():,} samples. "
                "Edit the labels in samples, or assign one target for each."
            )

    def _keep(self, indices: Integers) -> None:
        targets = labels.pack(self._targets_at(indices))
        self._held_paths = PackedPaths(self._names_at(indices), self._held_paths.root)
        self._held_targets, self._found_targets = targets, copy.copy(targets)
        self._sample_rows, self._img_rows, self._found_names = None, None, []
        self._imgs_assigned = self._samples_assigned = self._targets_assigned = False

    def _copy(self) -> Self:
        other = super()._copy()
        other._sample_rows, other._img_rows = copy.copy(self._sample_rows), copy.copy(self._img_rows)
        other._img_rows = other._sample_rows if self._img_rows is self._sample_rows else other._img_rows
        return other

    @property
    def _decodes(self) -> bool:
        return self.loader in (folder.default_loader, folder.pil_loader)

    def _call_loader(self, path: str) -> Any:
        with explaining(path):
            return self.loader(path)

    def _loaded(self, indices: Integers, keys: Keys, seeder: Seeder) -> Iterator[Any]:
        for path, seed in zip(self._names_at(indices), seeder.seeds(keys, -2)):
            seeder.seed(seed)
            yield self._call_loader(path)

    def _render(self, engine: Engine, indices: Integers, keys: Keys) -> Stacked | list[Any]:
        if self._decodes:
            return super()._render(engine, indices, keys)
        return engine.resume(0, self._loaded(indices, keys, engine.seeder), keys)

    def _folder(self, segment: Segment) -> CacheFolder | None:
        return super()._folder(segment) if self._decodes else None

    def _read(self, index: int, segment: Segment, cache: CacheFolder | None) -> UnreadableError | None:
        if self._decodes:
            return super()._read(index, segment, cache)
        try:
            self._call_loader(self._names_at(np.array([index]))[0])
        except UnreadableError as error:
            return error
        return None

    def explain(self) -> str:
        if self._decodes:
            return super().explain()
        rows = explanation.explain_steps(self._engine(Seeder(True)), None, self._example, 0)
        loading = "loader", "as written: only the default loader is replaced, and cached"
        return "\n".join([repr(self), *explanation.table([loading, *rows]), *explanation.advice(rows)])


def _same(first: Any, second: Any) -> bool:
    return bool(first == second) if type(first) is int is type(second) else np.array_equal(first, second)


def _all_same(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(_same, first, second))
