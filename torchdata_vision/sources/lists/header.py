"""What stands above the data of a list file: titles, a header, and comments that resemble one."""

import difflib
import os
import re
from collections.abc import Sequence

from ..extensions import has_extension
from .rows import FAILED_FORMULA, NUMBER, ListText, Row

# Column names, matched in lower case and without spaces or punctuation.
PATH_NAME = re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|id)?|path|fname|id")
LABEL_NAME = re.compile(r"(label|class|target|category)(e?s)?(id|idx|index|name)?")
# Words that a header's name for the paths may contain, and a file's name seldom does.
_PATH_WORD = re.compile(r"image|file|path|name|photo|picture|url")
NO_NUMBER = "na", "n/a", "#n/a", "nan", "null"


def plain(name: str) -> str:
    """A column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _has_known_name(cells: list[str]) -> bool:
    return any(known.fullmatch(plain(cell)) for cell in cells for known in (PATH_NAME, LABEL_NAME))


def _is_numbered(path: str) -> bool:
    return has_extension(path) and re.search(r"\d", path) is not None


class LeadingRows:
    """The first rows of a list. ``names`` are columns that the user asked for, and so mark the header."""

    def __init__(self, text: ListText, delimiter: str, rows: list[Row], names: Sequence[str]) -> None:
        self._text, self._delimiter, self._rows = text, delimiter, rows
        self._images = [at for at, (_, cells) in enumerate(rows) if any(map(text.names_image, cells))]
        wanted, leading = set(map(plain, names)), rows[: max(1, self._images[0]) if self._images else 1]
        self._asked = [at for at, (_, cells) in enumerate(leading) if wanted and wanted <= set(map(plain, cells))]

    def start(self, header: bool | None) -> int:
        """How many rows come before the data."""
        text, rows = self._text, self._rows
        if header is False:
            return 0
        if not self._images or (header and len(rows) == 1):
            raise text.error(
                rows[-1][0],
                f"no row up to this one, {rows[-1][1]}, names an image. If the list has any, pass suffix= for paths "
                "without an extension (in a list for segmentation, image_pattern= and mask_pattern=), "
                f"root= if they aren't in {text.root}, or delimiter=.",
            )
        start = self._images[0]
        if header and start == 0:
            if comment := self.comment_with_names(0):
                raise text.error(
                    comment[0],
                    "a comment is never a header, so header=True would drop the first image. "
                    "Remove the '#', or pass header=False and choose columns by position.",
                )
            return 1
        settled = self._asked[0] + 1 if self._asked and start else int(bool(header))  # Rows known not to be data.
        for line, cells in rows[settled:start]:
            if any(map(text.mentions_image, [*cells, " ".join(cells)])) or any(map(FAILED_FORMULA.fullmatch, cells)):
                raise text.error(
                    line,
                    f"{cells} looks like data, but split at {self._delimiter!r} as the other rows are, it names no "
                    "image. Mend the row, or start it with '# '.",
                )
        return self._reclaim(start, settled)

    def _reclaim(self, start: int, settled: int) -> int:
        """Move ``start`` up over rows that are data though their files are missing, and raise for doubtful ones."""
        first = self._rows[start][1]
        column = next(at for at, cell in enumerate(first) if self._text.names_image(cell))
        extended = has_extension(first[column])
        numeric = [at for at, cell in enumerate(first) if at != column and NUMBER.fullmatch(cell)]
        titled = bool(settled) and not any(_has_known_name(cells) for _, cells in self._rows[:start])
        if settled and not self._asked:  # With header=True, the first row as wide as the data may be the header.
            settled = next((at + 1 for at in range(start) if len(self._rows[at][1]) == len(first)), settled)
        while start > settled:
            line, cells = self._rows[start - 1]
            filled = list(filter(None, cells[column:]))
            if (
                len(cells) != len(first)
                or _has_known_name([cells[column]] if numeric else cells)
                or not all(NUMBER.fullmatch(cells[at]) for at in numeric)
                or ((extended or titled) and filled and filled == [str(at) for at in range(len(filled))])  # pandas
            ):
                break
            like_data = numeric or re.search(r"[/\\]|\w\.\w" if extended else r"[/\\\d]", cells[column])
            if not like_data and (extended or settled):
                break
            if extended or not like_data:
                raise self._doubt(line, cells, settled)
            start -= 1
        for line, cells in self._rows[settled:start]:
            if self._is_mistyped(cells, first, column):
                raise self._doubt(line, cells, settled)
        if start > settled and not self._is_header_or_title(start - 1, first, column, numeric):
            below_header = any(self._is_full_header(cells, first) for _, cells in self._rows[: start - 1])
            raise self._doubt(*self._rows[start - 1], settled or below_header)
        return start

    @staticmethod
    def _is_full_header(cells: list[str], first: list[str]) -> bool:
        return len(cells) == len(first) > 1 and all(cells) and _has_known_name(cells)

    def _is_header_or_title(self, at: int, first: list[str], column: int, numeric: list[int]) -> bool:
        """Whether the row just above the ``first`` image shows some sign that it isn't data with a mistyped path."""
        cells = self._rows[at][1]
        if _has_known_name(cells) or cells[column : column + 1] == [""]:
            return True
        if any(self._is_full_header(above, first) for _, above in self._rows[:at]):
            return False
        filled = list(filter(None, cells))
        if len(cells) != len(first) or len(filled) == 1 < len(cells):  # A spreadsheet pads a title with blanks.
            return True
        if filled == list(map(str, range(len(filled)))) or (len(cells) == 1 and cells[0].isdigit()):
            return True  # pandas' own names, or the count of the rows.
        if sum(map(self._text.names_image, first)) > 1:  # Data would need a mistake in each of its paths.
            return True
        # A word that lacks both the extension and the digits of every path below it is more than one slip away.
        paths = (self._rows[each][1][column : column + 1] for each in self._images)
        if not re.search(r"\d", cells[column]) and all(_is_numbered(path) for each in paths for path in each):
            return True
        above_numbers = (cells[each] for each in numeric if cells[each].lower() not in ("", *NO_NUMBER))
        return not all(map(NUMBER.fullmatch, above_numbers)) or bool(_PATH_WORD.search(plain(cells[column])))

    def _doubt(self, line: int, cells: list[str], settled: int) -> ValueError:
        title = "Start it with '# '" if settled else "Pass header=True"
        return self._text.error(
            line,
            f"{cells} names no image, but is like the rows that do. "
            f"{title} if it is a title or header. If it is data, mend it or pass header=False.",
        )

    def _is_mistyped(self, cells: list[str], first: list[str], column: int) -> bool:
        """Whether a row shares with the data what no title does: a class, a folder, an extension or a file."""
        cell = cells[min(column, len(cells) - 1)].replace("\\", "/")
        count = len(first) > 1 and all(map(str.isdigit, cells))  # Or pandas' names for the columns.
        if count or PATH_NAME.fullmatch(plain(cell)):
            return False
        data = [self._rows[at][1] for at in self._images]
        words = {(at, each) for row in data for at, each in enumerate(row) if each and not NUMBER.fullmatch(each)}
        if len(cells) == len(first) and not words.isdisjoint(enumerate(cells)):
            return True
        folder, slash, _ = first[column].replace("\\", "/").removeprefix("./").rpartition("/")
        if slash and cell.removeprefix("./").startswith(folder + slash) and not cell.endswith(slash):
            return True
        if _has_known_name(cells) or not has_extension(first[column]):
            return False
        extension = os.path.splitext(first[column])[1]
        mended = os.path.splitext(cell)[0] + extension
        endings = re.findall(r"(?<=\w)\.([a-z]\w*)", " ".join(cells).lower())
        return bool(
            difflib.get_close_matches(extension[1:].lower(), endings)
            or re.search(rf"[^\s_-]{extension[1:]}\b", self._delimiter.join(cells), re.IGNORECASE)
            or (self._text.exists(mended) and (column, mended) not in words)
        )

    def header(self, start: int, width: int, ragged: bool) -> list[str]:
        """The columns' names, if a row above ``start`` has them."""
        leading, spaced = [cells for _, cells in self._rows[:start]], self._delimiter == " "
        for names in (leading[at] for at in self._asked if at < start):
            paths = [at for at, name in enumerate(names) if PATH_NAME.fullmatch(plain(name))]
            first = self._rows[start][1]
            # CelebA and R name every column but the first.
            if len(names) == width - 1 and any(
                self._text.names_image(first[at + 1]) for at in paths if at + 1 < len(first)
            ):
                return ["", *names]
            if len(names) == width - 1 and spaced and not paths and not ragged and self._text.names_image(first[0]):
                return ["", *names]
            if len(names) == width or not spaced or (ragged and len(names) == 2):
                return names
        if self._asked and self._asked[0] < start:
            raise self._text.error(
                self._rows[self._asked[0]][0],
                f"the header has {len(leading[self._asked[0]])} names for {width} columns. Quote any name of several "
                "words, or pass label_column= and path_column= as positions.",
            )
        fitting = [cells for cells in leading if len(cells) == width]
        # Between spaces, a name of two words would shift the rest, so there the width must match.
        named = [cells for cells in (fitting if spaced else leading) if _has_known_name(cells)]
        return ([[], *fitting] + [cells for cells in named if sum(map(bool, cells)) > 1])[-1]

    def comment_with_names(self, start: int) -> Row | None:
        """A comment that its writer may have meant as the header, as ``numpy.savetxt`` does."""
        text, (line, first) = self._text, self._rows[start]
        images = [at for at, cell in enumerate(first) if text.names_image(cell)]
        for comment in text.comments(self._delimiter, line):
            names = comment[1]
            if len(names) == len(first) and any(PATH_NAME.fullmatch(plain(names[at])) for at in images):
                return comment
        return None
