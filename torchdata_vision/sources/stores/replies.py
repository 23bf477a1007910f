"""What a remote store says of a file, and the ways in which it can fail."""

import email.utils
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import MachineError

# What fsspec's back ends call a file's version, the most telling first.
_VERSION_KEYS = "etag", "generation", "blob_id", "LastModified", "Last-Modified", "mtime", "created"
_LONGEST_WAIT = 60  # Seconds, whatever a server asks for.


class Version(NamedTuple):
    """One state of a remote file. A store may give neither field."""

    size: int | None = None
    validator: str = ""  # An ETag, a generation or a date: something that changes with the content.

    @classmethod
    def in_info(cls, info: Mapping[str, Any]) -> "Version":
        """The version in one of fsspec's descriptions of a file."""
        if tag := info.get("ETag"):  # Some S3 servers quote it in a reply, and not in a listing.
            return cls(info.get("size"), '"' + tag.strip('"') + '"')
        return cls(info.get("size"), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))

    @property
    def stamp(self) -> str:
        """Text that changes with the content, or "" if the store gives no validator."""
        return f"{self.size} {self.validator}" if self.validator else ""

    def contradicts(self, other: "Version") -> bool:
        """Whether they differ in a field that both have. A date says nothing against an ETag."""
        if self.size != other.size and None not in (self.size, other.size):
            return True
        # RFC 9110's weak comparison: a proxy may weaken the ETag of a whole file, and not that of a range.
        ours, theirs = self.validator.removeprefix("W/"), other.validator.removeprefix("W/")
        return ours != theirs and "" not in (ours, theirs) and bool(seconds_of(ours)) == bool(seconds_of(theirs))


class RefusedError(MachineError):
    """The store answered, and asking again would not help."""


def changed(name: str) -> MachineError:
    return MachineError(f"{name} has changed since the data set was made. Make the data set again.")


def status_of(error: BaseException) -> int:
    """The HTTP status behind an error of any back end, or 0 if there is none."""
    if isinstance(error, OSError) and str(error).startswith("Forbidden: "):  # All that gcsfs says of a 403.
        return 403
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's.
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    found = (getattr(owner, name, None) for owner in (error, response) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int) and status >= 400), 0)


def wait_asked_by(error: BaseException) -> float:
    """The seconds that the reply's Retry-After header asks for, as a number or as a date."""
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None) or {}
    if (asked := headers.get("Retry-After", "").strip()).isdecimal():
        return min(int(asked), _LONGEST_WAIT)
    until = seconds_of(asked)
    # By the server's own clock, which may differ from ours.
    return min(max(until - (seconds_of(headers.get("Date", "")) or time.time()), 0), _LONGEST_WAIT)


def seconds_of(date: str) -> float:
    """An HTTP date as seconds since 1970, or 0 for any other text."""
    parts = email.utils.parsedate_tz(date)
    return email.utils.mktime_tz(parts) if parts else 0
