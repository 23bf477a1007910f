"""JSON as rows of cells: one object a line, an array of rows, or an object that holds such an array."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# JSON below another kind of comment matches too, to be refused as JSON and not as a table.
OPENS_AS_JSON = re.compile(r'(?:\s*(?:#|//|```)[^\r\n]*+)*+\s*(\[\s*[\["]|(\[\s*)?\{\s*")')
_COMMENTS = re.compile(r"(?:\s*#[^\r\n]*+)*+\s*")

# Numbers stay as they were typed, to be read by the same rules as any list's. pandas writes a blank as NaN.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: "" if name == "NaN" else name)

Error = Callable[[int, str], ValueError]  # Makes an error of a line's number and a message.


def objects(lines: Iterable[str], error: Error) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of JSON lines with its line, counted from 1."""
    remedy = "JSON lines have one whole object on each line. Mend it, or pass delimiter= if the file isn't JSON."
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and line[0] != "#":
            try:
                found = _DECODER.decode(line)
            except (json.JSONDecodeError, RecursionError) as cause:
                raise error(
                    number, f"{line[:60]!r} can't be read ({getattr(cause, 'msg', cause)}). {remedy}"
                ) from cause
            if not isinstance(found, dict):
                raise error(number, f"{line[:60]!r} is not an object. {remedy}")
            yield number, found


class Document:
    """A file that is one JSON value, with its rows somewhere inside.

    Attributes:
        rows: An object, an array or a path for each image.
        key: The key under which the file's object holds them, if any.
        keys: The names of the columns, or none if the rows are bare arrays.
    """

    def __init__(self, value: Any, names_image: Callable[[str], bool], error: Error) -> None:
        self.rows, self.key, columns = value, None, None
        if isinstance(value, dict) and _lists_images(list(value), names_image):
            self.rows = list(map(list, value.items()))
        elif isinstance(value, dict):
            arrays = [key for key, each in value.items() if isinstance(each, list) and _lists_images(each, names_image)]
            if len(arrays) != 1:
                raise error(
                    1,
                    f"the JSON object has {len(arrays)} arrays that name images, among {list(value)[:20]}. Save the "
                    "one that is meant as a file of its own, or pass suffix= if its paths have no extension.",
                )
            self.key = arrays[0]
            self.rows, columns = value[self.key], value.get("columns")  # As in pandas' orient="split".
        named = list(map(cell, columns)) if isinstance(columns, list) else []
        self.keys = list({key: None for row in self.rows if isinstance(row, dict) for key in row}) or named

    @classmethod
    def of(cls, text: str, names_image: Callable[[str], bool], error: Error) -> "Document | None":
        """None for JSON lines."""
        start = _after_comments(text)
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as cause:
            if not re.compile(r"\[|\{[ \t]*[\r\n]").match(text, start):
                return None  # Its first line is at fault, and `objects` will say so.
            raise error(
                getattr(cause, "lineno", 1),
                f"the JSON can't be read ({cause}). Mend it, or pass delimiter= if the file isn't JSON.",
            ) from cause
        if re.compile(r"\S").search(text, end):
            return None
        if isinstance(value, dict) and _lists_images([value], names_image):
            tables = (
                each for each in value.values() if isinstance(each, list) and each and not isinstance(each[0], str)
            )
            if not (
                _lists_images(list(value), names_image) or any(_lists_images(each, names_image) for each in tables)
            ):
                return None  # The object is itself the only row.
        return cls(value, names_image, error)

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's number, counted from 1, and its cells."""
        for number, row in enumerate(self.rows, 1):
            yield number, list(map(cell, map(row.get, self.keys) if isinstance(row, dict) else _values(row)))


def _after_comments(text: str) -> int:
    return comments.end() if (comments := _COMMENTS.match(text)) else 0


def _values(row: Any) -> list[Any]:
    return list(row.values()) if isinstance(row, dict) else row if isinstance(row, list) else [row]


def _lists_images(rows: list[Any], names_image: Callable[[str], bool]) -> bool:
    return any(isinstance(each, str) and names_image(each) for row in rows[:50] for each in _values(row))


def without_rows(text: str, document: Document, dropped: set[int]) -> str:
    """The document's ``text`` written again, less the rows with these numbers."""
    value = json.loads(text[_after_comments(text) :])
    holder = value[document.key] if document.key is not None else value
    places = list(holder) if isinstance(holder, dict) else range(len(holder))
    for number in sorted(dropped, reverse=True):
        del holder[places[number - 1]]
    return json.dumps(value, ensure_ascii=False) + "\n"


def cell(value: Any) -> str:
    """A JSON value as the text of a cell."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)
