"""The class names that a user gives, and the labels that stand for them."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from ...errors import ListError
from .rows import NUMBER


def composed(name: str) -> str:
    """The name with each accent joined to its letter. macOS writes them apart, and both look the same."""
    return unicodedata.normalize("NFC", name)


class Classes:
    """``names`` in the order of their ids, and ``ids`` by `composed` name."""

    def __init__(self, names: Sequence[str]) -> None:
        if isinstance(names, str | set | frozenset | Mapping):
            raise TypeError(f"classes must be a list of names in the order of their ids, not {names!r}.")
        self.names = [str(name) for name in names]
        self.ids = {composed(name): at for at, name in enumerate(self.names)}
        if len(self.ids) < len(self.names):
            raise ListError(
                f"classes names {Counter(map(composed, self.names)).most_common(1)[0][0]!r} more than once."
            )
        self._by_value: dict[Decimal, list[int]] = {}
        for name in filter(NUMBER.fullmatch, self.names):
            self._by_value.setdefault(Decimal(name), []).append(self.ids[name])

    def matching(self, label: str) -> list[int]:
        """The ids of the classes that a label may name. Spreadsheets and pandas turn 01 into 1, and 1 into 1.0."""
        if label in self.ids:
            return [self.ids[label]]
        return self._by_value.get(Decimal(label), []) if NUMBER.fullmatch(label) else []

    def named_by(self, labels: Collection[str]) -> bool:
        """Whether the labels are names, and not ids."""
        return any(not NUMBER.fullmatch(label) or self.matching(label) for label in labels)

    def read_two_ways(self, labels: Collection[str]) -> str | None:
        """A label such as 1 beside the classes 01 and 02, where every label is also an id as it stands."""
        ids = {str(at) for at in range(len(self.names))}
        if not ids.issuperset(labels) or not self.ids.keys().isdisjoint(labels):
            return None
        return next((label for label in labels if self.matching(label) not in ([], [int(label)])), None)
