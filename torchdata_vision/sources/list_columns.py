"""Where the data of a list file starts, and which columns hold its paths and labels."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from .list_labels import NUMBER
from .list_rows import EXTENSIONS, FAILED_FORMULA, ListText, Row, has_extension

Column = str | int

# Column names, matched in lower case and without spaces or punctuation.
_PATH_NAME = re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|id)?|path|fname|id")
_LABEL_NAME = re.compile(r"(label|class|target|category)(e?s)?(id|idx|index|name)?")
_MASK_NAME = re.compile(
    r"((mask|label|annotation|seg|segmentation|gt|groundtruth|target)s?){1,2}(map)?(file)?(name|path)?"
)
_NOTE_NAME = re.compile(r"(note|remark|comment)s?")
_UNNAMED = re.compile(r"|unnamed0")
_INDEX_NAME = re.compile(r"|unnamed0|row|(image|img|file|photo|picture|sample|row)?(index|idx|u{0,2}id|no|nr)")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _has_known_name(cells: list[str]) -> bool:
    return any(known.fullmatch(_plain(cell)) for cell in cells for known in (_PATH_NAME, _LABEL_NAME))


class Table:
    """The data rows of a list with up to ``paths`` paths a row, laid out as its first rows are."""

    def __init__(self, text: ListText, delimiter: str | None, header: bool | None, paths: int) -> None:
        if header is not None and not isinstance(header, bool):
            raise TypeError(f"header must be True, False or None (detect it), not {header!r}.")
        self.text, self._paths = text, paths
        self.delimiter, self._lead, head = text.sniff(delimiter, paths)
        commented = [] if header is False else self._commented_header(head[0], header)
        start = self._start = self._find_start(head, False if commented else header)
        self.line, self._sample = head[start][0], [cells for _, cells in head[start:]]
        self.width = Counter(map(len, self._sample)).most_common(1)[0][0]
        self.header = commented or self._find_header([cells for _, cells in head[:start]])
        self.width = len(self.header) or self.width
        while self.width > 1 and not self._is_used(self.width - 1):
            self.width -= 1

    def _commented_header(self, first: Row, header: bool | None) -> list[str]:
        """Names for the columns in a comment above the first row, as ``numpy.savetxt`` writes them."""
        text, spaced = self.text, self.delimiter == " "
        images = [at for at, cell in enumerate(first[1]) if text.names_image(cell)]
        for line, names in reversed(list(text.comments(self.delimiter, first[0]))):
            if not images or len(names) != len(first[1]) or not all(names[1:]) or any(map(text.names_image, names)):
                continue
            if any(_PATH_NAME.fullmatch(_plain(names[at])) for at in images) or (not spaced and _has_known_name(names)):
                if spaced and len(names) > 2 and not header:  # "# images and labels" has three words too.
                    raise text.error(
                        line, f"the comment {names} may name the columns. Pass header=True if so, or else header=False."
                    )
                return names
        return []

    def _find_start(self, head: list[Row], header: bool | None) -> int:
        text = self.text
        start = next((at for at, (_, cells) in enumerate(head) if any(map(text.names_image, cells))), None)
        if header is False:
            return 0
        if start is None or (header and len(head) == 1):
            raise text.error(
                head[-1][0],
                f"no row up to this one, {head[-1][1]}, names an image. If the list has any, pass suffix= "
                f"for paths without an extension, root= if they aren't in {text.root}, or delimiter=.",
            )
        for line, cells in head[1 if header else 0 : start]:
            if any(map(text.mentions_image, [*cells, " ".join(cells)])) or any(map(FAILED_FORMULA.fullmatch, cells)):
                raise text.error(
                    line,
                    f"{cells} looks like data, but split at {self.delimiter!r} as the other rows are, it names no "
                    "image. Mend the row, or start it with '# '.",
                )
        if header:
            return max(start, 1)
        first = head[start][1]
        column = next(at for at, cell in enumerate(first) if text.names_image(cell))
        extended = has_extension(first[column])
        numeric = [at for at, cell in enumerate(first) if at != column and NUMBER.fullmatch(cell)]
        # A row above the first image may still be data, with a mistyped path or a missing file.
        for line, cells in reversed(head[:start]):
            if (
                len(cells) != len(first)
                or _has_known_name([cells[column]] if numeric else cells)
                or not all(NUMBER.fullmatch(cells[at]) for at in numeric)
                or (extended and cells[column:] == [str(at) for at in range(len(cells) - column)])  # pandas
            ):
                break
            like_data = numeric or re.search(r"[/\\]|\w\.\w" if extended else r"[/\\\d]", cells[column])
            if extended and not like_data:
                break
            if extended or not like_data:
                raise text.error(
                    line,
                    f"{cells} names no image, but is shaped like the rows that do. "
                    "Pass header=True if it is a title or header, or header=False if it is data.",
                )
            start -= 1
        return start

    def _find_header(self, leading: list[list[str]]) -> list[str]:
        fitting = [cells for cells in leading if len(cells) == self.width]
        # Between spaces, a name of two words would shift the rest, so there the width must match.
        named = [cells for cells in (fitting if self.delimiter == " " else leading) if _has_known_name(cells)]
        return ([[], *fitting] + [cells for cells in named if sum(map(bool, cells)) > 1])[-1]

    def _values(self, column: int) -> list[str]:
        return [cells[column] for cells in self._sample if column < len(cells) and cells[column]]

    def _is_used(self, column: int) -> bool:
        return bool(self._values(column) or (self.header and self.header[column]))

    def _named(self, pattern: re.Pattern[str], columns: list[int]) -> list[int]:
        return [at for at in columns if self.header and pattern.fullmatch(_plain(self.header[at]))]

    def _which(self, what: str, columns: list[int], remedy: str) -> ValueError:
        names = [self.header[at] if self.header else at for at in columns]
        return self.text.error(self.line, f"can't tell which of the columns {names} holds {what}. {remedy}")

    def select(self, column: Column, option: str) -> int:
        """The position of a column that the user chose by name or position."""
        if isinstance(column, str):
            found = [at for at, name in enumerate(self.header) if name == column] or [
                at for at, name in enumerate(self.header) if _plain(name) == _plain(column)
            ]
            if len(found) == 1:
                return found[0]
        elif not isinstance(column, bool) and -self.width <= column < self.width:
            return column % self.width
        raise ValueError(
            f"{self.text.file}: {option}={column!r} doesn't pick out one column. "
            f"Positions run from 0 to {self.width - 1}, and the header is {self.header or 'absent'}."
        )

    def _image_columns(self) -> list[int]:
        columns = range(self.width)
        return [at for at in columns if any(map(has_extension, self._values(at)))] or [
            at for at in columns if any(map(self.text.exists, self._values(at)))
        ]

    def path_column(self) -> int:
        columns = self._image_columns() or [0]
        columns = self._named(_PATH_NAME, columns) or columns
        # With suffix=".jpg", the label 1 names a file as well as the id 1 does, but labels repeat.
        files = {at: len(set(filter(self.text.exists, self._values(at)))) for at in columns}
        columns = [at for at in columns if files[at] == max(files.values())]
        if len(columns) > 1:
            raise self._which("the paths", columns, "Pass path_column=, or use ListFileSegmentation for masks.")
        return columns[0]

    def label_columns(self, path: int) -> list[int]:
        others = [at for at in range(self.width) if at != path and self._is_used(at)]
        others = [at for at in others if at not in self._named(_NOTE_NAME, others)]
        if named := self._named(_LABEL_NAME, others):
            others, certain = named, len(named) == 1
        elif self.header:
            if path > 0 and self._named(_INDEX_NAME, [0]) and (len(others) > 1 or self._named(_UNNAMED, [0])):
                others = [at for at in others if at != 0]
            flags = {value.removesuffix(".0") for at in others for value in self._values(at)}
            ids = [at for at in self._named(_INDEX_NAME, others) if self.header[at]]  # The row's, or the class's?
            certain = (len(others) == 1 or flags <= {"-1", "0", "1"}) and not ids
        elif path == self.width - 1 >= 2 and self.text.file.lower().endswith(".lst"):
            # MXNet writes an index, the labels and the path.
            if len(set(self._values(0))) == len(self._sample):
                return others[1:]
            certain = False
        else:
            certain = len(others) <= 1 or others[0] > path
        if not certain or (not named and others and others[0] < path and self._counts_up(others[0])):
            remedy = "Pass label_column= with a name or position, a list of them, or [] for no labels."
            raise self._which("the label, if any", others, remedy)
        return others

    def ends_in_words(self, path: int) -> bool:
        """Whether rows are a path and then, with only spaces to part them, words that aren't all numbers."""
        words = (cell for cells in self._sample for cell in cells[1:] if not NUMBER.fullmatch(cell))
        return self.delimiter == " " and path == 0 and len(self.header) <= 2 and any(words)

    def _counts_up(self, column: int) -> bool:
        values = self._values(column)
        counts = ([str(first + step) for step in range(len(values))] for first in (0, 1))
        return len(values) > 2 and values in counts

    def image_and_mask_columns(self) -> list[int]:
        """The column of the images, then that of the masks if there is one."""
        columns = self._image_columns() or [0]
        masks = self._named(_MASK_NAME, columns)
        images = [at for at in columns if at not in masks]
        if len(masks) == 1 and len(images) > 1:
            images = self._named(_PATH_NAME, images) or images
        elif not masks:
            images.sort(key=lambda at: not self._named(_PATH_NAME, [at]))
        chosen = images + masks
        unread = [at for at in range(self.width) if at not in chosen and self._values(at)]
        if self.header:  # Masks that aren't pictures, such as .npy files, must not pass for no masks.
            doubt = self._named(_MASK_NAME, unread) or any(self.text.exists(self._values(at)[0]) for at in unread)
        else:
            doubt = any(at > chosen[0] for at in unread)
        if len(chosen) > 2 or (len(chosen) == 1 and doubt):
            remedy = "List 'image mask' on each line, or add a header that names these two columns so."
            remedy += " A mask is a picture, such as a PNG."
            raise self._which("the masks", list(range(self.width)), remedy)
        return chosen

    def rows(self, paths: Sequence[int], *, join_rest: bool = False) -> Iterator[Row]:
        """Every data row, at least ``width`` cells wide and with a file's name in each column of ``paths``.

        With ``join_rest``, the words after the first path form one cell.
        """
        text, width = self.text, 2 if join_rest else self.width
        extended = [at for at in paths if any(map(has_extension, self._values(at)))]
        rows = text.rows(self.delimiter, self._lead, self._paths)
        for row in itertools.islice(rows, self._start, None):
            line, cells = row
            if join_rest:
                cells[1:] = [" ".join(cells[1:])]
            if len(cells) != width and (len(cells) < width or any(cells[width:])):
                raise text.error(
                    line,
                    f"expected {width} columns, found {len(cells)}: {cells}. Mend the row, quote any cell "
                    f"that contains {self.delimiter!r}, or pass delimiter= if that is not the separator. "
                    "For class names of several words, pass label_type='str'.",
                )
            if cells == self.header:  # Files that were joined end to end.
                continue
            for at in paths:
                cell = cells[at]
                named = cell.endswith(EXTENSIONS) or (text.names_image(cell) if at in extended else cell)
                if not named or "\n" in cell:
                    raise text.error(line, f"{cell!r} names no image. Mend the row, or start it with '# '.")
            yield row
