"""Cells that hold several tags."""

import ast
import re
from collections.abc import Collection

MARKS = "|;,"
BRACKETED = re.compile(r"\[\s*([-\"'\d].*|(?:true|false)\b.*)?\]", re.DOTALL)  # A list, as JSON and pandas write one.
_FLAGS = {"false": "0", "true": "1"}


def split_tags(cells: Collection[str], classes: Collection[str]) -> dict[str, list[str]]:
    """Each cell's tags, parted by the first of `MARKS` that any cell has, or else by white space.

    A cell that is one of ``classes`` is one tag, whatever it holds.
    """
    whole = {cell: [cell] for cell in cells if cell in classes}
    whole |= {cell: items for cell in cells if cell not in whole and (items := bracketed_items(cell)) is not None}
    rest = [cell for cell in cells if cell not in whole]
    mark = next((mark for mark in MARKS if any(mark in cell for cell in rest)), None)
    return whole | {cell: list(filter(None, map(str.strip, cell.split(mark)))) for cell in rest}


def parted_otherwise(split: dict[str, list[str]]) -> str | None:
    """A tag that seems to be several, in a list that mixes separators."""
    tags = {tag: None for cell, parts in split.items() if not BRACKETED.fullmatch(cell) for tag in parts}
    # One stray mark must not turn "clear road" into a tag, while "hot dog" may stand beside "dog".
    stray = sum(len(parts) > 1 for parts in split.values()) < sum(" " in tag for tag in tags)
    for tag in tags:
        known = [word in tags for word in tag.split()]
        if any(mark in tag for mark in MARKS) or (len(known) > 1 and (any if stray else all)(known)):
            return tag
    return None


def bracketed_items(cell: str) -> list[str] | None:
    """The items of a list as JSON, pandas or NumPy write it, or None for any other cell."""
    if not BRACKETED.fullmatch(cell):
        return None
    if not re.search("[\"']", cell):
        return [_FLAGS.get(item, item) for item in cell[1:-1].replace(",", " ").split()]
    try:
        # NumPy prints no commas, and Python would join the neighbours.
        items = ast.literal_eval(re.sub(r"(?<=[^\s,\[]')\s+(?='[^\s,\]])", ",", cell))
    except (ValueError, SyntaxError, TypeError):
        return None
    return [str(item).strip() for item in items] if all(isinstance(item, str | int) for item in items) else None
