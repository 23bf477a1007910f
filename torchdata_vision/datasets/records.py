"""Images in shards and tables."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..decoding.label_maps import LabelTable, label_map_of
from ..decoding.masks import MaskRule
from ..pipeline.pipeline import Transform
from ..sampling.blocks import Blocks
from ..sources.labels import positional
from ..sources.paths import PathLike, Paths
from ..sources.records.opening import open_records
from ..sources.records.rows import Records
from ..sources.source import Source
from ..sources.stores.store import Store
from .options import FileOptions, check_options
from .pairable import PairableFiles


class _Names(Paths):
    root = ""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def names(self, indices: ArrayLike) -> list[str]:
        return self._source.names(np.asarray(indices, np.int64))


class ImageRecords(PairableFiles):
    """Images in WebDataset shards, in Parquet, Arrow or Feather files, or in a Hugging Face ``Dataset``.

    They are read in place, in any order. docs/stores.md has the rules.

    Args:
        source: A path or URL with any globs and ranges, as in ``"s3://bucket/train-{000..099}.tar"``. Several may be
            given in a list, or joined by ``::``. It may also be a loaded ``datasets.Dataset``, whose ``select`` and
            ``shuffle`` hold.
        transform: A function that is applied to each PIL image, such as a torchvision ``Compose``. With None, the
            sample holds the PIL image.
        target_transform: A function that is applied to each target.
        image: The column or extension that holds the images. In a shard, "jpg;png" is the first of the two that a
            record has. By default, a record must have just one image.
        label: The column or extension that holds the labels. A list of them gives a tuple for each sample, and ``[]``
            gives no label. By default it is the field whose name or type says that it is the label or the caption.
        mask: The column or extension that holds segmentation masks, in place of ``label``. Samples and the transforms
            are then those of `ListFileSegmentation`.
        transforms, label_map: With ``mask``, these are as in `ListFileSegmentation`.
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.

    Raises:
        ValueError: ``image`` or ``label`` was not given, and can't be told. The message lists the fields.
    """

    def __init__(
        self,
        source: Any,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        image: str | None = None,
        label: str | Sequence[str] | None = None,
        mask: str | None = None,
        transforms: Transform | None = None,
        label_map: LabelTable | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        if mask is None and (transforms is not None or label_map is not None):
            raise ValueError(
                f"{'label_map' if transforms is None else 'transforms'}= is for masks. Name their column or extension "
                "with mask=, or pass transform= and target_transform= for images with labels."
            )
        rule = MaskRule(label_map_of(label_map))
        found = open_records(source, image, label, mask, Store(options.get("storage_options")))
        if found.masks is None:
            super().__init__(found.images, None, transform, target_transform, **options)
            self.targets, self.classes = found.targets, found.classes
        else:
            super().__init__(found.images, **options)
            self._pair(found.masks, rule, transforms, transform, target_transform, options)

    @property
    def targets(self) -> Any:
        """The labels, which you can edit or assign. With ``mask``, they are the masks' names, as messages show them."""
        table = self._sample_table
        return table.labels if table.masks is None else _Names(table.masks)

    @targets.setter
    def targets(self, targets: Any) -> None:
        if self._takes_pairs:
            raise AttributeError("The masks of records have no paths to assign. To choose among them, use subset().")
        self._sample_table = replace(self._sample_table, labels=positional(targets))

    def _blocks_to_shuffle(self) -> Blocks | None:
        """For the sampler. A cache makes any order cheap."""
        records, labels = self._sample_table.images, self.targets
        assert isinstance(records, Records)
        if self._pipeline_settings.reader.cache or not (blocks := records.blocks()):
            return None
        if isinstance(labels, np.ndarray) and labels.ndim == 1 and len(labels) == len(blocks.ids):
            grouped = np.asarray(labels)[blocks.ids.argsort(kind="stable")]
            changes = np.count_nonzero(grouped[1:] != grouped[:-1])
            if 0 < changes < min(2 * len(np.unique(grouped)), len(grouped) / 10):
                warnings.warn(
                    f"The records in {records.home} are sorted by label, and with no cache they are shuffled in "
                    "blocks, so a batch holds few classes. Pass cache=True, or write them in a shuffled order.",
                    stacklevel=1,
                )
        return blocks

    @property
    def paths(self) -> Sequence[str]:
        """Each record's name, as messages show it."""
        return _Names(self._sample_table.images)

    @paths.setter
    def paths(self, paths: Iterable[PathLike]) -> None:
        raise AttributeError("Records have no paths to assign. To choose among them, use subset().")
