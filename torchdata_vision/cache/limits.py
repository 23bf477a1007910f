"""A cache's limit as people write it."""

import re

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_limit(limit: float | str | None) -> int | None:
    """In bytes. Raises ValueError for text that is no size."""
    if limit is None:
        return None
    if isinstance(limit, str):
        if found := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", limit.strip().lower()):
            return int(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2] or ""])
    elif not isinstance(limit, bool) and 0 <= limit < float("inf"):
        return int(limit)
    raise ValueError(f'cache_limit is {limit!r}. Pass a number of bytes, or text such as "20GB" or "512MiB".')
