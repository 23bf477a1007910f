"""A stand-in for torchvision's ImageFolder."""

import codecs
import copy
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from torchvision.datasets import folder
from torchvision.datasets.vision import StandardTransform

from ..errors import DataNotFoundError, EmptyClassError
from ..pipeline.pipeline import Pipeline, Transform
from ..sources.files import Files
from ..sources.paths import PackedPaths, PathLike, Paths
from ..sources.stores.store import Store
from ..sources.stores.trees import Tree
from ..sources.table import Table
from ..sources.urls import shown
from .base import is_subclassed
from .class_folders import ShiftedIds, class_folders, is_leftover, list_tree, shifted_ids
from .files import ImageFiles, paths_of, store_of
from .options import FileOptions, check_options

Samples = list[tuple[str, Any]]


class _ListedPaths(Paths):
    def __init__(self, samples: Samples, root: str) -> None:
        self._samples, self.root = samples, root

    def __len__(self) -> int:
        return len(self._samples)

    def names(self, indices: ArrayLike) -> list[str]:
        return [os.fspath(self._samples[index][0]) for index in np.asarray(indices).tolist()]


@dataclass
class _ListedLabels:
    """The labels in ``samples``. Reading one raises if an edit of ``targets`` or ``imgs`` disagrees with it.

    torchvision ignores such edits, and so trains on other labels than their author meant.
    """

    samples: Samples | None  # None while they are as found.
    found: Sequence[Any]
    targets: Any = None  # torchvision never reads it, so it may be anything.
    target_transform: Transform | None = None
    imgs: Samples | None = None  # Only if it was replaced, and ``samples`` was not.
    shifted: ShiftedIds | None = None

    def __len__(self) -> int:
        return len(self.found if self.samples is None else self.samples)

    def __getitem__(self, index: int) -> Any:
        label = self.found[index] if self.samples is None else self.samples[index][1]
        if self.shifted:  # Not on opening, since many a script goes on to mend ``samples``.
            self.shifted.check(label, None if self.samples is None else self.samples[index][0])
        if self.imgs is not None and not (len(self.imgs) == len(self) and _same(self.imgs[index][1], label)):
            raise ValueError(
                "imgs was replaced, but an ImageFolder serves samples, here as in torchvision. Assign "
                "dataset.samples = dataset.imgs too."
            )
        try:
            target, found = getattr(self.targets, "iloc", self.targets)[index], self.found[index]
        except (LookupError, TypeError):
            return label
        if _same(target, found) or _same(target, label):
            return label
        if self.target_transform is not None and _same(target, self.target_transform(label)):
            return label  # targets was brought in line with what is served, as for a weighted sampler.
        raise ValueError(
            f"targets[{index}] was changed to {target!r}, but an ImageFolder serves the label in samples, {label!r}, "
            "here as in torchvision. To relabel, assign dataset.samples = list(zip(dataset.paths, dataset.targets)). "
            "To serve the old labels, keep the new ones under another name."
        )


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second)


class _EmptyUntilInitialised(ImageFiles):
    """A subclass of torchvision's may skip ``__init__`` and set ``samples`` itself."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        dataset = super().__new__(cls)
        ImageFiles.__init__(dataset, [], [], exif=False)
        return dataset


class ImageFolder(_EmptyUntilInitialised, folder.ImageFolder):
    """Images in one folder for each class. It is a subclass of torchvision's, with its order, attributes and hooks.

    What tools leave behind, such as ``.ipynb_checkpoints``, is passed over. As in torchvision, ``exif`` is False unless
    you ask for it. docs/datasets.md has the other differences.

    Args:
        root: The folder, archive or URL that holds the class folders.
        transform: A function that is applied to each PIL image, such as a torchvision ``Compose``. With None, the
            sample holds the PIL image.
        target_transform: A function that is applied to each class id.
        loader: A function from a path to an image. One of your own replaces our decoding, its options and the cache.
            The transform is still fused.
        is_valid_file: A function that says of a path whether it is a sample. By default the extension decides.
        allow_empty: True accepts a class folder that holds no image.
        encoding: The code page of the names in an old zip, such as "gbk".
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.
    """

    # Plain attributes, as in torchvision: only ``samples`` decides what is served.
    targets: Any = ()
    class_to_idx: Any = None
    # For find_classes, whose signature is torchvision's.
    _is_valid_file: Callable[[str], bool] | None = None
    _allow_empty = False
    _shifted: ShiftedIds | None = None

    def __init__(
        self,
        root: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = folder.default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        encoding: str | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError as error:
            raise ValueError(
                f"encoding is {encoding!r}. Pass the code page of a zip's names, such as 'gbk'."
            ) from error
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.loader, self.extensions = loader, None if is_valid_file else folder.IMG_EXTENSIONS
        store = Store(options.get("storage_options"), encoding)
        directory = list_tree(os.fspath(self.root), store) or self.root
        self._is_valid_file, self._allow_empty = is_valid_file, allow_empty
        self.classes, self.class_to_idx = self.find_classes(directory)
        self._is_valid_file = None  # It is often a lambda, which a spawned worker couldn't be sent.
        found = self.make_dataset(
            directory,
            class_to_idx=self.class_to_idx,
            extensions=self.extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        options.setdefault("exif", False)
        paths, targets = PackedPaths(path for path, _ in found), [target for _, target in found]
        super().__init__(Files(paths, store), targets, transform, target_transform, **options)
        self._keep(self._sample_table)
        if type(self).find_classes is ImageFolder.find_classes and directory is self.root:
            self._shifted = shifted_ids(os.fspath(self.root), self.classes)
        given = transform is not None or target_transform is not None
        self.transforms = StandardTransform(transform, target_transform) if given else None  # Unused there too.

    def find_classes(self, directory: PathLike) -> tuple[list[str], dict[str, int]]:
        if not (classes := class_folders(directory, self._is_valid_file, self._allow_empty)):
            raise DataNotFoundError(
                f"{shown(os.fspath(directory))} has no class folder in it. Give a root that holds one for each class. "
                "For shards, use ImageRecords."
            )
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
            if is_leftover(path[below:]):
                return False
            return is_valid_file(path) if is_valid_file else folder.has_file_allowed_extension(path, extensions)

        if isinstance(directory, Tree):
            return directory.samples(class_to_idx, wanted, allow_empty)
        try:
            found: Samples = folder.make_dataset(directory, class_to_idx, None, wanted, allow_empty)
        except FileNotFoundError as error:
            raise error if error.filename else EmptyClassError(*error.args) from None
        return found

    @cached_property
    def _found_rows(self) -> Samples:
        """Made only on request: forked workers would each copy the pages of a million tuples."""
        table = self._sample_table
        return list(zip(paths_of(table.images).names(np.arange(len(table))), table.labels))

    @cached_property
    def samples(self) -> Samples:
        """The list of each sample's ``(path, target)``. Edit or replace it to change what is served."""
        return self._found_rows

    @cached_property
    def imgs(self) -> Samples:
        """The first ``samples`` list. As in torchvision, it doesn't follow when that is replaced."""
        return self._found_rows

    def _defines_samples(self) -> bool:
        """Whether a subclass has ``samples`` as a property or a class attribute."""
        return type(self).samples is not ImageFolder.samples

    def _served_rows(self) -> Samples | None:
        if self._defines_samples():
            return self.samples
        rows: Samples | None = vars(self).get("samples", vars(self).get("_found_rows"))
        return rows

    def _served_paths(self) -> Paths:
        found, rows = paths_of(self._sample_table.images), self._served_rows()
        return found if rows is None else _ListedPaths(rows, found.root)

    @property
    def paths(self) -> Sequence[str]:
        return self._served_paths()

    @paths.setter
    def paths(self, paths: Iterable[PathLike]) -> None:
        if PackedPaths.of(paths) != self.paths:
            raise AttributeError("An ImageFolder's paths follow its samples. Assign samples.")

    def __len__(self) -> int:
        rows = self._served_rows()
        return len(self._sample_table if rows is None else rows)

    def _make_pipeline(self) -> Pipeline:
        own, rows, paths = vars(self), self._served_rows(), self._served_paths()
        labels = _ListedLabels(rows, self._sample_table.labels)
        if not is_subclassed(self):  # A __getitem__ of the user's may well read targets or imgs itself.
            labels.targets, labels.target_transform = self.targets, self.target_transform
            labels.shifted = self._shifted if self.target_transform is None else None
            if rows is own.get("_found_rows") and own.get("imgs") is not rows:
                labels.imgs = own.get("imgs")
        self._check_replacing()
        table = Table(Files(paths, store_of(self._sample_table.images)), labels)
        loader = getattr(self, "loader", folder.default_loader)

        def load(index: int) -> Any:
            return loader(paths.names([index])[0] if rows is None else rows[index][0])

        decodes = loader in (folder.default_loader, folder.pil_loader)
        return Pipeline(
            table, self.transform, self.target_transform, self._pipeline_settings, None if decodes else load
        )

    def _keep(self, table: Table) -> None:
        self._sample_table, self.targets = table, copy.copy(table.labels)
        self._shifted = None  # These labels have been read, and so checked.
        for name in vars(self).keys() & {"_found_rows", "samples", "imgs"}:
            delattr(self, name)
        if self._defines_samples():
            self.samples = self._found_rows

    def _copy(self) -> Self:
        other, copies = super()._copy(), dict[int, Any]()
        for name in vars(self).keys() & {"_found_rows", "samples", "imgs", "targets", "class_to_idx"}:
            value = vars(self)[name]
            setattr(other, name, copies.setdefault(id(value), copy.copy(value)))
        return other
