"""``label_map`` in a config, where a key is a number or text and so can't be a tuple."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator


def _key(key: Any) -> Any:
    """The colour that "128,64,128", "128 64 128", "(128, 64, 128)" or "#804080" spells. Any other key is kept."""
    if isinstance(key, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", key):
        return tuple(bytes.fromhex(key[1:]))
    if isinstance(key, str) and (found := re.fullmatch(r"\(?(\d+)[, ]+(\d+)[, ]+(\d+)\)?", key)):
        return tuple(map(int, found.groups()))
    return key


def _table(table: Any) -> Any:
    if not isinstance(table, Mapping):
        return table
    read: dict[Any, Any] = {}
    for spelling, label in table.items():
        key = _key(spelling)
        if isinstance(key, str) and not re.fullmatch(r"[-+]?\d+(\.0*)?", key.strip()):
            raise ValueError(f"{key!r} is neither an id nor a colour, such as '128,64,128' or '#804080'")
        if read.setdefault(key, label) != label:
            raise ValueError(f"{spelling!r} is given twice, with two ids")
    return read


LABEL_MAP = Annotated[Mapping[int | tuple[int, int, int], int] | Sequence[int] | None, BeforeValidator(_table)]
