"""Images in shards and tables."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..pipeline.pipeline import Transform
from ..sampling.blocks import Blocks
from ..sources.paths import PathLike, Paths
from ..sources.records.opening import open_records
from ..sources.records.rows import Records
from ..sources.source import Source
from ..sources.stores.store import Store
from .files import ImageFiles
from .options import FileOptions, check_options


class _Names(Paths):
    root = ""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def names(self, indices: ArrayLike) -> list[str]:
        return self._source.names(np.asarray(indices, np.int64))


class ImageRecords(ImageFiles):
    """WebDataset shards, Parquet, Arrow or Feather files, or a Hugging Face ``Dataset``, read in any order.

    Args:
        source: A path or URL, with any globs and brace ranges; a list of them; or a ``datasets.Dataset``.
        image: The pictures' column or extension, or in a shard several, as "jpg;png". None takes the only one.
        label: The labels' column or extension. A list gives a tuple for each sample, and ``[]`` the label -1.
            None takes the field whose name or type says that it is the label or the caption.

    A record that lacks its picture or its label is a bad sample, under ``on_error``.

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
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        records, targets, classes = open_records(source, image, label, Store(options.get("storage_options")))
        super().__init__(records, None, transform, target_transform, **options)
        self.targets, self.classes = targets, classes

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
