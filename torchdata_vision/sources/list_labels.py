"""The labels of a list file, turned from text into targets."""

import itertools
import re
import unicodedata
import warnings
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Literal, get_args

import numpy as np

from .list_rows import ListText, has_extension

LabelType = Literal["int", "float", "str"]

# Stricter than float(), which also takes "nan", "infinity" and "1_0".
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_DIGITS_AND_SIGNS = re.compile(r"[\W\d]*\d[\W\d]*")


class Labels:
    """Collects label cells. Each distinct text is stored and parsed once, however many rows have it."""

    def __init__(self, text: ListText, classes: Sequence[str] | None, kind: LabelType | None) -> None:
        if kind not in (None, *get_args(LabelType)):
            raise ValueError(f"label_type must be 'int', 'float', 'str' or None, not {kind!r}.")
        if isinstance(classes, str | set | frozenset | Mapping):
            raise TypeError(f"classes must be a list of names in the order of their ids, not {classes!r}.")
        self.classes = None if classes is None else [str(name) for name in classes]
        if self.classes and len(set(self.classes)) < len(self.classes):
            repeated = max(self.classes, key=self.classes.count)
            raise ValueError(f"classes names {repeated!r} more than once.")
        self.lines = array("i")
        self._text, self._kind = text, kind
        self._codes: dict[str, int] = defaultdict(itertools.count().__next__)
        self._cells = array("i")

    def add(self, line: int, cells: list[str], columns: list[int]) -> None:
        self.lines.append(line)
        for at in columns:
            self._cells.append(self._codes[cells[at]])

    def targets(self) -> np.ndarray:
        """One target a row, or a row of them. Class names that weren't given are left in ``classes``."""
        if not any(self._codes):
            return np.full(len(self.lines), -1, np.int64)
        if "" in self._codes:
            raise self._error("", "is an empty label. Fill it in, or pass label_column=[] to read no labels.")
        cells = np.asarray(self._cells).reshape(len(self.lines), -1)
        if cells.shape[1] == 1:
            values = self._class_ids() if self._are_names() else self._numbers(self.classes)
            return values.take(cells[:, 0])
        if self._kind == "str" or (self.classes is not None and len(self.classes) != cells.shape[1]):
            raise ValueError(
                f"{self._text.file} has {cells.shape[1]} label columns, which must hold numbers and have "
                "one name each in classes=, if given. Pass label_column= to choose one."
            )
        return self._numbers(None).take(cells)

    def _error(self, label: str, message: str) -> ValueError:
        row = self._cells.index(self._codes[label]) // (len(self._cells) // len(self.lines))
        return self._text.error(self.lines[row], f"{label!r} {message}")

    def _are_names(self) -> bool:
        if self._kind:
            return self._kind == "str"
        words = [label for label in self._codes if not NUMBER.fullmatch(label)]
        if self.classes is not None:
            return bool(words) or not self._codes.keys().isdisjoint(self.classes)
        remedy = "Mend it, or pass label_type='str' if the labels are class names as they stand."
        spellings: dict[str, str] = {}
        for word in words:
            if _DIGITS_AND_SIGNS.fullmatch(word):
                raise self._error(word, f"is no plain number. {remedy} label_type='float' reads 0,5 as 0.5.")
            if has_extension(word):
                raise self._error(word, f"is an image; masks are read by ListFileSegmentation. {remedy}")
            other = spellings.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip(".\0"), word)
            if other != word:
                raise self._error(word, f"is another spelling of {other!r}. {remedy}")
        if 0 < len(words) < len(self._codes):
            if np.isin(self._cells, [self._codes[word] for word in words]).mean() <= 0.5:
                raise self._error(words[0], f"is not a number, as other labels are. {remedy}")
            number = next(filter(NUMBER.fullmatch, self._codes))
            raise self._error(number, f"is a number, while other labels are names. {remedy}")
        return bool(words)

    def _class_ids(self) -> np.ndarray:
        for label in self._codes:
            if "\n" in label:
                raise self._error(label, "runs over several lines. Close its quote.")
        if self.classes is None:
            self.classes = sorted(self._codes)
            warnings.warn(
                f"{self._text.file}: its {len(self.classes)} class names are numbered in sorted order, from "
                f"{self.classes[:5]}. A list that lacks one would number the rest differently, so give "
                "every split the same classes=.",
                stacklevel=5,  # The caller of the dataset's constructor.
            )
        ids = {name: at for at, name in enumerate(self.classes)}
        for label in self._codes:
            if label not in ids:
                raise self._error(label, "is not in classes=. Add it, or pass label_type='int' for class ids.")
        return np.array([ids[label] for label in self._codes], np.int64)

    def _numbers(self, classes: list[str] | None) -> np.ndarray:
        # Beside a label such as 1.5, the comma of 1,234 would group thousands.
        comma = self._kind == "float" and not any("." in label for label in self._codes)
        values, whole = [], self._kind != "float"
        for label in self._codes:
            number = label.replace(",", ".") if comma else label
            if not NUMBER.fullmatch(number):
                raise self._error(label, "is not a number. Mend it, or pass label_column= or label_type=.")
            value = Decimal(number)  # Exact, where a float would round a long id.
            if abs(value) >= 2**63 and (whole or abs(value) > 3.4e38):
                raise self._error(label, "is too large. Pass label_type='str' if it is a class name.")
            if value != int(value):
                if self._kind == "int":
                    raise self._error(label, "is not a whole number, as label_type='int' asks.")
                whole = False
            if classes is not None and not (value == int(value) and -1 <= value < len(classes)):
                raise self._error(label, f"is not the id of one of the {len(classes)} names in classes=.")
            values.append(int(value) if whole else float(value))
        return np.array(values, np.int64 if whole else np.float32)
