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
    """Images and their labels from a list: ``path label`` rows, CSV, JSON or MXNet's ``.lst``.

    How the list is laid out is worked out from its first rows. If it can be read in two ways, the error names the
    keyword that settles it. docs/lists.md has examples and the rules.

    Args:
        list_file: The list's path or URL.
        root: The folder, archive or URL from which relative paths start. By default it is the list's folder.
        transform: A function that is applied to each PIL image. The default is ``presets.resize_crop(train)``. With
            None, the sample holds the PIL image.
        target_transform: A function that is applied to each target.
        train: True picks the default recipe for training, which crops and flips at random. It can't be combined with
            ``transform``.
        classes: The classes' names, in the order of their ids. By default, names are numbered in sorted order.
        delimiter: The text between columns. A space stands for any white space.
        header: Whether the list begins with the columns' names.
        path_column: The column that holds the paths, by name or by position from 0.
        label_column: The column that holds the labels. A list of columns gives several labels for each sample, and
            ``[]`` gives none.
        label_type: How labels are read: as numbers with "int" or "float", as class names with "str", or as several
            class names with "tags". With "folder", an image's class is the folder that it lies in.
        missing_label: The target, or the class name, of a row whose label is blank. By default such a row is an error.
        suffix: An ending such as ".jpg", which is added to each path that lacks it.
        encoding: The list's encoding, unless it has a byte-order mark. It also names the code page of an old zip's
            names.
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.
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
        if callable(root):
            raise TypeError(
                f"root is a {type(root).__name__}. The second argument is a folder; pass transform= by name."
            )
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
