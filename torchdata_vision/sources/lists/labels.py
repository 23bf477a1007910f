"""The labels of a list file, turned from text into targets."""

import itertools
import numbers
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from typing import Literal, get_args

import numpy as np

from ...errors import ListError
from ..extensions import has_extension
from .classes import Classes, composed
from .header import NO_NUMBER, plain
from .rows import NUMBER, ListText
from .tags import BRACKETED, MARKS, bracketed_items, parted_otherwise, split_tags

LabelType = Literal["int", "float", "str", "tags", "folder"]

_DIGITS_AND_SIGNS = re.compile(r"[\W\d]*\d[\W\d]*")
_NAME_AND_BOX = re.compile(rf"\S(\s+{NUMBER.pattern}){{4}}$")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d{1,3})?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Columns that tell rows apart, and so hold no classes if their cells all differ.
_NO_CLASS_NAME = re.compile(
    r"(.*(serial|caption|description|title|comment|hash|url|datetime)|text|md5|sha\d*|key)s?(no|nr|number)?"
)
_LAST_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)[\W_]*$")
_FEWEST_TO_JUDGE = 8  # In a shorter list, labels that all differ are no surprise.
_MOST_FLAGS = 2**30  # 4 GiB of multi-hot rows.


class LabelCells:
    """Collects label cells. Each distinct text is stored and parsed once, however many rows have it.

    Attributes:
        classes: The given names or, after `targets`, what ``number`` makes of the sorted names that it found.
        lines: The line of each row that was added.
    """

    def __init__(
        self,
        text: ListText,
        classes: Sequence[str] | None,
        kind: LabelType | None,
        missing: float | str | None,
        number: Callable[[list[str]], list[str]],
    ) -> None:
        if kind not in (None, *get_args(LabelType)):
            raise ListError(f"label_type must be one of {get_args(LabelType)} or None, not {kind!r}.")
        if isinstance(missing, bool) or not isinstance(missing, numbers.Real | str | None):
            raise TypeError(f"missing_label must be a number or a class name, not {missing!r}.")
        if kind == "tags" and not isinstance(missing, str | None):
            raise ListError(f"missing_label must be a tag's name, not {missing!r}. Without it, a blank has no tags.")
        self._given = None if classes is None else Classes(classes)
        self.classes = None if self._given is None else self._given.names
        self.lines = array("i")
        self._text, self._kind, self._number = text, kind, number
        self._blank_name, self._blank_target = (missing, None) if isinstance(missing, str) else ("", missing)
        self._codes: dict[str, int] = defaultdict(itertools.count().__next__)
        self._cells = array("i")
        self._holders: dict[str, str] = {}  # The first cell that has each tag, or each number of a vector.
        self._reads_commas = False  # As decimal points.

    def add(self, line: int, cells: list[str], columns: list[int]) -> None:
        self.lines.append(line)
        for at in columns:
            self._cells.append(self._codes[cells[at] or self._blank_name])

    def targets(self, delimiter: str) -> np.ndarray:
        """One target a row, or a row of them. Class names that weren't given are left in ``classes``."""
        if not self._codes or (not any(self._codes) and self._blank_target is None and self._kind != "folder"):
            fills = bool(self._blank_name) or self._blank_target not in (None, -1)
            options = {"classes": self._given, "label_type": self._kind == "tags", "missing_label": fills}
            if unused := [name for name, given in options.items() if given]:
                self._text.warn(
                    f"no labels were read, so every target is -1 and {unused[0]}= is unused. "
                    "Pass label_type='folder' if each image's folder is its class, or label_column=."
                )
            return np.full(len(self.lines), -1, np.int64)
        self._join_accents()
        cells = np.asarray(self._cells).reshape(len(self.lines), -1)
        if self._kind == "tags":
            return self._multi_hot(cells)
        labels = self._filled()
        # Beside a label such as 1.5, the comma of 1,234 would group thousands.
        self._reads_commas = not any("." in label for label in labels) and (
            self._kind == "float" or (delimiter == ";" and _have_decimal_commas(labels))
        )
        if cells.shape[1] == 1:
            if (values := self._vectors(labels)) is None:
                values = self._class_ids(labels) if self._are_names(labels) else self._numbers(labels, self.classes)
            return self._with_blanks(labels, values).take(cells[:, 0], axis=0)
        if self._kind == "str" or (self.classes is not None and len(self.classes) != cells.shape[1]):
            raise ListError(
                f"{self._text.file} has {cells.shape[1]} label columns, which must hold numbers and have one name "
                "each in classes=, if given. Pass label_column= to choose one, or label_type='tags' if they hold tags."
            )
        return self._with_blanks(labels, self._numbers(labels, None)).take(cells)

    def _join_accents(self) -> None:
        """Give one code to labels that differ only in how their accents are written."""
        if not all(unicodedata.is_normalized("NFC", label) for label in self._codes):
            codes: dict[str, int] = {}
            recoded = [codes.setdefault(composed(label), len(codes)) for label in self._codes]
            self._codes, self._cells = codes, array("i", map(recoded.__getitem__, self._cells))

    def _vectors(self, labels: list[str]) -> np.ndarray | None:
        """A row for each label, if all are lists of numbers such as [0.5, 1]."""
        if self._kind in ("str", "folder") or not (labels and all(map(BRACKETED.fullmatch, labels))):
            return None
        rows = [bracketed_items(label) or [] for label in labels]
        if not any(rows) or not all(NUMBER.fullmatch(item) for row in rows for item in row):
            return None
        width = len(self.classes or rows[0])
        for label, row in zip(labels, rows):
            if len(row) != width:
                reason = "classes= has" if self.classes else "the first label has"
                remedy = "Mend it, or pass label_type='tags' if it lists classes."
                raise self._error(label, f"has {len(row)} numbers, but {reason} {width}. {remedy}")
            for item in row:
                self._holders.setdefault(item, label)
        return self._numbers([item for row in rows for item in row], None).reshape(len(rows), width)

    def check_guessed(self, targets: np.ndarray, columns: Sequence[str | int]) -> None:
        """Raise for a column that nobody chose, and that only tells the rows apart.

        A lone column of labels that all differ may be one image a class, so there its name must speak against it.
        """
        if self._given or self._kind in ("float", "tags") or len(targets) < _FEWEST_TO_JUDGE:
            return
        for column, values in zip(columns, targets.reshape(len(targets), -1).T):
            if len(columns) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all():
                problem = "counts the rows"
            elif (
                self._names_rows(str(column))
                and (values % 1 == 0).all()
                and (count := len(np.unique(values))) > 0.9 * len(values)
            ):
                problem = f"has {count:,} different labels in {len(values):,} rows"
            else:
                continue
            raise ListError(
                f"{self._text.file}: column {column!r} {problem}, so it hardly holds classes. Pass label_column= with "
                "the right column, even if it is this one, or [] for none; or label_type='float' for scores."
            )

    def _names_rows(self, column: str) -> bool:
        """Whether a column's name speaks against labels. A time that is a number may be a duration to predict."""
        word = found[1].lower().removesuffix("s") if (found := _LAST_WORD.search(column)) else ""
        return bool(_NO_CLASS_NAME.fullmatch(plain(column)) or word == "date" or (word == "time" and self.classes))

    def _error(self, label: str, message: str) -> ValueError:
        cell = self._cells.index(self._codes[self._holders.get(label, label)])
        return self._text.error(self.lines[cell // (len(self._cells) // len(self.lines))], f"{label!r} {message}")

    def _filled(self) -> list[str]:
        """The labels that aren't blank. Among numbers, R's NA and pandas' NaN are blanks."""
        labels = list(filter(None, self._codes))
        if self._kind in (None, "int", "float") and not self._blank_name:
            rest = [label for label in labels if label.lower() not in NO_NUMBER or label in (self.classes or ())]
            labels = rest if rest and all(map(NUMBER.fullmatch, rest)) else labels
        if len(labels) < len(self._codes) and self._blank_target is None:
            blank = min(self._codes.keys() - labels, key=self._codes.__getitem__)
            if self._kind == "folder":
                raise self._error(blank, "is no class: the path has no folder. Add it, or pass missing_label=.")
            raise self._error(
                blank, "is an empty label. Fill it in, or pass missing_label=, or label_column=[] to read no labels."
            )
        return labels

    def _with_blanks(self, labels: list[str], values: np.ndarray) -> np.ndarray:
        """The value of each code, from those of the ``labels``."""
        blank = self._blank_target
        if blank is None:
            return values
        whole = float(blank).is_integer() and abs(blank) < 2**63
        if not whole and (
            self._kind in ("int", "str", "folder") or (self.classes and len(self._cells) == len(self.lines))
        ):
            raise ListError(f"missing_label must be a whole number or a name where labels are classes, not {blank!r}.")
        table = np.full((len(self._codes), *values.shape[1:]), blank, values.dtype if whole else np.float32)
        table[[self._codes[label] for label in labels]] = values
        return table

    def _are_names(self, labels: Collection[str]) -> bool:
        if self._kind not in (None, "tags"):
            return self._kind in ("str", "folder")
        if self._given:
            if doubtful := self._given.read_two_ways(labels):
                remedy = "Pass label_type='int' or label_type='str'." if not self._kind else "Spell classes= alike."
                raise self._error(doubtful, f"may be an id, or a name in classes= that is spelled otherwise. {remedy}")
            return self._given.named_by(labels)
        if self._reads_commas:
            return False
        words = [label for label in labels if not NUMBER.fullmatch(label)]
        if self._kind == "tags":
            self._check_names(words, "Mend it, or pass classes= with the tags as they stand.")
            return True
        remedy = "Mend it, or pass label_type='str' if the labels are class names as they stand."
        self._check_names(words, remedy)
        if 0 < len(words) < len(labels):
            if np.isin(self._cells, [self._codes[word] for word in words]).mean() <= 0.5:
                raise self._error(words[0], f"is not a number, as other labels are. {remedy}")
            number = next(filter(NUMBER.fullmatch, labels))
            raise self._error(number, f"is a number, while other labels are names. {remedy}")
        return bool(words)

    def _check_names(self, words: list[str], remedy: str) -> None:
        spellings: dict[str, str] = {}
        other_types = " label_type='float' reads 0,5 as 0.5, and label_type='tags' several labels." * (not self._kind)
        for word in words:
            if BRACKETED.fullmatch(word) or word.startswith(('{"', "[{", "[[")):
                raise self._error(word, f"is a list or an object. {remedy}{other_types}")
            if _DIGITS_AND_SIGNS.fullmatch(word):
                raise self._error(word, f"is no plain number. {remedy}{other_types}")
            if _NAME_AND_BOX.search(word):
                raise self._error(word, f"is a class and a box; the class needs a column of its own. {remedy}")
            if has_extension(word):
                raise self._error(word, f"is an image; masks are read by ListFileSegmentation. {remedy}")
            other = spellings.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip(".\0"), word)
            if other != word:
                raise self._error(word, f"is another spelling of {other!r}. {remedy}")

    def _class_ids(self, labels: Collection[str]) -> np.ndarray:
        for label in labels:
            if "\n" in label:
                raise self._error(label, "runs over several lines. Close its quote.")
        classes = self._given or self._discover(labels)
        for label in labels:
            if len(classes.matching(label)) != 1:
                others = ", or pass label_type='int' for class ids or label_type='tags' for several names in a cell"
                raise self._error(
                    label, f"is not in classes=. Add it{'' if self._kind in ('tags', 'folder') else others}."
                )
        return np.array([classes.matching(label)[0] for label in labels], np.int64)

    def _discover(self, labels: Collection[str]) -> Classes:
        self.classes = sorted(labels)
        if self._kind == "tags" and all(map(NUMBER.fullmatch, labels)):
            values: dict[Decimal, str] = {}
            for label in self.classes:  # A spreadsheet may write a lone 3 as 3.0.
                values[Decimal(label)] = min(label, values.get(Decimal(label), label), key=len)
            self.classes = [values[value] for value in sorted(values)]
        if self._kind is None and any(mark in label for label in labels for mark in MARKS):
            self._text.warn(f"some class names hold one of {MARKS!r}. If those are several, pass label_type='tags'.")
        self.classes = self._number(self.classes)
        return Classes(self.classes)

    def _multi_hot(self, cells: np.ndarray) -> np.ndarray:
        split = split_tags(self._codes, self._given.ids if self._given else ())
        for cell in self._codes:
            if len(set(split[cell])) < len(split[cell]) and any(map(NUMBER.fullmatch, split[cell])):
                raise self._error(cell, "repeats a tag, as flags or boxes would. Give each number a column of its own.")
            for tag in split[cell]:
                self._holders.setdefault(tag, cell)
        tags = list(self._holders)
        if not self._given and (odd := parted_otherwise(split)):
            raise self._error(odd, "has another separator than other cells. Mend them, or list the tags in classes=.")
        ids = dict(zip(tags, self._class_ids(tags) if self._are_names(tags) else self._numbers(tags, self.classes)))
        width = len(self.classes or ())
        if len(cells) * width > _MOST_FLAGS:
            raise ListError(
                f"{self._text.file}: {len(cells):,} rows of {width:,} tags are more than the {_MOST_FLAGS:,} flags "
                "that label_type='tags' holds. Check label_column=, or split the list."
            )
        flags = np.zeros((len(self._codes), width), bool)
        for cell, code in self._codes.items():
            flags[code, [ids[tag] for tag in split[cell] if ids[tag] >= 0]] = True
        rows: np.ndarray = flags[cells].any(1).astype(np.float32)
        return rows

    def _numbers(self, labels: Collection[str], classes: list[str] | None) -> np.ndarray:
        values, whole = [], self._kind != "float"
        for label in labels:
            number = label.replace(",", ".") if self._reads_commas else label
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


def _have_decimal_commas(labels: Collection[str]) -> bool:
    """Whether all are numbers, as a spreadsheet that parts cells by semicolons writes them. 1,234 alone may be 1234."""
    commas = [label for label in labels if not NUMBER.fullmatch(label)]
    return all(map(_DECIMAL_COMMA.fullmatch, commas)) and not all(map(_THOUSANDS.fullmatch, commas))
