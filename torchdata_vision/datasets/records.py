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
    """WebDataset shards, Parquet, Arrow or Feather files, or a Hugging Face ``Dataset``, read in any order.

    Args:
        source: A path or URL, with any globs and brace ranges; a list of them; or a ``datasets.Dataset``.
        image: The pictures' column or extension, or in a shard several, as "jpg;png". None takes the only one.
        label: The labels' column or extension. A list gives a tuple for each sample, and ``[]`` the label -1.
            None takes the field whose name or type says that it is the label or the caption.
        mask: The masks' column or extension, in place of ``label``. A sample is then ``transforms(image, mask)``.
        transforms: With ``mask``, as in `ListFileSegmentation`. So are ``transform`` and ``target_transform`` then.
        label_map: With ``mask``, as in `ListFileSegmentation`.

    A record that lacks its picture, its label or its mask is a bad sample, under ``on_error``.

    Raises:
        ValueError: ``image`` or ``label`` is None and can't be told. The message lists the fields.

    `ImageFiles` describes the other ``options``.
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
        """The labels, which may be edited or assigned, or else each mask's name, as messages show it."""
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
