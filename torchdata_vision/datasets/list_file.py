"""Images and labels from a list file."""

import os
from collections.abc import Sequence
from typing import Unpack

from .. import presets
from ..pipeline.pipeline import Transform
from ..sources.files import Files
from ..sources.lists.reader import Column, LabelType, read_image_list
from ..sources.paths import PathLike
from ..sources.stores.store import Store
from ..sources.urls import absolute
from .base import DEFAULT, Default
from .files import ImageFiles
from .options import FileOptions, check_options


class ListFileImages(ImageFiles):
    """The rows of a list such as ``path label``, a CSV file or MXNet's ``.lst``.

    Paths are relative to ``root``, by default the list's folder. The default transform is
    ``presets.resize_crop(train)``; None gives a PIL image. docs/lists.md describes the keywords that
    settle how the list is read, and `ImageFiles` the other ``options``.
    """

    def __init__(
        self,
        list_file: PathLike,
        root: PathLike | None = None,
        transform: Transform | Default | None = DEFAULT,
        target_transform: Transform | None = None,
        *,
        train: bool = False,
        classes: Sequence[str] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        path_column: Column | None = None,
        label_column: Column | Sequence[Column] | None = None,
        label_type: LabelType | None = None,
        missing_label: int | float | str | None = None,
        suffix: str = "",
        encoding: str = "utf-8",
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        if train and transform is not DEFAULT:
            raise ValueError("train=True only picks the default recipe, and a transform was given. Pass one of them.")
        recipe = presets.resize_crop(train) if transform is DEFAULT else transform
        store = Store(options.get("storage_options"))
        rows = read_image_list(
            list_file,
            root,
            classes=classes,
            delimiter=delimiter,
            header=header,
            path_column=path_column,
            label_column=label_column,
            label_type=label_type,
            missing_label=missing_label,
            suffix=suffix,
            encoding=encoding,
            store=store,
        )
        super().__init__(Files(rows.paths, store), rows.targets, recipe, target_transform, **options)
        self._sample_table.list_file, self._sample_table.lines = os.fspath(list_file), rows.lines
        self.root, self.classes = absolute(rows.paths.root), rows.classes
