"""JSON lines, one object a line, as rows of cells under the objects' keys."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# An array, or objects below another kind of comment, match too, to be refused as JSON and not as a table.
OPENS_AS_JSON = re.compile(r'(?:\s*(?:#|//|```)[^\r\n]*+)*+\s*(\[\s*)?\{\s*"')

# Numbers stay as they were typed, to be read by the same rules as any list's. pandas writes a blank as NaN.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: "" if name == "NaN" else name)


def objects(lines: Iterable[str], error: Callable[[int, str], ValueError]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object and its line, counted from 1."""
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


def cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)
