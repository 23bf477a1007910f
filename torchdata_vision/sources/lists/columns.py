"""Which columns of a list file hold its paths and labels."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ...errors import ListError
from ..extensions import EXTENSIONS, has_extension
from .header import LABEL_NAME, PATH_NAME, LeadingRows, plain
from .rows import JSON, NUMBER, ListText, Row

Column = str | int

_MASK_NAME = re.compile(
    r"((mask|label|annotation|seg|segmentation|gt|groundtruth|target)s?){1,2}(map)?(file)?(name|path)?"
)
# Single words of a longer name, such as "fpath_img" or "segm_file".
_MASK_WORD = re.compile(r"(mask|label|ann|anno|annotation|seg|segm|segmentation|gt|truth|target)s?")
_IMAGE_WORD = re.compile(r"(image|img|photo|picture|rgb|input)s?(file)?(name|path|id)?")
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_NOTE_NAME = re.compile(r"(note|remark|comment)s?")
_TAGS_NAME = re.compile(r"tags?")
_UNNAMED = re.compile(r"|unnamed0")
_INDEX_NAME = re.compile(r"|unnamed0|row|(image|img|file|photo|picture|sample|row)?(index|idx|u{0,2}id|no|nr)")


class Layout:
    """The data rows of a list with up to ``paths`` paths a row, laid out as its first rows are.

    ``names`` are columns that the header should have. In a ``ragged`` list, a row may lack its last cells.
    """

    def __init__(
        self,
        text: ListText,
        delimiter: str | None,
        header: bool | None,
        paths: int,
        names: Sequence[str] = (),
        ragged: bool = False,
    ) -> None:
        if header is not None and not isinstance(header, bool):
            raise TypeError(f"header must be True, False or None (detect it), not {header!r}.")
        self.text, self._paths, self._ragged = text, paths, ragged
        self.delimiter, self._lead, rows = text.sniff(delimiter, paths)
        head = LeadingRows(text, self.delimiter, rows, names)
        start = self._start = 0 if self.delimiter == JSON else head.start(header)
        self.line, self._sample = rows[start][0], [cells for _, cells in rows[start:]]
        widths = Counter(map(len, self._sample))
        self.width = widths.most_common(1)[0][0]
        if ragged and self.width == 1:  # Most rows have no label.
            self.width = max(widths)
        self.header = text.keys or head.header(start, self.width, ragged)
        self._comment = None if self.header or header is False else head.comment_with_names(start)
        self.width = self._full_width = len(self.header) or self.width
        while self.width > 1 and not self._is_used(self.width - 1):
            self.width -= 1

    def _values(self, column: int) -> list[str]:
        return [cells[column] for cells in self._sample if column < len(cells) and cells[column]]

    def _is_used(self, column: int) -> bool:
        return bool(self._values(column) or (self.header and self.header[column]))

    def _named(self, pattern: re.Pattern[str], columns: list[int]) -> list[int]:
        return [at for at in columns if self.header and pattern.fullmatch(plain(self.header[at]))]

    def _worded(self, pattern: re.Pattern[str], columns: list[int]) -> list[int]:
        """Those of the columns whose name has a word that matches."""
        words = {at: _BETWEEN_WORDS.split(self.header[at]) for at in columns if self.header}
        return [at for at in words if any(pattern.fullmatch(word.casefold()) for word in words[at])]

    def title(self, column: int) -> Column:
        return (self.header and self.header[column]) or column

    def _which(self, what: str, columns: list[int], remedy: str) -> ValueError:
        names = list(map(self.title, columns))
        return self.text.error(self.line, f"can't tell which of the columns {names} holds {what}. {remedy}")

    def select(self, column: Column, option: str) -> int:
        """The position of a column that the user chose by name or position."""
        if isinstance(column, str):
            found = [at for at, name in enumerate(self.header) if name == column] or [
                at for at, name in enumerate(self.header) if plain(name) == plain(column)
            ]
            if len(found) == 1:
                return found[0]
        elif not isinstance(column, bool) and -self.width <= column < self.width:
            return column % self.width
        elif not isinstance(column, bool) and self.width <= column < self._full_width:  # Blank in the first rows.
            self.width = column + 1
            return column
        raise ListError(
            f"{self.text.file}: {option}={column!r} doesn't pick out one column. "
            f"Positions run from 0 to {self.width - 1}, and the header is {self.header or 'absent'}."
            + f" A comment is never a header: remove the '#' above line {self.line}."
            * bool(self._comment)
        )

    def _image_columns(self) -> list[int]:
        columns = range(self.width)
        return [at for at in columns if any(map(has_extension, self._values(at)))] or [
            at for at in columns if any(map(self.text.exists, self._values(at)))
        ]

    def path_column(self) -> int:
        """The position of the column that names the images."""
        columns = self._image_columns() or [0]
        columns = self._named(PATH_NAME, columns) or columns
        # With suffix=".jpg", the label 1 names a file as well as the id 1 does, but labels repeat.
        files = {at: len(set(filter(self.text.exists, self._values(at)))) for at in columns}
        columns = [at for at in columns if files[at] == max(files.values())]
        if len(columns) > 1:
            remedy = "Pass path_column=, or use ListFileSegmentation for masks."
            raise self._which("the paths", columns, remedy if self._paths == 1 else "List one id on each line.")
        return columns[0]

    def named_columns(self, names: Sequence[str]) -> list[int]:
        """The columns with these names, in their order, if the header has each once."""
        found = [[at for at, name in enumerate(self.header) if plain(name) == plain(wanted)] for wanted in names]
        columns = [each[0] for each in found if len(each) == 1]
        return columns if len(set(columns)) == len(names) else []

    def label_columns(self, path: int, classes: Sequence[str], tags: bool) -> list[int]:
        """The positions of the labels, where the user chose none. docs/lists.md has the rule."""
        others = [at for at in range(self.width) if at != path and self._is_used(at)]
        others = [at for at in others if at not in self._named(_NOTE_NAME, others)]
        if named := self._named(_TAGS_NAME, others if tags else []) or self._named(LABEL_NAME, others):
            others, certain = named, len(named) == 1
        elif len(classes) > 1 and not tags and (named := self.named_columns(classes)) and path not in named:
            others, certain = named, True
        elif self.header:
            if path > 0 and self._named(_INDEX_NAME, [0]) and (len(others) > 1 or self._named(_UNNAMED, [0])):
                others = [at for at in others if at != 0]
            flags = {value.removesuffix(".0") for at in others for value in self._values(at)}
            ids = [at for at in self._named(_INDEX_NAME, others) if self.header[at]]  # The row's, or the class's?
            certain = (len(others) <= 1 or (flags <= {"-1", "0", "1"} and not tags)) and not ids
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
        if self._comment and len(others) > 1:
            raise self.text.error(
                self._comment[0],
                f"a comment is never a header, so all of the columns {others} would be labels. If it names the "
                "columns, remove its '#' or pass label_column=; if not, pass header=False.",
            )
        return others

    def ends_in_tags(self, path: int) -> bool:
        """Whether rows are a path and then any number of cells, which no header tells apart."""
        return path == 0 and self.delimiter != JSON and len(self.header) in (0, 2)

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
        masks = self._named(_MASK_NAME, columns) or self._worded(_MASK_WORD, columns)
        images = [at for at in columns if at not in masks]
        pictures = self._named(_IMAGE_WORD, images) or self._worded(_IMAGE_WORD, images)
        if len(masks) == 1 and len(images) > 1:
            images = self._named(PATH_NAME, images) or pictures or images
        elif not masks:
            images.sort(key=lambda at: at not in pictures)
        if not images and len(columns) == 1 and self._named(_MASK_NAME, columns):
            raise self._which("the images", list(range(self.width)), "Only the masks' column names any. Add theirs.")
        chosen = images + masks
        is_named = any(self.header[at] != str(at) for at in columns if at < len(self.header))  # pandas numbers them.
        if len(chosen) == 2 and is_named and len(masks or pictures) != 1:
            raise self._which("the masks", columns, "In the header, call one of them 'image' or the other 'mask'.")
        unread = [at for at in range(self.width) if at not in chosen and self._values(at)]
        if self.header:  # Masks that aren't pictures, such as .npy files, must not pass for no masks.
            doubt = self._named(_MASK_NAME, unread) or any(self.text.exists(self._values(at)[0]) for at in unread)
        else:
            doubt = any(at > chosen[0] for at in unread)
        if len(chosen) > 2 or (len(chosen) == 1 and doubt):
            remedy = "List 'image mask' on each line, or add a header that names these two columns so."
            remedy += " A mask is a picture, such as a PNG. For a list of ids, pass mask_pattern=."
            raise self._which("the masks", list(range(self.width)), remedy)
        if self._comment and len(chosen) == 2 and _MASK_NAME.fullmatch(plain(self._comment[1][chosen[0]])):
            raise self.text.error(
                self._comment[0],
                "a comment is never a header, so the first column would be the images. "
                "Remove its '#', or pass header=False if that is right.",
            )
        return chosen

    def id_columns(self) -> list[int]:
        """The columns that fill in the images' pattern and the masks'. In a list of ids, they are the same."""
        if sum(any(map(has_extension, self._values(at))) for at in range(self.width)) > 1:
            return self.image_and_mask_columns()
        column = self.path_column()
        words = [at for at in range(self.width) if at != column and not all(map(NUMBER.fullmatch, self._values(at)))]
        if doubt := self._named(_MASK_NAME, words) if self.header else words:
            remedy = "mask_pattern= takes the image's id. List it alone, or add a header that names the other columns."
            raise self._which("the masks' ids", [column, *doubt], remedy)
        return [column, column]

    def rows(self, paths: Sequence[int], *, join_rest: bool = False) -> Iterator[Row]:
        """Every data row, at least ``width`` cells wide and with a file's name in each column of ``paths``.

        With ``join_rest``, all that follows the first path forms one cell.
        """
        text, width = self.text, 2 if join_rest else self.width
        extended = [at for at in paths if any(map(has_extension, self._values(at)))]
        joint = " " if self.delimiter == " " else "|"
        may_pad = self.delimiter != " " or width == 2  # Between spaces, any of the cells may be the lost one.
        rows = text.rows(self.delimiter, self._lead, self._paths)
        for row in itertools.islice(rows, self._start, None):
            line, cells = row
            if join_rest:
                cells[1:] = [joint.join(filter(None, cells[1:]))]
            if len(cells) != width and (len(cells) < width or any(cells[width:])):
                if not (self._ragged and len(cells) < width and may_pad):
                    raise self._misfit(row, width, may_pad)
                cells += [""] * (width - len(cells))
            if cells == self.header:  # Files that were joined end to end.
                continue
            for at in paths:
                cell = cells[at]
                named = cell.endswith(EXTENSIONS) or (text.names_image(cell) if at in extended else cell)
                if not named or "\n" in cell:
                    raise text.error(line, f"{cell!r} names no image. Mend the row, or start it with '# '.")
            yield row

    def _misfit(self, row: Row, width: int, may_pad: bool) -> ValueError:
        line, cells = row
        options = " For class names of several words, pass label_type='str'; for several labels, label_type='tags'."
        if len(cells) < width and may_pad:
            options += " For rows without a label, pass missing_label=."
        return self.text.error(
            line,
            f"expected {width} columns, found {len(cells)}: {cells}. Mend the row, quote any cell that contains "
            f"{self.delimiter!r}, or pass delimiter= if that is not the separator.{options * (self._paths == 1)}",
        )
