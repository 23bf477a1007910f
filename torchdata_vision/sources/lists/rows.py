"""The text of a list file, split into rows of cells."""

import codecs
import csv
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

import webencodings

from ...errors import ListError
from ..extensions import EXTENSIONS, has_extension
from ..paths import PathLike
from ..stores.remote import concurrently
from ..stores.store import Store
from ..urls import absolute, is_url, shown, without_query
from . import json

Row = tuple[int, list[str]]  # The line, or the place in a JSON array, counted from 1; and the cells.

_EXTENSION = "|".join(map(re.escape, EXTENSIONS))
_UP_TO_EXTENSION = re.compile(rf"\s*(.*?(?:{_EXTENSION}))(?!\S)", re.IGNORECASE)
_AFTER_EXTENSION = re.compile(rf"({_EXTENSION})[^./]*$", re.IGNORECASE)
_BYTE_ORDER_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
FAILED_FORMULA = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)")  # As spreadsheets save it.
# Stricter than float(), which also takes "nan", "infinity" and "1_0".
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
JSON = "JSON"  # In place of a delimiter.
_SAMPLE_ROWS = 50


def fill(pattern: str | None, cell: str) -> str:
    """The path that a pattern makes of an id. The pattern's extension replaces the id's."""
    if pattern is None:
        return cell
    return pattern.replace("{}", cell.rpartition(".")[0] if has_extension(cell) and has_extension(pattern) else cell)


class ListText:
    """A decoded list file, and the folder that its paths are relative to."""

    def __init__(
        self,
        file: PathLike,
        root: PathLike | None,
        suffix: str,
        encoding: str,
        store: Store,
        pattern: str | None = None,
    ) -> None:
        self.file, self.suffix, self.pattern, self.store = shown(file := os.fspath(file)), suffix, pattern, store
        self.warnings: list[str] = []
        self.keys: list[str] = []  # The columns' names in JSON, once sniffed.
        self._document: json.Document | None = None
        self.root = absolute(os.path.dirname(without_query(file)) if root is None else root)
        self._found: dict[str, bool] = {}
        self._below_root: dict[str, bool] = {}
        self._last_lines: dict[tuple[str, int], int] = {}  # Of the rows that run on, by delimiter and first line.
        content = store.read(file)
        self._mark = b"".join(filter(content.startswith, _BYTE_ORDER_MARKS))
        try:
            codec = webencodings.lookup(encoding) or webencodings.Encoding(encoding, codecs.lookup(encoding))
            self._text, self._encoding = webencodings.decode(content, codec, errors="strict")
        except (UnicodeError, LookupError) as error:
            raise ListError(
                f"{self.file} can't be read as {encoding}: {error}. Save it as UTF-8, or pass "
                "encoding= with a name such as 'windows-1252', 'gbk' or 'shift_jis'."
            ) from error
        # A zip made beside the list has the same code page, but in western Europe it has cp437, the default.
        if codec.codec_info.name not in ("cp1252", "iso8859-1") and not codec.codec_info.name.startswith("utf"):
            store.zip_encoding = codec.codec_info.name

    def error(self, line: int, message: str) -> ListError:
        return ListError(f"{self.file}, {'row' if self._document else 'line'} {line}: {shown(message)}")

    def warn(self, message: str) -> None:
        """Keep a warning, to be given only if the whole list can be read."""
        self.warnings.append(f"{self.file}: {shown(message)}")

    def path(self, cell: str) -> str:
        """The file that a cell names, absolute or relative to the root."""
        name = cell.replace("\\", "/").removeprefix("./")
        if self.suffix and not name.endswith(self.suffix):
            name += self.suffix
        if not name.isascii():
            name = self._with_stored_accents(name)
        if name[:1] != "/":
            return name
        # Caffe's lists write "/train/a.jpg" below the root. Deciding once a top folder spares a stat a row.
        top = name[: name.find("/", 1) + 1]
        if top not in self._below_root:
            self._below_root[top] = self.store.is_folder(self.root + top) and not os.path.isfile(name)
        return name.lstrip("/") if self._below_root[top] else name

    def _with_stored_accents(self, name: str) -> str:
        """Linux and archives tell an accented letter from a letter and its accent, which macOS and editors swap."""
        spellings = dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)])
        if len(spellings) == 1 or is_url(name) or (is_url(self.root) and not self.store.member(f"{self.root}/")):
            return name
        return next((each for each in spellings if self.store.is_file(os.path.join(self.root, each))), name)

    def exists(self, cell: str) -> bool:
        if cell not in self._found:
            name = self.path(fill(self.pattern, cell))
            self._found[cell] = self.store.is_file(name if is_url(name) else os.path.join(self.root, name))
        return self._found[cell]

    def names_image(self, cell: str) -> bool:
        return has_extension(cell) or self.exists(cell)

    def mentions_image(self, text: str) -> bool:
        """Whether text that is about to be passed over would, split in some way, name an image that exists."""
        parts = {part.strip(' "') for marks in (r"[\s,;|]", r"[\t,;|]") for part in re.split(marks, text)}
        names = parts | {_AFTER_EXTENSION.sub(r"\1", part) for part in parts}
        return any(
            self.exists(name) for name in names if has_extension(self.path(fill(self.pattern, name))) or "." not in name
        )

    def sniff(self, delimiter: str | None, paths: int) -> tuple[str, int, list[Row]]:
        """The ``delimiter`` and ``lead`` for ``rows`` that fit the first rows best, and those rows."""
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ListError(
                f"delimiter must be one character, such as ',' or ' ', not {delimiter!r}. "
                'A tab is "\\t", with the double quotes in YAML too.'
            )
        if delimiter is None and json.OPENS_AS_JSON.match(self._text):
            self._document = json.Document.of(self._text, self.names_image, self.error)
            if self._document:
                self.keys = self._document.keys
            else:
                self.keys = list({key: None for _, found in json.objects(self._lines(), self.error) for key in found})
            return JSON, 0, list(itertools.islice(self.rows(JSON, 0, paths), _SAMPLE_ROWS))
        marks = [delimiter] if delimiter else [*(mark for mark in "\t,;|" if mark in self._text), " ", "\t"]
        fits, failures = [], {}
        for mark in marks:
            for lead in self._leads() if mark == " " else [0]:
                head: list[Row] = []
                try:
                    head.extend(itertools.islice(self.rows(mark, lead, paths), _SAMPLE_ROWS))
                except ValueError as error:
                    # If this split is the right one after all, the full pass raises the same error.
                    failures[mark, lead] = error
                fits.append((mark, lead, head))
        best = max(fits, key=lambda fit: self._score(*fit[1:]))
        if best[:2] in failures and not any(self._score(*best[1:])):
            raise failures[best[:2]]
        if not best[2]:
            raise ListError(f"{self.file} lists no images.")
        return best

    def _leads(self) -> list[int]:
        """How many cells may precede a path between spaces. The path may itself have a few words."""
        lines = itertools.islice((line for line in self._lines() if line.strip()[:1] not in "#"), _SAMPLE_ROWS)
        ends = [at for line in lines for at, word in enumerate(line.split()) if has_extension(word)]
        end = min(ends, default=0)
        return sorted({0, 1, 2, *range(max(end - 4, 0), end + 1)})

    def _score(self, lead: int, head: list[Row]) -> tuple[int, int]:
        """How many image files a split finds, then how many rows of images agree on their width."""
        candidates = [cell for _, cells in head for cell in cells[lead:]]
        candidates = list(filter(has_extension, candidates)) or candidates
        if is_url(self.root) or any(map(is_url, candidates)):
            list(concurrently(self.exists, list(set(candidates))))
        found = sum(map(self.exists, candidates))
        widths = Counter(len(cells) for _, cells in head if any(map(self.names_image, cells)))
        return found, max(widths.values(), default=0)

    def rows(self, delimiter: str, lead: int, paths: int) -> Iterator[Row]:
        """Every row that is neither blank nor a comment, with its cells stripped.

        The delimiter ``" "`` is any run of white space, except within the ``paths`` paths that follow the
        first ``lead`` cells.
        """
        if self._document:
            yield from self._document.cells()
            return
        if delimiter == JSON:
            for number, found in json.objects(self._lines(), self.error):
                yield number, [json.cell(found.get(key)) for key in self.keys]
            return
        lines = enumerate(self._lines(), 1)
        for number, line in lines:
            if "#" in line and self._is_comment(line.strip(), delimiter):
                continue
            if '"' in line:
                cells = self._split_quoted(number, line, lines, delimiter)
            elif delimiter != " ":
                cells = list(map(str.strip, line.split(delimiter)))
            else:
                cells = line.split()
                if len(cells) > lead + 1 and (
                    not cells[lead].endswith(EXTENSIONS) or (paths > 1 and len(cells) > lead + paths)
                ):
                    cells = _split_around_paths(line, lead, paths)
            if any(cells):
                yield number, cells

    def comments(self, delimiter: str, before: int) -> Iterator[Row]:
        """The comments above a line, as cells."""
        for number, line in zip(range(1, before), self._lines()):
            if line.lstrip().startswith("#"):
                cells = line.lstrip("# \t").split(None if delimiter == " " else delimiter)
                yield number, [cell.strip(' "') for cell in cells]

    def without(self, starts: Iterable[int], delimiter: str | None, paths: int) -> bytes:
        """The file as it was saved, less the rows that start on those lines."""
        delimiter, lead, _ = self.sniff(delimiter, paths)
        if self._document:
            kept = json.without_rows(self._text, self._document, set(starts))
        else:
            for _ in self.rows(delimiter, lead, paths):  # Finds where each ends.
                pass
            dropped = {line for at in starts for line in range(at, self._last_lines.get((delimiter, at), at) + 1)}
            lines = enumerate(re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", self._text), 1)
            kept = "".join(line for at, line in lines if at not in dropped)
        content: bytes = webencodings.encode(kept, self._encoding)
        return self._mark + content

    def _lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[str]]:
        """The lines, some hundreds at a time: all at once they would take three times the text's memory."""
        for block in re.finditer(r"(?s).{1,65536}[^\n]*\n?", self._text):
            text = block[0].replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
            # Files that were joined end to end keep their byte-order marks.
            yield text.removeprefix("\ufeff").replace("\n\ufeff", "\n").split("\n")

    def _is_comment(self, line: str, delimiter: str) -> bool:
        if line.startswith('"# '):  # A spreadsheet quotes a comment that contains the separator.
            comment, _, rest = line[1:].partition('"')
            return not rest.strip(delimiter) and not self.names_image(comment)
        if not line.startswith("#"):
            return False
        cells = _split_around_paths(line, 0, 1) if delimiter == " " else line.split(delimiter)
        cells = [cell.strip(' "') for cell in cells]
        if FAILED_FORMULA.fullmatch(cells[0]):
            return False
        if cells[0] == "#" and delimiter != " ":  # A column's name, or a class.
            return not any(cells[1:])
        # "#1.jpg" may be a file's name, or the row of "1.jpg" commented out.
        return not self.exists(cells[0]) and (
            cells[0][1:2] in "# \t" or self.exists(cells[0][1:]) or not any(map(self.names_image, cells))
        )

    def _split_quoted(self, number: int, line: str, rest: Iterator[tuple[int, str]], delimiter: str) -> list[str]:
        line = line.replace("\t", " ").strip() if delimiter == " " else line.rstrip(" ")

        def source() -> Iterator[str]:
            yield line + "\n"
            for later, text in rest:  # A quoted cell may run on into the lines that follow.
                parts = _split_around_paths(text, 0, 1) + text.split() if delimiter == " " else text.split(delimiter)
                if any(self.exists(part.strip(' "')) for part in parts):
                    raise self.error(
                        number,
                        f"a quote runs over several lines, and would hide the image on line {later}. "
                        "Close it or remove it, or put the cell on one line.",
                    )
                self._last_lines[delimiter, number] = later
                yield text + "\n"

        try:
            cells = next(csv.reader(source(), delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise self.error(number, f"a quote is not closed at the end of its cell ({error}).") from error
        return list(map(str.strip, cells))


def _split_around_paths(line: str, lead: int, paths: int) -> list[str]:
    *cells, rest = line.split(maxsplit=lead) or [""]
    while len(cells) < lead + paths and (path := _UP_TO_EXTENSION.match(rest)):
        cells.append(path[1])
        rest = rest[path.end() :]
    return cells + rest.split()
