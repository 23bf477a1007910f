"""What is asked of the scan of one file of records, and what it finds."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...kernels.parameters import Integers
from ..paths import PackedPaths
from ..stores.indexes import Index
from .targets import PackedColumn


class Choice(NamedTuple):
    """The user's ``image=`` and ``label=``, each None if it is to be found, and the file's Hive partition."""

    image: str | None
    labels: list[str] | None
    partition: dict[str, Any]
    texts: tuple[str, ...] = ()  # Labels that are text in other shards, so that digits are text here too.
    above: tuple[str, ...] = ()  # The keys of ``partition`` that have one value for all of the files.
    mask: str | None = None  # The user's ``mask=``.

    @property
    def question(self) -> str:
        """What names the file's index. Stored indexes of records without masks are named without that field."""
        return repr(self).replace(", mask=None)", ")")


@dataclass
class Shard:
    image: str  # The pictures' field.
    label: list[str]  # The labels' fields.
    count: int  # Of records.
    places: Integers  # A `Span` for each record or, if it is ``grouped``, the rows and the bytes of each group.
    labels: list[PackedColumn]  # One for each of ``label``, without the ``unlabelled`` rows.
    unlabelled: Integers  # The rows in which a label is missing or damaged.
    classes: list[str] | None = None
    names: PackedPaths | None = None  # Of the pictures, in a tar.
    fields: list[str] = field(default_factory=list)  # For messages.
    grouped: bool = False
    masks: "Shard | None" = None  # The same records, with their masks as the pictures. Then neither has labels.

    def with_masks(self, mask: str, places: Integers, names: PackedPaths | None = None) -> Self:
        return replace(self, masks=replace(self, image=mask, places=places, names=names))

    def to_index(self) -> Index:
        about = json.dumps([self.image, self.label, self.count, self.classes, self.fields, self.grouped]).encode()
        names = self.names or PackedPaths([])
        arrays = [_narrowed(self.places), self.unlabelled, names.text, _narrowed(names.offsets)]
        rest = self.masks.to_index() if self.masks else [array for column in self.labels for array in column]
        return [np.frombuffer(about, np.uint8), *arrays, *rest]

    @classmethod
    def from_index(cls, index: Index) -> Self:
        about, places, unlabelled, text, offsets, *rest = index
        image, label, count, classes, fields, grouped = json.loads(about.tobytes())
        names = PackedPaths.from_arrays(text, offsets) or None
        labels = list(map(PackedColumn, rest[::2], rest[1::2])) if label else []
        masks = cls.from_index(rest) if rest and not label else None
        return cls(image, label, count, places, labels, unlabelled, classes, names, fields, grouped, masks)


def _narrowed(numbers: Integers) -> NDArray[Any]:
    """Opening many shards costs what their indexes' memory costs."""
    return numbers.astype(np.int32) if numbers.max(initial=0) < 1 << 31 else numbers
