"""From a path or URL with globs and brace ranges to the files that it names."""

import glob
import os
import re

from braceexpand import braceexpand

from ...errors import DataNotFoundError
from ..stores.remote import Remote
from ..urls import is_url, is_web, shown, without_query

_WILDCARD = re.compile(r"[*?[]")
# WebDataset joins patterns with "::". After a protocol's name, as in "simplecache::s3://", it is fsspec's.
_JOINT = re.compile(r"(\.[a-z]+|[}*])::", re.IGNORECASE)


def expand(source: str, remote: Remote) -> list[str]:
    """Absolute paths or URLs, in the order of the ranges and then sorted.

    Raises:
        DataNotFoundError: A glob matches nothing.
    """
    patterns = [source] if os.path.exists(source) else _JOINT.sub("\\1\0", source).split("\0")
    return [location for pattern in patterns for location in _expand_one(pattern, remote)]


def _expand_one(pattern: str, remote: Remote) -> list[str]:
    if is_web(pattern):
        if "*" in without_query(pattern):
            raise ValueError(f"{shown(pattern)} can't be matched, as HTTP has no listings. Use a range: {{000..099}}.")
        return list(braceexpand(pattern, escape=False))
    if not is_url(pattern):
        pattern = os.path.abspath(os.path.expanduser(pattern))
    name, rest = _split_off_name(pattern, remote)
    found = []
    for each in braceexpand(rest, escape=False):
        if not _WILDCARD.search(each):
            found.append(name + each)
            continue
        escaped = glob.escape(name) + each
        if not (matches := remote.glob(escaped) if is_url(pattern) else glob.glob(escaped, recursive=True)):
            raise DataNotFoundError(f"No file matches {shown(name + each)}. Correct the pattern.")
        found += sorted(matches)
    return found


def _split_off_name(pattern: str, remote: Remote) -> tuple[str, str]:
    """The longest start that exists as it is spelled, such as a working folder called "run[1]", and the rest."""
    if is_url(pattern):  # Only these could be misread, and asking about the others would cost requests.
        ends = [
            found.end() for found in re.finditer(r"[{[][^/*]*(?=/|$)", pattern) if "*" not in pattern[: found.end()]
        ]
        existing = [end for end in ends if remote.exists(pattern[:end])]
    else:
        ends = [found.start() for found in re.finditer(r"[/\\]|$", pattern)]
        existing = [end for end in ends if os.path.exists(pattern[:end])]
    end = max(existing, default=0)
    return pattern[:end], pattern[end:]
